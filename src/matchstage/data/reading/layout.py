"""Says how to find the columns of a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matchstage.errors import InputError

SKIPPED, BASKET = "-", "items"
"""In `--columns`: a column that is not read, and all the remaining fields, each an item."""
LINE = "basket"
"""The column of line numbers in a file of baskets. It is the user where no other is named."""
BOTH = 2
"""Every table has two columns that it cannot do without."""


@dataclass(frozen=True)
class Layout:
    """Holds what is known about a table before it is opened."""

    recognise: Callable[[Sequence[str]], int]
    """Counts how many of the two needed columns a row names. It is used to find the header."""
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    """The names for a file that has no header."""
    flag: str = "--columns"
    """The option that gives `columns`."""
    movielens: tuple[str, ...] = ("user", "item", "rating", "timestamp")
    """The columns of a file with no header and `::` between its fields."""


def column_names(given: str | Sequence[str] | None, flag: str) -> tuple[str, ...]:
    """Returns the names in a list, or in text such as `user,item,-,time`."""
    if given is None:
        return ()
    parts = given.split(",") if isinstance(given, str) else given
    names = tuple(str(name).strip() or SKIPPED for name in parts)
    read = [name for name in names if name != SKIPPED]
    if not read or len(set(read)) < len(read):
        raise InputError(f"{flag} needs a different name for each column, or - to skip one.")
    return names
