"""A source's rows to events. Every row is kept, or counted under the reason it was not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import polars as pl

from matchstage.arrays import Mask
from matchstage.data.choices import NO_COLUMN, ROLES, Choices
from matchstage.data.grouping import grouped
from matchstage.data.interactions import Interactions
from matchstage.data.reading import columns
from matchstage.data.reading.ids import read_ids
from matchstage.data.reading.numbers import liked, read_numbers
from matchstage.data.reading.reuse import completed
from matchstage.data.reading.sources import ROW, Source, open_source
from matchstage.data.reading.times import read_times
from matchstage.errors import InputError
from matchstage.machine import in_parallel

REQUIRED = ("user", "item")


def read(
    source: Any,
    *,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    position: str | None = None,
    value: str | None = None,
    min_value: float | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    ordered: bool = False,
    force: bool = False,
    like: Choices | None = None,
) -> Interactions:
    """Read a log: a file, a folder or pattern of files, a data frame, or a SciPy matrix.

    Columns with usual names are found; name the others, or pass "none" to leave one out.
    `like` takes an earlier log's choices, such as a model's, in place of guessing again.
    """
    roles: dict[str, Any] = dict(zip(ROLES, (user, item, time, position, value), strict=True))
    given = as_choices(
        **roles, min_value=min_value, time_format=time_format, encoding=encoding, ordered=ordered
    )
    if isinstance(source, Interactions):
        if given != Choices():
            raise InputError("This log has been read already. Give the options with its source.")
        return source
    opened = open_log(source, given, like)
    return events_of(opened, completed(given, like, opened.columns), later=like is not None)


def as_choices(
    min_value: float | None = None, ordered: bool = False, force: bool = False, **others: Any
) -> Choices:
    """From the options of `read`."""
    if unknown := others.keys() - {*ROLES, "time_format", "encoding"}:
        raise InputError(f"There is no option {min(unknown)} here.")
    if min_value is not None and not math.isfinite(min_value := float(min_value)):
        raise InputError(f"--min-value must be a finite number, not {min_value}.")
    texts: dict[str, Any] = {key: str(text) for key, text in others.items() if text is not None}
    timeless = texts.get("time") == NO_COLUMN
    return Choices(**texts, min_value=min_value, ordered=bool(ordered), timeless=timeless)


def open_log(source: Any, given: Choices, like: Choices | None) -> Source:
    def recognise(names: Sequence[str]) -> int:
        known = completed(given, like, names)
        return sum(bool(columns.candidates(r, names, getattr(known, r))) for r in REQUIRED)

    return open_source(source, recognise, given.encoding or (like.encoding if like else None))


def roles_of(source: str, names: Sequence[str], choices: Choices) -> dict[str, str]:
    return columns.choose(source, names, {r: getattr(choices, r) for r in ROLES}, REQUIRED)


class NoEventsError(InputError):
    """The source is sound, and none of its rows counts."""

    left_out: Mapping[str, int] = {}


class _Sieve:
    """Drops rows, counting each under the first reason that applies."""

    def __init__(self, rows: int) -> None:
        self.kept = np.ones(rows, bool)
        self.left_out: dict[str, int] = {}

    def drop(self, marked: Mask | pl.Series, reason: str) -> None:
        marked = np.asarray(marked.fill_null(False) if isinstance(marked, pl.Series) else marked)
        if count := int(np.count_nonzero(self.kept & marked)):
            self.left_out[reason] = count
            self.kept &= ~marked


def events_of(source: Source, choices: Choices, later: bool) -> Interactions:
    """`later` says that the choices come from an earlier log."""
    named = roles_of(source.name, source.columns, choices)
    if choices.min_value is not None and "value" not in named:
        raise InputError(
            f"--min-value needs a column of values in {source.name}: give --value-col."
        )
    rows = source.table.height
    source = _without_headers(source, named)
    table = source.table
    if not table.height:
        raise NoEventsError(f"{source.name} has no rows below its header.")
    named = {r: c for r, c in named.items() if r in REQUIRED or table[c].count()}

    ids_of = partial(read_ids, source, later=later)
    columns_of_ids = [
        partial(ids_of, named["user"], anonymous=True, verbatim=choices.verbatim_users),
        partial(ids_of, named["item"], anonymous=False, verbatim=choices.verbatim_items),
    ]
    users, items = in_parallel(call, columns_of_ids)
    sieve = _Sieve(table.height)
    if rows > table.height:
        sieve.left_out["repeated header"] = rows - table.height
    sieve.drop((users.rows < 0) & (items.rows < 0), "empty")
    sieve.drop(users.rows < 0, "no user")
    sieve.drop(items.rows < 0, "no item")

    events: dict[str, pl.Series] = {}
    min_value, time_format = choices.min_value, None
    if "value" in named:
        counts, min_value = liked(source, named["value"], min_value)
        sieve.drop(counts.is_null(), f"no {named['value']}")
        limit = "not above 0" if min_value is None else f"below {min_value:g}"
        sieve.drop(~counts, f"{named['value']} {limit}")
    if "time" in named:
        events["time"], time_format = read_times(source, named["time"], choices.time_format)
        sieve.drop(events["time"].is_null(), "no time")
    if "position" in named:
        events["position"] = read_numbers(source, named["position"], "--position-col")[0]
        sieve.drop(events["position"].is_null(), "no position")
    if not sieve.kept.any():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in sieve.left_out.items())
        fix = "Check the columns chosen" + (", or lower --min-value." if min_value else ".")
        error = NoEventsError(f"No row of {source.name} is left ({reasons}). {fix}")
        error.left_out = sieve.left_out
        raise error

    users, items, kept = users.among(sieve.kept), items.among(sieve.kept), pl.Series(sieve.kept)
    times, positions = (
        events[role].filter(kept).to_numpy() if role in events else None
        for role in ("time", "position")
    )
    known = users.vocabulary, items.vocabulary
    histories = grouped(*known, users.rows, items.rows, times, positions, choices.ordered)
    if merged := len(users.rows) - len(histories.items):
        sieve.left_out["merged duplicate"] = merged
    choices = replace(
        choices,
        **{role: named.get(role) for role in ROLES},  # type: ignore[arg-type]
        min_value=min_value,
        time_format=time_format,
        verbatim_users=users.verbatim,
        verbatim_items=items.verbatim,
    )
    return Interactions(*known, histories, choices, source.name, sieve.left_out)


def _without_headers(source: Source, named: dict[str, str]) -> Source:
    """The columns in use, less the headers that files joined end to end repeat."""
    table = source.table.select(ROW, *named.values())
    user, item = (named[role] for role in REQUIRED)
    if table[user].dtype != pl.String or table[item].dtype != pl.String:
        return replace(source, table=table)
    names = "|".join(pl.escape_regex(name.strip()) for name in source.columns)
    item_named, user_named = (pl.col(c).str.contains(rf"^\s*({names})\s*$") for c in (item, user))
    if not table.select(item_named.any()).item():
        return replace(source, table=table)
    is_header = (item_named & user_named).fill_null(False)
    for found_user, found_item in table.filter(is_header).select(user, item).unique().rows():
        if (found_user.strip(), found_item.strip()) != (user, item):
            raise source.fault(
                user,
                found_user.strip(),
                "starts a second header, with its columns in another order.",
            )
    return replace(source, table=table.remove(is_header))
