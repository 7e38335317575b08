"""The options that a log is read with. A model stores them, and reads later files the same way."""

from dataclasses import dataclass

from matchstage.storage.parts import saved

ROLES = ("user", "item", "time", "position", "value", "event", "session")
NO_COLUMN = "none"
ZERO_DECIMALS = r"^(-?\d+)[.,]0+$"
"""A whole number as a spreadsheet or pandas may write it, such as 17850.0."""


@dataclass(frozen=True)
class Choices:
    """Says which columns of a log are used, and how they are parsed. See `read` for each option.

    Before a log is read, None means "detect it". Afterwards it means "the log has none".
    """

    user: str | None = saved("user", default=None)
    item: str | None = saved("item", default=None)
    time: str | None = saved("time", default=None)
    position: str | None = saved("position", default=None)
    value: str | None = saved("value", default=None)
    event: str | None = saved("event", default=None)
    session: str | None = saved("session", default=None)
    columns: tuple[str, ...] = saved("columns", tuple, default=())
    """The names for a file that has no header."""
    min_value: float | None = saved("min_value", default=None)
    guessed_min_value: bool = saved("guessed_min_value", default=False)
    """`min_value` was worked out from a rating scale, and the user did not give it."""
    unrated: float | None = saved("unrated", default=None)
    """The rating, such as 0, that stands for "not rated"."""
    time_format: str | None = saved("time_format", default=None)
    encoding: str | None = saved("encoding", default=None)
    ordered: bool = saved("ordered", default=False)
    """The order of the rows is the order of the events."""
    timeless: bool = saved("timeless", default=False)
    """The time column was left out on purpose, so none is looked for in later files."""
    eventless: bool = saved("eventless", default=False)
    sessionless: bool = saved("sessionless", default=False)
    """The same for the event column, and for the session column."""
    refused: tuple[str, ...] = saved("refused", tuple, default=())
    """Columns whose names suggest a role, and whose values do not fit it."""
    zero_is_guest: bool | None = saved("zero_is_guest", default=None)
    """The user id 0 stands for any guest."""
    verbatim_users: bool = saved("verbatim_users", default=False)
    verbatim_items: bool = saved("verbatim_items", default=False)
    """The column has real ids spelled like `2.0` or `NA`, so its ids are kept as written."""
    force: bool = saved(None, default=False, compare=False)
    """Go on even if most rows are dropped. This holds for one read, and is never carried over."""
    since: str | None = saved(None, default=None, compare=False)
    until: str | None = saved(None, default=None, compare=False)
    """Only rows from `since` and before `until` are read. These too hold for one read."""
