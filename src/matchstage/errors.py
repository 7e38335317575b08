"""The exception that callers are expected to catch, and functions that word its messages."""

import re
from numbers import Integral
from typing import Any

PASSWORD = re.compile(r"(postgres[\w+]*:/+[^\s:/@]*:)\S+(?=@)|([?&]\w*password=)[^\s&]+")
"""Finds one in a URL that was given in the wrong place, and so was taken for a path or an id."""


class InputError(ValueError):
    """The input or the call has a mistake. The message names the cause and the fix.

    The command line prints the message and exits with 2.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(PASSWORD.sub(r"\1\2***", message))


def some_of(ids: list[str]) -> str:
    """Lists the first ten ids, shortened, for a message."""
    return ", ".join(id_[:40] for id_ in ids[:10]) + (", ..." if len(ids) > 10 else "")


def counted(count: int, noun: str) -> str:
    """Returns "1 item" or "2,000 items", for a message."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """Returns `value` as an int, or raises InputError if it is not one of at least `least`."""
    # The test for int comes first because the one for Integral is slow.
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not (is_whole and least <= int(value) < 2**63):
        raise InputError(f"{name} must be a whole number from {least} to 2**63 - 1, not {value!r}.")
    return int(value)
