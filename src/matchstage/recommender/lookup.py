"""Ids as callers give them, to text."""

from collections.abc import Iterable
from numbers import Number
from typing import Any

from matchstage.errors import InputError


def as_ids(values: Iterable[Any], argument: str) -> list[str]:
    """Text without surrounding spaces. The number 7, or 7.0, is the id `7`."""
    if type(values) is list:
        return [id_.strip() if type(id_) is str else _as_id(id_, argument) for id_ in values]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{argument} takes a list of ids, not {values!r}. Write [{values!r}].")
    if len(getattr(values, "shape", ())) > 1:
        raise InputError(f"{argument} takes a list of ids, not a table. Give one of its columns.")
    return [_as_id(value, argument) for value in getattr(values, "tolist", lambda: values)()]


def _as_id(value: Any, argument: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Iterable):
        # Its printed form would match no item, and a ban would be lost without a sound.
        raise InputError(f"{argument} takes ids as text or numbers, not {value!r}.")
    return str(int(value) if isinstance(value, Number) and value % 1 == 0 else value)  # type: ignore[call-overload, operator]
