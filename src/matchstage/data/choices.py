"""How a log was read. A model stores these choices, so later files are read the same way."""

from dataclasses import dataclass

ROLES = ("user", "item", "time", "position", "value")
NO_COLUMN = "none"
ZERO_DECIMALS = r"^(-?\d+)[.,]0+$"
"""A whole number as a spreadsheet or pandas may write it, such as 17850.0."""


@dataclass(frozen=True)
class Choices:
    """None means "work it out" on the way in, and "the log has none" on the way out."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    position: str | None = None
    value: str | None = None
    min_value: float | None = None
    time_format: str | None = None
    encoding: str | None = None
    ordered: bool = False
    """The order of the rows is the order of the events."""
    timeless: bool = False
    """The time column was left out on purpose, so none is looked for in later files."""
    verbatim_users: bool = False
    verbatim_items: bool = False
    """The column has real ids spelled like `2.0` or `NA`, so nothing in it is tidied."""
