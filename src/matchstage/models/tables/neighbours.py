"""Each item's top co-occurring items, a run of triggers at a time.

A trigger's row is a search of another table. For sets that table is the users' own rows, and the
query is the trigger's users. For sequences the query is the events near the trigger's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matchstage.arrays import INT32, Floats, Ints, plain, runs
from matchstage.data.grouping import by_number
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.machine import in_parallel, require_memory
from matchstage.models.budget import Deadline
from matchstage.ragged import offsets_of

LONGEST_SET = 5_000
"""A longer one counts in random pieces of this size, or one crawler would cost more than all."""
BACKWARDS = 0.5
AT_ONCE = 2**19
"""Entries of a run's queries and results."""


type Ask = Callable[[Ints], Triggers]
"""The queries of a run of triggers."""
type Run = tuple[Ints, Ints, Floats]
"""A run of a table's rows: their lengths, targets and values."""


class Counting(NamedTuple):
    """rise(i) · pairs(t, i) / (count(t)^(1 - power) · count(i)^power), without the diagonal."""

    events: Histories
    weights: Floats
    items: int
    power: float
    window: int

    def counts(self) -> Floats:
        return np.asarray(np.bincount(self.events.items, self.weights**2, self.items), float)

    def scales(self, counts: Floats, rise: Floats) -> tuple[Floats, Floats]:
        """Of each trigger, and of each target."""
        of_trigger, of_target = counts ** (self.power - 1), rise * counts**-self.power
        return of_trigger.astype(np.float32), of_target.astype(np.float32)

    def most_entries(self, top: int) -> Floats:
        """In each trigger's row."""
        lengths = self.events.lengths
        reach = np.repeat(np.minimum(lengths, 2 * self.window or LONGEST_SET), lengths)
        return np.asarray(np.minimum(np.bincount(self.events.items, reach, self.items), top), float)

    def plan(self, of_target: Floats) -> tuple[TableIndex, Ask]:
        """The table to search, and its queries."""
        events, weights, items, _, window = self
        starts, by_item = by_number(plain(events.items, INT32), items)
        if window:
            searched, owners = TableIndex.diagonal(of_target), events.owners
        else:
            pieces = np.flatnonzero(events.positions % LONGEST_SET == 0)
            offsets = np.append(pieces, len(weights))
            searched = TableIndex(items, offsets, events.items, weights * of_target[events.items])
            owners = np.repeat(np.arange(len(pieces), dtype=np.int32), np.diff(offsets))

        def ask(triggers: Ints) -> Triggers:
            ends = starts[triggers[0] : triggers[-1] + 2]
            offsets, at = ends - ends[0], by_item[ends[0] : ends[-1]]
            if window:
                return _near(events, owners, weights, window, offsets, at)
            return Triggers(offsets, owners[at], weights[at])

        return searched, ask


def table(counting: Counting, rise: Floats, top: int, deadline: Deadline) -> TableIndex:
    top = min(top, counting.items)
    require_room(counting.most_entries(top), top, 16 * len(counting.weights))
    of_trigger, of_target = counting.scales(counting.counts(), rise)
    searched, ask = counting.plan(of_target)
    loads = np.bincount(counting.events.items, minlength=counting.items) * (
        2 * counting.window or 1
    )

    def rows(run: Ints) -> Run:
        deadline.require(0, "Counting co-occurrences")
        return best(searched, ask(run), run, top, of_trigger[run])

    return joined(in_parallel(rows, runs(loads + top, AT_ONCE)))


def require_room(entries: Floats, top: int, besides: int = 0) -> None:
    job = f"A table of {top:,} neighbours for {len(entries):,} items"
    require_memory(16 * float(entries.sum()) + besides, job, "Keep fewer, as with --set top=50.")


def best(searched: TableIndex, queries: Triggers, triggers: Ints, top: int, scales: Floats) -> Run:
    itself = Histories(np.arange(len(triggers) + 1), triggers)
    found, scores = searched.search(queries, top, Filter(None, itself))
    real = found != NO_ITEM
    return real.sum(1), found[real], (scores * scales[:, None])[real]


def joined(parts: list[Run]) -> TableIndex:
    lengths, targets, values = map(np.concatenate, zip(*parts, strict=True))
    return TableIndex(len(lengths), offsets_of(lengths), targets, values)


def _near(
    events: Histories, owners: Ints, weights: Floats, window: int, offsets: Ints, at: Ints
) -> Triggers:
    steps = np.delete(np.arange(-window, window + 1), window)
    near, owner = at[:, None] + steps, owners[at, None]
    real = (near >= events.offsets[owner]) & (near < events.offsets[owner + 1])
    by_distance = (np.where(steps > 0, 1, BACKWARDS) / np.abs(steps)).astype(np.float32)
    near, pairs = near[real], (weights[at, None] * by_distance)[real]
    return Triggers(offsets_of(real.sum(1))[offsets], events.items[near], pairs * weights[near])
