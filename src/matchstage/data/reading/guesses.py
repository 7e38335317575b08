"""Checks by their values whether columns with unusual names hold times, ratings or quantities."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.data.choices import Choices
from matchstage.data.reading import columns
from matchstage.data.reading.factorize import factorize
from matchstage.data.reading.numbers import read_numbers
from matchstage.data.reading.sources import Source
from matchstage.data.reading.times import RECENT, read_times
from matchstage.errors import InputError

ATTRIBUTE_CHANGES = 0.1
"""An attribute changes within its item at most this share as often as shuffled values would."""
ENOUGH_CHANGES = 10
"""If shuffled values would change less often than this, the log is too small to tell."""
FILLED_SHARE = 0.99
"""A guess must not cost more rows than this leaves out."""

notes = logging.getLogger(__name__)


def find_column(
    role: str, source: Source, names: Sequence[str], users: Ints, items: Ints, choices: Choices
) -> str | None:
    """Returns the first of `names` that holds each event's time or value, as `role` says, or None.

    `users` and `items` have each row's number, which is negative where the row has none.
    """
    if not names or not (usable := (users >= 0) & (items >= 0)).any():
        return None
    source = replace(source, table=source.table.filter(pl.Series(usable)))
    problems = []
    for name in names:
        try:
            if role == "time":
                values = read_times(source, name, choices.time_format)[0]
                good = values.is_between(*RECENT).sum()
            else:
                values = read_numbers(source, name, "--value-col")[0]
                good = len(values) if choices.event and values.count() else values.count()
        except InputError as error:
            problems.append(f"{name} is not used as the {role} (--{role}-col). {error}")
            continue
        if good < FILLED_SHARE * len(values):
            continue
        if columns.is_telling(name) or (role == "value" and choices.min_value is not None):
            return name
        # A film's first showing and mean rating belong to the film, and a joining date to its user.
        codes = factorize(values)[1]
        if not any(is_attribute(codes, of[usable], if_unsure=False) for of in (items, users)):
            return name
    if problems:
        notes.info(problems[0])
    return None


def is_attribute(codes: Ints, owners: Ints, if_unsure: bool | None = None) -> bool:
    """Says whether values stay the same within each owner, such as an item.

    `if_unsure` is the answer for a log with few repeated owners. By default even one counts.
    """
    one_code = np.full(owners.max() + 1, -1)
    one_code[owners] = codes
    chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    shuffled = chance * (len(codes) - np.count_nonzero(one_code >= 0))
    if if_unsure is not None and shuffled < ENOUGH_CHANGES:
        return if_unsure
    return bool(np.count_nonzero(codes != one_code[owners]) <= ATTRIBUTE_CHANGES * shuffled)
