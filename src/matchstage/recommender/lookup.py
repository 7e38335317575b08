"""Converts the ids that Python callers give to text."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

from matchstage.errors import InputError


def as_ids(values: Iterable[Any], argument: str) -> list[str]:
    """Returns the ids as text without surrounding spaces. The number 7, or 7.0, is the id `7`.

    Raises InputError, which names `argument`, if `values` is not a flat list of ids.
    """
    if type(values) is list:
        return [id_.strip() if type(id_) is str else _as_id(id_, argument) for id_ in values]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{argument} takes a list of ids, not {values!r}. Write [{values!r}].")
    if isinstance(values, Mapping):
        raise InputError(
            f"{argument} takes one list of ids, not a mapping. "
            "For a different list for each user, give `recommend_many` an `exclude`."
        )
    if len(getattr(values, "shape", ())) > 1:
        raise InputError(f"{argument} takes a list of ids, not a table. Give one of its columns.")
    return [_as_id(value, argument) for value in getattr(values, "tolist", lambda: values)()]


def _as_id(value: Any, argument: str) -> str:
    if isinstance(value, str):
        return value.strip()
    # Either would match no item or the wrong one, and an exclusion would be lost silently.
    if isinstance(value, Iterable):
        raise InputError(f"{argument} takes ids as text or numbers, not {value!r}.")
    if isinstance(value, float) and abs(value) >= 2**53:
        raise InputError(
            f"{argument} takes ids as text or integers. The float {value} is too large to be exact."
        )
    return str(int(value) if isinstance(value, Number) and value % 1 == 0 else value)  # type: ignore[call-overload, operator]
