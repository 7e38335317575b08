"""What `tune` may try for a setting. A tuple lists choices."""

from typing import Any, NamedTuple, TypeAlias


class Between(NamedTuple):
    """Whole numbers if both ends are. On a log scale, unless it starts at 0."""

    low: float
    high: float


Space: TypeAlias = dict[str, Between | tuple[Any, ...]]
