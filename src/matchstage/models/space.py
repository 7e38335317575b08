"""What `tune` may try for a setting. A tuple lists choices."""

from typing import Any, NamedTuple


class Between(NamedTuple):
    """Whole numbers if both ends are. On a log scale, unless it starts at 0."""

    low: float
    high: float


type Space = dict[str, Between | tuple[Any, ...]]
