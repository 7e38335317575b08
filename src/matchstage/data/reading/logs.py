"""Turns a table's rows into events. Every row is kept, or counted under the reason it was not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from operator import call, ge, lt
from typing import Any

import numpy as np
import polars as pl

from matchstage.data.choices import NO_COLUMN, ROLES, Choices
from matchstage.data.databases.address import Database, is_url
from matchstage.data.grouping import grouped
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import Kinds
from matchstage.data.reading import dropped
from matchstage.data.reading.columns import candidates
from matchstage.data.reading.dropped import NoEventsError as NoEventsError
from matchstage.data.reading.events import RowKinds, find_event_column
from matchstage.data.reading.guesses import find_column
from matchstage.data.reading.ids import Ids, read_ids
from matchstage.data.reading.layout import Layout, column_names
from matchstage.data.reading.numbers import read_positions
from matchstage.data.reading.reuse import merge_choices
from matchstage.data.reading.roles import REQUIRED, Roles
from matchstage.data.reading.sources import ROW, Source, open_source
from matchstage.data.reading.times import read_moment, read_times
from matchstage.data.reading.values import apply_values
from matchstage.data.reading.visitors import with_stand_ins
from matchstage.data.vocabulary import UNKNOWN, Vocabulary
from matchstage.errors import InputError
from matchstage.machine import in_parallel


def read(
    source: Any,
    *,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    position: str | None = None,
    value: str | None = None,
    event: str | None = None,
    session: str | None = None,
    columns: str | Sequence[str] | None = None,
    min_value: float | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    ordered: bool = False,
    force: bool = False,
    query: str | None = None,
    since: str | float | date | None = None,
    until: str | float | date | None = None,
    like: Choices | None = None,
) -> Interactions:
    """Reads a log of events. Columns with usual names are found without being named.

    Args:
        source: A file, a folder, a glob pattern, a Delta table's folder, a pandas, Polars or Arrow
            table, a SciPy sparse matrix of users by items, or a database's URL.
        user: The column of users or sessions.
        item: The column of items.
        time: The column of times. Here and for the next four, "none" ignores the column.
        position: A column that gives the order of a user's events.
        value: The column of ratings or quantities. A low rating and a negative quantity are kept
            as negative events, and a quantity of 0 is dropped.
        event: The column that says what the user did, such as view, cart or purchase.
        session: A column that stands in for the user in rows that have none. Such a visitor's id is
            "session:" and the column's value.
        columns: The names for a file with no header, such as "user,item,-,time". "-" skips a
            column, and a last name "items" reads all the remaining fields of a line as items.
        min_value: The lowest rating that is a like, by default 70% of its scale. For any other
            value, the rows below it are dropped.
        time_format: "day-first", "month-first", "year-first", "s", "ms", "us", "ns", "spreadsheet",
            or a pattern such as "%d/%m/%Y". By default it is detected.
        encoding: The encoding of text files that are not UTF-8, UTF-16 or Windows-1252.
        ordered: The rows are in the order of the events.
        force: Go on even if most rows are dropped.
        query: The SQL that gives the rows, if `source` is a URL such as postgresql://host/shop.
        since: Read only the rows at or after this time. It is written as for `until`.
        until: Read only the rows before this time: a date, a datetime, text such as "2027-01-05"
            or "2027-01-05T10:00Z", or a time as the log writes it. With no zone it is UTC.
        like: An earlier log's choices, such as a model's, to use in place of detecting again.

    Returns:
        The events, with the choices that were made and the count of dropped rows by reason.

    Raises:
        InputError: The log is unreadable, ambiguous or empty, or most of its rows would be dropped.
            The message names the cause and the fix.
    """
    roles: dict[str, Any] = dict(
        zip(ROLES, (user, item, time, position, value, event, session), strict=True)
    )
    given = as_choices(
        min_value, ordered, force, columns, **roles, time_format=time_format, encoding=encoding,
        since=since, until=until,
    )  # fmt: skip
    if query is not None:
        if not is_url(source):
            raise InputError("A query needs a database's URL, as text such as sqlite:///shop.db.")
        source = Database(source, query)
    if isinstance(source, Interactions):
        if given != Choices() or given.since or given.until:
            raise InputError("This log has been read already. Give the options with its source.")
        return source
    opened = open_source(source, log_layout(given, like))
    log = events_of(opened, merge_choices(given, like, opened.columns), later=like is not None)
    if not force and (problem := dropped.why_most_is_dropped(log, later=like is not None)):
        raise InputError(problem)
    return log


def as_choices(
    min_value: float | None = None,
    ordered: bool = False,
    force: bool = False,
    columns: str | Sequence[str] | None = None,
    **others: Any,
) -> Choices:
    """Checks the options of `read`, and returns them as Choices."""
    if unknown := others.keys() - {*ROLES, "time_format", "encoding", "since", "until"}:
        raise InputError(f"There is no option {min(unknown)} here.")
    if min_value is not None and not math.isfinite(min_value := float(min_value)):
        raise InputError(f"--min-value must be a finite number, not {min_value}.")
    texts: dict[str, Any] = {key: str(text) for key, text in others.items() if text is not None}
    texts |= {f"{role}less": texts.get(role) == NO_COLUMN for role in ("time", "event", "session")}
    texts["columns"] = column_names(columns, "--columns")
    return Choices(**texts, min_value=min_value, ordered=bool(ordered), force=bool(force))


def log_layout(given: Choices, like: Choices | None) -> Layout:
    """Returns how to open a log. Its header is the row that names the user and item columns."""

    def recognise(names: Sequence[str]) -> int:
        known = merge_choices(given, like, names)
        sessions = known.session not in (None, NO_COLUMN) and candidates("", names, known.session)
        users = candidates("user", names, known.user) or sessions
        return bool(users) + bool(candidates("item", names, known.item))

    earlier = like or given
    return Layout(recognise, given.encoding or earlier.encoding, given.columns or earlier.columns)


def events_of(source: Source, choices: Choices, later: bool) -> Interactions:
    """Returns a table's events, or raises NoEventsError. `later` says that `choices` are reused."""
    if not source.columns:
        raise dropped.no_events_error(source.name, {}, choices)
    roles, rows = Roles.of(source.name, source.table.drop(ROW).schema, choices), source.table.height
    source = _without_headers(source, roles)
    if not source.table.height:
        raise dropped.no_events_error(source.name, {}, choices)
    source = replace(source, table=(table := roles.completed(source.table)))
    found: dict[str, Any] = dict.fromkeys(ROLES) | {
        role: name
        for role, name in roles.named.items()
        if role in (*REQUIRED, "event", "session") or table[name].count()
    }
    users, items, choices = _read_users_and_items(source, roles, replace(choices, **found), later)
    kinds, choices = _find_other_columns(source, roles, users, items, choices)
    if choices.min_value is not None and not (choices.value or "value" in roles.named):
        raise InputError(
            f"--min-value needs a column of values in {source.name}: give --value-col."
        )
    row_filter = dropped.RowFilter(table.height)
    if rows > table.height:
        row_filter.left_out[dropped.REPEATED_HEADER] = rows - table.height
    times = positions = time_format = None
    if choices.time is not None:
        times, time_format = read_times(source, choices.time, choices.time_format)
    _keep_period(source.name, times, time_format, choices, row_filter)
    row_filter.drop((users.rows < 0) & (items.rows < 0), dropped.EMPTY)
    row_filter.drop(users.rows < 0, "no user")
    row_filter.drop(items.rows < 0, "no item")
    if choices.value is not None:
        kinds, choices = apply_values(source, choices.value, choices, kinds, row_filter)
    if times is not None:
        row_filter.drop(times.is_null(), "no time")
    if choices.position is not None:
        positions = read_positions(source, choices.position)
        row_filter.drop(positions.is_null(), "no position")
    kept, left_out = row_filter.kept, row_filter.left_out
    if not kept.any():
        raise dropped.no_events_error(source.name, left_out, choices)

    users, items, mask = users.filter(kept), items.filter(kept), pl.Series(kept)
    when, where = (None if c is None else c.filter(mask).to_numpy() for c in (times, positions))
    known = users.vocabulary, items.vocabulary
    names, numbers = Kinds(), None
    if choices.event is not None or len(kinds.spellings) > 1:
        names, numbers = kinds.filter(kept).numbered()
    if choices.event is None and not names.negative:
        numbers = None
    histories = grouped(*known, users.rows, items.rows, when, where, choices.ordered, numbers)
    if merged := len(users.rows) - len(histories.items):
        left_out[dropped.MERGED] = merged
    choices = replace(choices, time_format=time_format, force=False)
    return Interactions(*known, histories, choices, source.name, left_out, names)


def _keep_period(
    source: str, times: pl.Series | None, form: str | None, choices: Choices,
    row_filter: dropped.RowFilter,
) -> None:  # fmt: skip
    """Drops the rows before `since`, and those from `until` on. `form` is how times are written."""
    limits = (
        ("--since", choices.since, lt, dropped.TOO_EARLY),
        ("--until", choices.until, ge, dropped.TOO_LATE),
    )
    for flag, moment, is_outside, reason in limits:
        if moment is None:
            continue
        if times is None:
            raise InputError(f"{flag} needs times, and {source} has none. Give --time-col.")
        row_filter.drop(is_outside(times, read_moment(moment, form, flag)), reason)


def _read_users_and_items(
    source: Source, roles: Roles, choices: Choices, later: bool
) -> tuple[Ids, Ids, Choices]:
    def read_users() -> Ids:
        if choices.user is not None:
            return ids_of(choices.user, anonymous=True, verbatim=choices.verbatim_users)
        nobody = np.full(source.table.height, UNKNOWN, np.int32)
        return Ids(Vocabulary.number([])[0], nobody, choices.verbatim_users)

    ids_of = partial(read_ids, source, later=later)
    read_items = partial(
        ids_of, roles.named["item"], anonymous=False, verbatim=choices.verbatim_items
    )
    readers: list[Callable[[], Ids]] = [read_users, read_items]
    users, items = in_parallel(call, readers)
    order = roles.guest_order(choices)
    users, choices = with_stand_ins(source, users, choices.session, order, choices, later)
    return (
        users,
        items,
        replace(choices, verbatim_users=users.verbatim, verbatim_items=items.verbatim),
    )


def _find_other_columns(
    source: Source, roles: Roles, users: Ids, items: Ids, choices: Choices
) -> tuple[RowKinds, Choices]:
    """Decides the roles that depend on values. Returns the rows' kinds, and the choices made."""
    kinds = RowKinds.plain(source.table.height)
    if choices.event is not None:
        kinds = RowKinds.read(source, choices.event)
    for role, names in roles.possible.items():
        if role != "event":
            column = find_column(role, source, names, users.rows, items.rows, choices)
        else:
            column, kinds = find_event_column(source, names, users.rows, items.rows) or (
                None,
                kinds,
            )
        refused = () if column else (name for name in names if source.table[name].count())
        found: dict[str, Any] = {role: column, "refused": (*choices.refused, *refused)}
        choices = replace(choices, **found)
    return kinds, choices


def _without_headers(source: Source, roles: Roles) -> Source:
    """Keeps the columns in use, and drops the headers that concatenated files repeat."""
    table = source.table.select(ROW, *roles.used)
    user, item = roles.named.get("user") or roles.named["session"], roles.named["item"]
    if table[user].dtype != pl.String or table[item].dtype != pl.String:
        return replace(source, table=table)
    names = "|".join(pl.escape_regex(name.strip()) for name in source.columns)
    item_named, user_named = (pl.col(c).str.contains(rf"^\s*({names})\s*$") for c in (item, user))
    if not table.select(item_named.any()).item():
        return replace(source, table=table)
    is_header = (item_named & user_named).fill_null(False)
    for found_user, found_item in table.filter(is_header).select(user, item).unique().rows():
        if (found_user.strip(), found_item.strip()) != (user, item):
            raise source.error_at(
                user,
                found_user.strip(),
                "starts a second header, with its columns in another order.",
            )
    return replace(source, table=table.remove(is_header))
