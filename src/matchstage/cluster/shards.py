"""Splits a log by user into shards, each small enough for one task to read.

Raw rows are moved, in their order. So the usual reader builds each user's history just as it would
from the whole log.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchstage.cluster.connection import Cluster
from matchstage.data.choices import NO_COLUMN, ZERO_DECIMALS, Choices
from matchstage.data.databases.address import is_url
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import PLAIN, Kinds
from matchstage.data.reading.columns import normalised
from matchstage.data.reading.dropped import (
    NoEventsError,
    count_negatives,
    describe_loss,
    no_events_error,
)
from matchstage.data.reading.files import files_of, is_delta_table
from matchstage.data.reading.formats import POLARS_ERRORS, Part, scan_delta
from matchstage.data.reading.ids import GUESTS, id_texts
from matchstage.data.reading.logs import events_of, log_layout
from matchstage.data.reading.nested import flattened
from matchstage.data.reading.reuse import merge_choices
from matchstage.data.reading.roles import REQUIRED, Roles
from matchstage.data.reading.sources import ROW, Source, join_parts, open_source, partition_columns
from matchstage.errors import InputError
from matchstage.storage.atomic import write_parquet

SHARD = "\0shard"
ROWS_A_TASK = 500_000
TASKS_A_CORE = 4
ROWS_A_GROUP = 8_192
"""A shard's reader skips other shards' rows in groups of this many."""
LONGEST_ORDER = 10_000

notes = logging.getLogger(__name__)


class Span(NamedTuple):
    """Names a range of rows in one file."""

    file: Path
    first: int
    rows: int


class Outcome(NamedTuple):
    """Holds what was found in one shard."""

    left_out: Mapping[str, int]
    choices: Choices | None = None
    """None if the shard has no events."""
    events: int = 0
    kinds: frozenset[str] = frozenset()
    negatives: Mapping[str, int] = {}
    result: Any = None


@dataclass
class Shards:
    """Holds a log that has been split by user, and runs work on each shard."""

    cluster: Cluster
    name: str
    pieces: list[Path]
    """Each file holds a range of the log's rows, sorted by shard."""
    count: int
    choices: Choices
    later: bool
    """The choices come from an earlier log."""
    force: bool
    """Go on even if most rows are dropped."""
    kinds: Kinds = field(default_factory=Kinds)
    """The numbering that all shards use. It is complete after a `map`."""
    left_out: Counter[str] = field(default_factory=Counter)
    events: int = 0
    """This and `left_out` are known after a `map`."""
    _kind_names: frozenset[str] = frozenset()
    """The kinds that some event is known to have."""

    def map[R](self, work: Callable[[int, Interactions], R], device: str = "cpu") -> list[R]:
        """Returns `work(shard, log)` for each shard that has events.

        All run again if they read ids differently, or if one finds a new kind of event.
        Raises InputError if most rows are dropped.
        """

        def task(shard: int) -> Outcome:
            try:
                log = self._read(shard, shard + 1)
            except NoEventsError as error:
                return Outcome(error.left_out)
            names = _kind_names(log)
            result = (
                work(shard, _renumbered(log, self.kinds)) if names <= self._kind_names else None
            )
            return Outcome(log.left_out, log.choices, len(log), names, count_negatives(log), result)

        while True:
            found = self.cluster.map(task, range(self.count), device)
            # If one shard has real ids that are spelled like 2.0, no other may change them to 2.
            flags: dict[str, Any] = {
                flag: any(getattr(one.choices, flag) for one in found if one.choices)
                for flag in ("verbatim_users", "verbatim_items")
            }
            names = self._kind_names.union(*(one.kinds for one in found))
            agreed = replace(self.choices, **flags)
            if (agreed, names) == (self.choices, self._kind_names):
                break
            self.choices, self._kind_names = agreed, names
            self.kinds = Kinds.number(sorted(names))[0]
        self.left_out = sum((Counter(one.left_out) for one in found), Counter())
        self.events = sum(one.events for one in found)
        negatives = sum((Counter(one.negatives) for one in found if not self.later), Counter[str]())
        problem = describe_loss(self.name, self.events, self.left_out, self.choices, negatives)
        if problem and not self.force:
            raise InputError(problem)
        return [one.result for one in found if one.choices]

    def detect_choices(self, rows: int) -> None:
        """Detects the event column, rating scale and time format from a task's worth of users."""
        step = max(self.count * ROWS_A_TASK // rows, 1)
        for first in range(0, self.count, step):
            try:
                log = self._read(first, first + step)
            except NoEventsError as error:
                self.left_out.update(error.left_out)
            else:
                self.choices, self.kinds = log.choices, log.kinds
                self._kind_names = _kind_names(log)
                return
        raise no_events_error(self.name, self.left_out, self.choices)

    def _read(self, first: int, last: int) -> Interactions:
        wanted = pl.col(SHARD).is_between(first, last, "left")
        rows = pl.scan_parquet(self.pieces, glob=False).filter(wanted).collect()
        has_kinds = self.choices.event not in (None, NO_COLUMN)
        for role in ("time", "position") if has_kinds else ("value", "time", "position"):
            # Alone, the shard would be taken for a log that has no such column.
            if (column := getattr(self.choices, role)) in rows and not rows[column].count():
                error = NoEventsError()
                error.left_out = {f"no {column if role == 'value' else role}": len(rows)}
                raise error
        source = Source(self.name, rows.drop(SHARD).with_row_index(ROW), [])
        return events_of(source, self.choices, self.later)


def _kind_names(log: Interactions) -> frozenset[str]:
    """Returns the kinds that the log's events have."""
    if log.histories.kinds is None:
        return frozenset([PLAIN])
    used = np.flatnonzero(np.bincount(log.histories.kinds)).tolist()
    return frozenset(log.kinds.names[number] for number in used)


def _renumbered(log: Interactions, kinds: Kinds) -> Interactions:
    """Returns the log with its kinds numbered as `kinds`, which include them all."""
    own = log.histories.kinds
    if own is None and kinds == log.kinds:
        return log
    table, used = np.zeros(256, np.uint8), _kind_names(log)
    table[log.kinds.numbers(used)] = kinds.numbers(used)
    numbers = table[np.zeros(len(log), np.uint8) if own is None else own]
    return replace(log, kinds=kinds, histories=replace(log.histories, kinds=numbers))


def dealt(cluster: Cluster, log: Any, given: Choices, like: Choices | None, folder: Path) -> Shards:
    """Splits `log` by user into shards, whose files are written to `folder`.

    `given` holds the options of `read`, and `like` an earlier log's choices.
    """
    path, files, name = _parquet_files(log, given, like, folder)
    lengths, schemas = zip(*(_read_footer(path, file) for file in files), strict=True)
    if not (rows := sum(lengths)):
        raise no_events_error(name, {}, given)
    template = join_parts(list(schemas))
    choices = merge_choices(given, like, template.columns)
    roles = Roles.of(name, template.schema, choices)
    count = min(max(-(-rows // ROWS_A_TASK), TASKS_A_CORE * cluster.width()), rows)
    runs = _split_rows(files, lengths, -(-rows // count))
    pieces = [folder / f"piece-{at}.parquet" for at in range(len(runs))]
    stand_in = roles.named.get("session") or roles.guest_order(choices)
    used = Part(name, template.select(roles.used))
    write = partial(_write_piece, path, used, roles, stand_in, count)
    filled = set().union(*cluster.map(write, list(zip(runs, pieces, strict=True))))
    named: dict[str, Any] = {
        role: column if role in REQUIRED or column in filled else NO_COLUMN
        for role, column in roles.named.items()
    }
    choices = replace(choices, **named)
    shards = Shards(cluster, name, pieces, count, choices, like is not None, given.force)
    shards.detect_choices(rows)
    return shards


def _parquet_files(
    log: Any, given: Choices, like: Choices | None, folder: Path
) -> tuple[Path, list[Path], str]:
    """Returns a path, its Parquet files and the log's name. Other formats are converted first."""
    copy, layout = folder / "log.parquet", log_layout(given, like)
    if isinstance(log, Interactions):
        raise InputError("A cluster reads the log itself. Give its folder, or its table.")
    if isinstance(log, str | os.PathLike) and not is_url(log):
        if is_delta_table(Path(log)):
            with scan_delta(Path(log)) as rows:
                rows.sink_parquet(copy)
            return copy, [copy], str(log)
        files, others = files_of(Path(log))
        if not others and all(file.suffix.lower() in (".parquet", ".pq") for file in files):
            empty = _read_footer(Path(log), files[0])[1].table
            if flattened(empty, str(log), layout) is empty:
                # Links are not followed, since the folder names may hold partition columns.
                return Path(log).absolute(), [file.absolute() for file in files], str(log)
    source = open_source(log, layout)
    notes.info(f"{source.name} is not all flat Parquet, so this machine has read it whole.")
    source.table.drop(ROW).write_parquet(copy)
    return copy, [copy], source.name


def _read_footer(path: Path, file: Path) -> tuple[int, Part]:
    """Returns a file's count of rows, and an empty table with its columns."""
    with _scan(path, file) as rows:
        return rows.select(pl.len()).collect().item(), Part(str(file), rows.clear().collect())


@contextmanager
def _scan(path: Path, file: Path) -> Iterator[pl.LazyFrame]:
    try:
        # Polars' own partition columns would turn the id 007 into 7.
        rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        yield rows.with_columns(partition_columns(path, file, rows.collect_schema().names()))
    except POLARS_ERRORS as error:
        raise InputError(
            f"Cannot read {file} as Parquet ({error}). Every node must see it whole, at this path."
        ) from error


def _split_rows(files: list[Path], lengths: tuple[int, ...], size: int) -> list[list[Span]]:
    """Cuts the log into runs of `size` rows, splitting large files and joining small ones."""
    runs, room = list[list[Span]](), 0
    for file, length in zip(files, lengths, strict=True):
        first = 0
        while first < length:
            if not room:
                runs, room = [*runs, []], size
            runs[-1].append(span := Span(file, first, min(room, length - first)))
            first, room = first + span.rows, room - span.rows
    return runs


def _write_piece(
    path: Path, template: Part, roles: Roles, stand_in: str | None, shards: int,
    task: tuple[list[Span], Path],
) -> set[str]:  # fmt: skip
    """Writes a run of rows, sorted by shard. Returns the columns that have any value."""
    wanted, parts = set(map(normalised, template.table.columns)), [template]
    # The run may start in the middle of an order, whose first line names its customer.
    (file, first, length), *others = task[0]
    above = min(first, LONGEST_ORDER)
    for span in (Span(file, first - above, length + above), *others):
        with _scan(path, span.file) as rows:
            own, names = rows.collect_schema(), template.table.columns
            if not set(names) <= set(own):
                names = [name for name in own if normalised(name) in wanted]
            parts.append(Part(str(span.file), rows.select(names).slice(*span[1:]).collect()))
    table = roles.completed(join_parts(parts)).slice(above)
    shard = _shards_of(table, roles.named.get("user"), stand_in, template.name) % shards
    table = table.with_columns(shard.alias(SHARD)).sort(SHARD, maintain_order=True)
    write_parquet(table, task[1], private=True, row_group_size=ROWS_A_GROUP)
    return {name for name in table.columns if table[name].count()}


def _shards_of(table: pl.DataFrame, user: str | None, stand_in: str | None, name: str) -> pl.Series:
    """Returns a number for each row, which is the same for all that could be one user's."""

    def keys(column: str) -> pl.Series:
        texts = id_texts(table[column], name).str.strip_chars().str.normalize("NFC")
        return texts.replace("", None).str.replace(ZERO_DECIMALS, "$1")

    key = keys(user) if user else pl.repeat(None, len(table), dtype=pl.String, eager=True)
    # The first shard is always among those that decide whether user 0 is a guest.
    is_zero = key.eq_missing("0")
    if stand_in is not None:
        key = key.replace(GUESTS, None).fill_null(keys(stand_in))
    anywhere = pl.int_range(len(table), dtype=pl.UInt64, eager=True)
    return key.hash().zip_with(key.is_not_null(), anywhere).set(is_zero, 0)
