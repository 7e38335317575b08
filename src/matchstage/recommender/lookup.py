"""Ids as callers give them, to rows."""

import re
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError

_ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0+$")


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


def find(vocabulary: Vocabulary, ids: list[str], verbatim: bool) -> Ints:
    """Each id's row, or UNKNOWN. `17850.0` finds `17850`, as it does in a log."""
    rows = vocabulary.rows(ids)
    if not verbatim and len(unknown := np.flatnonzero(rows < 0)):
        whole = [_ZERO_DECIMALS.sub("", ids[at]) for at in unknown.tolist()]
        rows[unknown] = vocabulary.rows([id_ if id_.lstrip("-").isdigit() else "" for id_ in whole])
    return rows
