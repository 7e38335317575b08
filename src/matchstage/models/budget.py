"""Time budgets and deadlines."""

import math
import re
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from matchstage.errors import InputError

type Duration = str | float | timedelta
SECONDS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3_600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}
LONGEST = 10**10
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"


def seconds(duration: Duration, name: str) -> float:
    """Converts text such as 90s, 10m, 1h30m or 30d, a timedelta, or a number, to seconds."""
    total = math.nan
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        total = duration
    elif isinstance(duration, str) and re.fullmatch(
        f"({_PART})+", text := duration.strip().lower()
    ):
        total = sum(float(n) * SECONDS.get(unit, math.nan) for n, unit in re.findall(_PART, text))
    if not 0 < total < LONGEST:
        raise InputError(f"{name} takes a time such as 90s, 10m, 2h or 30d, not {duration!r}.")
    return float(total)


class OutOfTime(InputError):
    """Raised by work that cannot be cut short, when it would pass its deadline."""


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf

    @classmethod
    def after(cls, budget: Duration | None) -> Deadline:
        return cls() if budget is None else cls.within(seconds(budget, "budget"))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the time left, since another machine has another clock."""
        return Deadline.within, (self.left,)

    @classmethod
    def within(cls, left: float) -> Deadline:
        return cls(time.monotonic() + left)

    @property
    def left(self) -> float:
        """The seconds left."""
        return max(self.at - time.monotonic(), 0)

    def earlier(self, by: float) -> Deadline:
        return Deadline(self.at - by)

    def share(self, share: float) -> Deadline:
        """Returns the deadline by which that share of the time left is gone."""
        return self if self.at == math.inf else self.earlier((1 - share) * self.left)

    def require(self, needed: float, job: str) -> None:
        if self.left <= needed:
            raise OutOfTime(f"{job} would not finish within the budget. Raise --budget.")
