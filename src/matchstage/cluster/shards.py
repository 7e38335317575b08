"""A log in many files, dealt by user into shards that one task can read.

Raw rows are dealt, in their order. So the one reader makes each user's history just as it would
from the whole log.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from matchstage.cluster.connection import Cluster
from matchstage.data.choices import NO_COLUMN, ROLES, ZERO_DECIMALS, Choices
from matchstage.data.interactions import Interactions
from matchstage.data.reading.columns import normalised
from matchstage.data.reading.files import files_of
from matchstage.data.reading.formats import FAULTS, Part
from matchstage.data.reading.ids import as_text
from matchstage.data.reading.logs import REQUIRED, NoEventsError, events_of, open_log, roles_of
from matchstage.data.reading.reuse import completed
from matchstage.data.reading.sources import ROW, Source, joined
from matchstage.data.reading.times import LOWEST
from matchstage.errors import InputError
from matchstage.storage.atomic import write_parquet

SHARD = "\0shard"
ROWS_A_TASK = 500_000
TASKS_A_CORE = 4
ROWS_A_GROUP = 8_192
"""A shard's reader skips other shards' rows in groups of this many."""

notes = logging.getLogger(__name__)


class Span(NamedTuple):
    file: Path
    first: int
    rows: int


@dataclass
class Shards:
    cluster: Cluster
    name: str
    pieces: list[Path]
    """Each holds a run of the log's rows, sorted by shard."""
    count: int
    choices: Choices
    later: bool
    """The choices come from an earlier log."""
    unit_guessed: bool = False
    """The times are numbers whose unit nobody gave, so each shard must guess the same."""
    left_out: Counter[str] = field(default_factory=Counter)
    events: int = 0
    """This and `left_out` are known after a `map`."""

    def map[R](self, work: Callable[[int, Interactions], R], device: str = "cpu") -> list[R]:
        """Over the shards that have events. All run again if they read their ids differently."""

        def task(shard: int) -> tuple[Choices | None, Any, Any, int]:
            try:
                log = self._read(shard, shard + 1)
            except NoEventsError as error:
                return None, error.left_out, None, 0
            return log.choices, log.left_out, work(shard, log), len(log)

        while True:
            found = self.cluster.map(task, range(self.count), device)
            # If one shard has real ids that are spelled like 2.0, no other may tidy them.
            flags: dict[str, Any] = {
                flag: any(getattr(choices, flag) for choices, *_ in found if choices)
                for flag in ("verbatim_users", "verbatim_items")
            }
            if (agreed := replace(self.choices, **flags)) == self.choices:
                self.left_out = sum((Counter(left_out) for _, left_out, *_ in found), Counter())
                self.events = sum(events for *_, events in found)
                return [result for choices, _, result, _ in found if choices]
            self.choices = agreed

    def settle(self, rows: int) -> None:
        """A task's worth of users decides what counts as a like, and how times are written."""
        step, given = max(self.count * ROWS_A_TASK // rows, 1), self.choices
        for first in range(0, self.count, step):
            try:
                self.choices = self._read(first, first + step).choices
            except NoEventsError as error:
                self.left_out.update(error.left_out)
            else:
                numeric = self.choices.time_format in ("s", *LOWEST)
                self.unit_guessed = numeric and not given.time_format
                return
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        raise InputError(f"No row of {self.name} is left ({reasons}). Check the columns chosen.")

    def _read(self, first: int, last: int) -> Interactions:
        wanted = pl.col(SHARD).is_between(first, last, "left")
        rows = pl.scan_parquet(self.pieces, glob=False).filter(wanted).collect()
        for role in ("value", "time", "position"):
            # Alone, the shard would be taken for a log that has no such column.
            if (column := getattr(self.choices, role)) in rows and not rows[column].count():
                error = NoEventsError()
                error.left_out = {f"no {column if role == 'value' else role}": len(rows)}
                raise error
        source = Source(self.name, rows.drop(SHARD).with_row_index(ROW), [])
        choices = replace(self.choices, time_format=None) if self.unit_guessed else self.choices
        log = events_of(source, choices, self.later)
        if self.unit_guessed and log.choices.time_format != self.choices.time_format:
            raise InputError(
                f"Some times of {self.name} are in {self.choices.time_format} and some in "
                f"{log.choices.time_format}. If not, say which with --time-format."
            )
        return log


def dealt(cluster: Cluster, log: Any, given: Choices, like: Choices | None, folder: Path) -> Shards:
    files, name = _parquet_files(log, given, like, folder)
    lengths, empties = zip(*map(_footer, files), strict=True)
    template = joined(list(empties))
    choices = completed(given, like, template.columns)
    named = roles_of(name, template.columns, choices)
    if not (rows := sum(lengths)):
        raise InputError(f"{name} has no rows.")
    count = min(max(-(-rows // ROWS_A_TASK), TASKS_A_CORE * cluster.width()), rows)
    runs = _runs(files, lengths, -(-rows // count))
    pieces = [folder / f"piece-{at}.parquet" for at in range(len(runs))]
    deal = partial(
        _deal, Part(name, template.select(*named.values()), "row", 1), named["user"], count
    )
    filled = set().union(*cluster.map(deal, list(zip(runs, pieces, strict=True))))
    roles: dict[str, Any] = {
        role: named[role] if role in REQUIRED or named.get(role) in filled else NO_COLUMN
        for role in ROLES
    }
    shards = Shards(cluster, name, pieces, count, replace(choices, **roles), like is not None)
    shards.settle(rows)
    return shards


def _parquet_files(
    log: Any, given: Choices, like: Choices | None, folder: Path
) -> tuple[list[Path], str]:
    files, others = files_of(Path(log)) if isinstance(log, str | os.PathLike) else ([], [])
    if files and not others and all(file.suffix.lower() in (".parquet", ".pq") for file in files):
        return [file.resolve() for file in files], str(log)
    if isinstance(log, Interactions):
        raise InputError("A cluster reads the log itself. Give its folder, or its table.")
    source = open_log(log, given, like)
    notes.info(f"{source.name} is not Parquet alone, so this machine has read it whole.")
    source.table.drop(ROW).write_parquet(copy := folder / "log.parquet")
    return [copy], source.name


def _footer(file: Path) -> tuple[int, Part]:
    with _reading(file) as rows:
        empty = Part(str(file), rows.clear().collect(), "row", 1)
        return rows.select(pl.len()).collect().item(), empty


@contextmanager
def _reading(file: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(file, glob=False, hive_partitioning=False)
    except FAULTS as error:
        raise InputError(
            f"Cannot read {file} as Parquet ({error}). Every node must see it whole, at this path."
        ) from error


def _runs(files: list[Path], lengths: tuple[int, ...], size: int) -> list[list[Span]]:
    """The log in runs of `size` rows, which cut large files and join small ones."""
    runs, room = list[list[Span]](), 0
    for file, length in zip(files, lengths, strict=True):
        first = 0
        while first < length:
            if not room:
                runs, room = [*runs, []], size
            runs[-1].append(span := Span(file, first, min(room, length - first)))
            first, room = first + span.rows, room - span.rows
    return runs


def _deal(template: Part, user: str, shards: int, task: tuple[list[Span], Path]) -> set[str]:
    """Returns the columns that have any value."""
    wanted, parts = set(map(normalised, template.table.columns)), [template]
    for path, first, length in task[0]:
        with _reading(path) as rows:
            own, names = rows.collect_schema(), template.table.columns
            if not set(names) <= set(own):
                names = [name for name in own if normalised(name) in wanted]
            parts.append(
                Part(str(path), rows.select(names).slice(first, length).collect(), "row", 1)
            )
    table = joined(parts)
    # Spellings that could be one user's go together. Rows with no user go anywhere.
    key = as_text(Source(template.name, table, []), user).str.strip_chars()
    key = key.replace("", None).str.replace(ZERO_DECIMALS, "$1")
    anywhere = pl.int_range(len(table), dtype=pl.UInt64, eager=True)
    shard = (key.hash().zip_with(key.is_not_null(), anywhere) % shards).alias(SHARD)
    table = table.with_columns(shard).sort(SHARD, maintain_order=True)
    write_parquet(table, task[1], private=True, row_group_size=ROWS_A_GROUP)
    return {name for name in table.columns if table[name].count()}
