"""A table from a history's items (triggers) to items, which score Σ w·table[trigger, item]."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import FLOAT32, INT32, INT64, Floats, Ints, plain, read_only, runs
from matchstage.index.base import Index, Top
from matchstage.index.filters import Filter, FilterArrays, allows, barred_items
from matchstage.index.kernels.candidate_buffer import (
    CandidateBuffer,
    find_threshold,
    keep_above,
    new_buffer,
)
from matchstage.index.kernels.ordering import ordered_bits, write_best
from matchstage.kernels import inlined, kernel
from matchstage.storage.parts import saved

type Rows = tuple[Ints, Ints, Floats]
"""A sparse matrix for kernels: offsets, columns and values."""
SCANNING_RATIO = 2
"""A query that reads items / this many entries scans every sum, and tracks none."""
EXPORTED_AT_ONCE = 2**20


@dataclass(eq=False, slots=True)
class Triggers:
    """Query q weighs the triggers items[offsets[q]:offsets[q + 1]], which may repeat."""

    form: ClassVar[str] = "trigger"

    offsets: Ints
    items: Ints
    weights: Floats

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def between(self, first: int, last: int) -> Triggers:
        return Triggers(self.offsets[first : last + 1], self.items, self.weights)

    @property
    def rows(self) -> Rows:
        return plain(self.offsets, INT64), plain(self.items, INT32), plain(self.weights, FLOAT32)


@dataclass(frozen=True, eq=False)
class TableIndex(Index[Triggers]):
    """A sparse or dense table with a row for each trigger, in CSR form. Its search is exact.

    An item that no trigger reaches scores 0, and is not listed.
    """

    kind: ClassVar[str] = "table"

    items: int = saved("items")
    offsets: Ints = saved("offsets")
    """A trigger's entries are targets[offsets[t]:offsets[t + 1]], with those values."""
    targets: Ints = saved("targets")
    """Empty if the table is dense: each row then has a value for every item."""
    values: Floats = saved("values")

    @classmethod
    def dense(cls, table: Floats) -> Self:
        count, items = table.shape
        return cls(items, np.arange(count + 1) * items, np.empty(0, np.int32), table.ravel())

    @classmethod
    def diagonal(cls, values: Floats) -> Self:
        count = len(values)
        return cls(count, np.arange(count + 1), np.arange(count, dtype=np.int32), values)

    def __len__(self) -> int:
        return self.items

    @property
    def is_dense(self) -> bool:
        return len(self.targets) < len(self.values)

    def search(self, queries: Triggers, k: int, where: Filter) -> Top:
        top = Top.unfilled(len(queries), k)
        sums = self._zeros()
        _search(self.arrays, queries.rows, where.arrays, sums, *top)
        self._spare.append(sums)
        return top

    def search_both(
        self, queries: Triggers, k: int, wide: Filter, narrow: Filter
    ) -> tuple[Top, Top]:
        first, second = Top.unfilled(len(queries), k), Top.unfilled(len(queries), k)
        sums = self._zeros()
        _search_both(self.arrays, queries.rows, wide.arrays, narrow.arrays, sums, *first, *second)
        self._spare.append(sums)
        return first, second

    def score(self, queries: Triggers, rows: Ints) -> Floats:
        scores, sums = np.empty(rows.shape, FLOAT32), self._zeros()
        _score(self.arrays, queries.rows, sums, plain(rows, INT32), scores)
        self._spare.append(sums)
        return scores

    def add_scores(self, queries: Triggers, sums: Floats) -> None:
        """Adds every item's score to (batch, items)."""
        _add_all(self.arrays, queries.rows, sums)

    @property
    def bias(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(np.float32(0), self.items)

    def export(self, ids: list[str]) -> dict[str, Any]:
        return {"triggers.csv": self._csv(ids)}

    def _csv(self, ids: list[str]) -> Iterator[bytes]:
        """Yields trigger, item, score in pieces, with each trigger's best items first."""
        import polars as pl

        texts = pl.Series(ids)
        for at, run in enumerate(runs(np.diff(self.offsets), EXPORTED_AT_ONCE)):
            ends = self.offsets[run[0] : run[-1] + 2]
            part = slice(ends[0], ends[-1])
            targets = np.arange(*ends[[0, -1]]) % len(ids) if self.is_dense else self.targets[part]
            triggers, scores = run.repeat(np.diff(ends)), np.asarray(self.values[part], np.float32)
            # One key sorts four times as fast as two.
            keys = (triggers << 32) - ordered_bits(scores.view(np.int32))
            order = (order := np.argsort(keys, kind="stable"))[scores[order] != 0]
            named = {"trigger": texts.gather(triggers[order]), "item": texts.gather(targets[order])}
            entries = pl.DataFrame(named | {"score": scores[order]})
            entries.write_csv(piece := io.BytesIO(), include_header=at == 0)
            yield piece.getvalue()

    def _zeros(self) -> Floats:
        """Returns zeroed sums. Kernels leave them zero, so no query has to clear the catalogue."""
        try:
            return self._spare.pop()
        except IndexError:
            return np.zeros(self.items, FLOAT32)

    @cached_property
    def _spare(self) -> list[Floats]:
        return []

    @cached_property
    def arrays(self) -> Rows:
        """The table in the types that the compiled kernels take."""
        return (
            read_only(np.asarray(self.offsets, INT64)),
            read_only(np.asarray(self.targets, INT32).view(np.uint32)),
            read_only(np.asarray(self.values, FLOAT32)),
        )


@kernel
def _search(
    table: Rows, triggers: Rows, filters: FilterArrays, sums: Floats, rows: Ints, scores: Floats
) -> None:
    buffer = new_buffer(_room(table, triggers, len(rows), len(sums)))
    for query in range(len(rows)):
        count = _scored(table, triggers, query, filters, sums, buffer)
        _write_top(buffer, count, rows[query], scores[query])


@kernel
def _search_both(
    table: Rows, triggers: Rows, wide: FilterArrays, narrow: FilterArrays, sums: Floats,
    wide_rows: Ints, wide_scores: Floats, rows: Ints, scores: Floats,
) -> None:  # fmt: skip
    room = _room(table, triggers, len(rows), len(sums))
    buffer, passing = new_buffer(room), new_buffer(room)
    for query in range(len(rows)):
        count, passed = _scored(table, triggers, query, wide, sums, buffer), np.uint64(0)
        # The sums are zero again, so they can mark the barred items.
        for item in barred_items(narrow, query):
            sums[item] = 1
        for at in range(count):
            item = np.uint32(buffer.entries[at])
            passing.scores[passed], passing.entries[passed] = buffer.scores[at], item
            passed += np.uint64((sums[item] == 0) & allows(narrow, item))
        for item in barred_items(narrow, query):
            sums[item] = 0
        _write_top(buffer, count, wide_rows[query], wide_scores[query])
        _write_top(passing, np.int64(passed), rows[query], scores[query])


@inlined
def _room(table: Rows, triggers: Rows, queries: int, items: int) -> int:
    """Returns the size of a buffer that holds any one query's items."""
    most = 0
    for query in range(queries):
        most = max(most, _entries(table, triggers, query))
    return min(SCANNING_RATIO * most, items)


@register_jitable
def _scored(
    table: Rows, triggers: Rows, query: int, filters: FilterArrays, sums: Floats,
    buffer: CandidateBuffer,
) -> int:  # fmt: skip
    """Puts the items that a query reaches and the filter passes in the buffer, and counts them."""
    touched = _add_tracked(table, triggers, query, sums, buffer.entries)
    for item in barred_items(filters, query):
        sums[item] = 0
    count: int = _drain(sums, touched, filters, buffer)
    return count


@register_jitable
def _write_top(buffer: CandidateBuffer, count: Any, rows: Ints, scores: Floats) -> None:
    k = len(rows)
    if count > k:
        # Every tie at the cut stays, so that the lower row wins it.
        low, _ = find_threshold(buffer, count, k, k + k // 16)
        count = keep_above(buffer, count, low)
    write_best(buffer.entries[:count], buffer.scores[:count], rows, scores)


@kernel
def _score(table: Rows, triggers: Rows, sums: Floats, rows: Ints, scores: Floats) -> None:
    for query in range(len(rows)):
        room = min(_entries(table, triggers, query), len(sums))
        touched = np.empty(room + 1, np.int32)
        count = _add_tracked(table, triggers, query, sums, touched)
        for at in range(rows.shape[1]):
            scores[query, at] = sums[rows[query, at]]
        for item in touched[: max(count, 0)]:
            sums[item] = 0
        if count < 0:
            sums[:] = 0


@kernel
def _add_all(table: Rows, triggers: Rows, sums: Floats) -> None:
    for query in range(len(sums)):
        _add(table, triggers, query, sums[query])


@inlined
def _entries(table: Rows, triggers: Rows, query: int) -> int:
    offsets, count = table[0], 0
    for trigger in triggers[1][triggers[0][query] : triggers[0][query + 1]]:
        count += offsets[trigger + 1] - offsets[trigger]
    return count


@inlined
def _add(table: Rows, triggers: Rows, query: int, sums: Floats) -> None:
    (offsets, targets, values), (starts, items, weights) = table, triggers
    start, end, n = starts[query], starts[query + 1], len(sums)
    # Dense rows come from memory faster four at a time.
    while len(targets) < len(values) and start + 4 <= end:
        a, b = values[offsets[items[start]] :], values[offsets[items[start + 1]] :]
        c, d = values[offsets[items[start + 2]] :], values[offsets[items[start + 3]] :]
        u, v, w, x = weights[start], weights[start + 1], weights[start + 2], weights[start + 3]
        for item in range(n):
            sums[item] += (u * a[item] + v * b[item]) + (w * c[item] + x * d[item])
        start += 4
    for at in range(start, end):
        first, last, weight = offsets[items[at]], offsets[items[at] + 1], weights[at]
        row, columns = values[first:last], targets[first:last]
        if len(targets):
            for entry in range(len(row)):
                sums[columns[entry]] += weight * row[entry]
        else:
            for entry in range(len(row)):
                sums[entry] += weight * row[entry]


@inlined
def _add_tracked(table: Rows, triggers: Rows, query: int, sums: Floats, touched: Ints) -> int:
    """Adds a query's scores. Returns how many items it noted in `touched`, or -1 for all."""
    if SCANNING_RATIO * _entries(table, triggers, query) >= len(sums):
        _add(table, triggers, query, sums)
        return -1
    (offsets, targets, values), (starts, items, weights), count = table, triggers, np.uint64(0)
    for at in range(starts[query], starts[query + 1]):
        first, last, weight = offsets[items[at]], offsets[items[at] + 1], weights[at]
        row, columns = values[first:last], targets[first:last]
        for entry in range(len(row)):
            item = touched[count] = columns[entry]
            count += np.uint64(sums[item] == 0)
            sums[item] += weight * row[entry]
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _drain(sums: Floats, touched: int, filters: FilterArrays, buffer: CandidateBuffer) -> int:
    """Moves the allowed items that scored into the buffer, and leaves the sums zero."""
    count = np.uint64(0)
    for at in range(len(sums) if touched < 0 else touched):
        item = np.uint32(at if touched < 0 else buffer.entries[at])
        score, sums[item] = sums[item], 0
        buffer.scores[count], buffer.entries[count] = score, item
        count += np.uint64((score != 0) & allows(filters, item))
    return np.int64(count)  # type: ignore[return-value]
