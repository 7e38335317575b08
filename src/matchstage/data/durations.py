"""Reads durations such as 90s or 30d."""

import math
import re
from datetime import timedelta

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
