"""How a log was read. A model stores these choices, so later files are read the same way."""

from dataclasses import dataclass

from matchstage.storage.parts import saved

ROLES = ("user", "item", "time", "position", "value")
NO_COLUMN = "none"
ZERO_DECIMALS = r"^(-?\d+)[.,]0+$"
"""A whole number as a spreadsheet or pandas may write it, such as 17850.0."""


@dataclass(frozen=True)
class Choices:
    """None means "work it out" on the way in, and "the log has none" on the way out."""

    user: str | None = saved("user", default=None)
    item: str | None = saved("item", default=None)
    time: str | None = saved("time", default=None)
    position: str | None = saved("position", default=None)
    value: str | None = saved("value", default=None)
    min_value: float | None = saved("min_value", default=None)
    time_format: str | None = saved("time_format", default=None)
    encoding: str | None = saved("encoding", default=None)
    ordered: bool = saved("ordered", default=False)
    """The order of the rows is the order of the events."""
    timeless: bool = saved("timeless", default=False)
    """The time column was left out on purpose, so none is looked for in later files."""
    verbatim_users: bool = saved("verbatim_users", default=False)
    verbatim_items: bool = saved("verbatim_items", default=False)
    """The column has real ids spelled like `2.0` or `NA`, so nothing in it is tidied."""
