"""What `tune` may try for a setting. A tuple lists choices."""

from typing import Any, NamedTuple


class Between(NamedTuple):
    """A range, of whole numbers if both ends are. It is on a log scale unless it starts at 0."""

    low: float
    high: float


type Space = dict[str, Between | tuple[Any, ...]]
