"""Time budgets and deadlines."""

import math
import time
from dataclasses import dataclass
from typing import Any

from matchstage.data.durations import Duration as Duration
from matchstage.data.durations import seconds as seconds
from matchstage.errors import InputError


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
