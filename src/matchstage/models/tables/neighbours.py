"""Finds each item's top co-occurring items, for a run of triggers at a time.

A trigger's row is computed as a search of another table. For sets, that table holds each user's
items, and the query is the trigger's users. For sequences, the query is the events near its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchstage.arrays import INT32, Floats, Ints, plain, runs
from matchstage.data.grouping import by_number
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.machine import in_parallel, require_memory
from matchstage.models.budget import Deadline
from matchstage.ragged import Ragged, offsets_of

LONGEST_SET = 5_000
"""A larger set counts in random pieces of this size, or one crawler would take most of the time."""
BACKWARDS = 0.5
"""The weight of a pair whose target comes before its trigger."""
AT_ONCE = 2**19
"""The most entries in one run's queries and results."""


type Run = tuple[Ints, Ints, Floats]
"""Consecutive rows of a table: their lengths, targets and values."""


@dataclass(frozen=True, eq=False)
class Counting:
    """Holds weighted events, and how to count their pairs: within `window` events, or all if 0.

    Trigger t and item i ≠ t get trend(i) · pairs(t, i) / (count(t)^(1 - power) · count(i)^power).
    """

    events: Histories
    weights: Floats
    items: int
    power: float
    window: int

    @cached_property
    def by_item(self) -> tuple[Ints, Ints]:
        """The events grouped by item: each item's offset, and the events' positions."""
        starts, positions = by_number(plain(self.events.items, INT32), self.items)
        return starts, positions

    def counts(self) -> Floats:
        """Returns each item's weighted count."""
        return np.asarray(np.bincount(self.events.items, self.weights**2, self.items), float)

    def scales(self, counts: Floats, trend_factors: Floats) -> tuple[Floats, Floats]:
        """Returns the factors of the formula for each trigger and for each target."""
        counts = np.where(counts > 0, counts, 1)
        triggers, targets = counts ** (self.power - 1), trend_factors * counts**-self.power
        return triggers.astype(np.float32), targets.astype(np.float32)

    def most_entries(self, top: int) -> Floats:
        """Returns an upper bound on the length of each trigger's row."""
        lengths = self.events.lengths
        reach = np.repeat(np.minimum(lengths, 2 * self.window or LONGEST_SET), lengths)
        return np.asarray(np.minimum(np.bincount(self.events.items, reach, self.items), top), float)

    def plan(self, target_scales: Floats) -> tuple[TableIndex, Callable[[Ints], Triggers]]:
        """Returns the table to search, and a function from consecutive triggers to queries."""
        events, weights, items, window = self.events, self.weights, self.items, self.window
        starts, by_item = self.by_item
        if window:
            searched, owners = TableIndex.diagonal(target_scales), events.owners
        else:
            pieces = np.flatnonzero(events.positions % LONGEST_SET == 0)
            offsets = np.append(pieces, len(weights))
            values = weights * target_scales[events.items]
            searched = TableIndex(items, offsets, events.items, values)
            owners = np.repeat(np.arange(len(pieces), dtype=np.int32), np.diff(offsets))

        def queries_of(triggers: Ints) -> Triggers:
            ends = starts[triggers[0] : triggers[-1] + 2]
            offsets, at = ends - ends[0], by_item[ends[0] : ends[-1]]
            if window:
                return _window_queries(events, owners, weights, window, offsets, at)
            return Triggers(offsets, owners[at], weights[at])

        return searched, queries_of


def table(counting: Counting, trend_factors: Floats, top: int, deadline: Deadline) -> TableIndex:
    """Returns the table of each trigger's `top` items."""
    top = min(top, counting.items)
    require_room(counting.most_entries(top), top, 16 * len(counting.weights))
    trigger_scales, target_scales = counting.scales(counting.counts(), trend_factors)
    searched, queries_of = counting.plan(target_scales)
    loads = np.diff(counting.by_item[0]) * (2 * counting.window or 1)

    def rows(run: Ints) -> Run:
        deadline.require(0, "Counting co-occurrences")
        return best(searched, queries_of(run), run, top, trigger_scales[run])

    return joined(in_parallel(rows, runs(loads + top, AT_ONCE)))


def require_room(entries: Floats, top: int, besides: int = 0) -> None:
    """Raises InputError if rows of these lengths, and `besides` bytes, do not fit in memory."""
    job = f"A table of {top:,} neighbours for {len(entries):,} items"
    require_memory(16 * float(entries.sum()) + besides, job, "Keep fewer, as with --set top=50.")


def best(searched: TableIndex, queries: Triggers, triggers: Ints, top: int, scales: Floats) -> Run:
    """Returns each trigger's `top` items other than itself, with scaled scores."""
    itself = Ragged(np.arange(len(triggers) + 1), triggers)
    found, scores = searched.search(queries, top, Filter(None, itself))
    real = found != NO_ITEM
    return real.sum(1), found[real], (scores * scales[:, None])[real]


def joined(parts: list[Run]) -> TableIndex:
    """Stacks runs of rows into a table."""
    lengths, targets, values = map(np.concatenate, zip(*parts, strict=True))
    return TableIndex(len(lengths), offsets_of(lengths), targets, values)


def _window_queries(
    events: Histories, owners: Ints, weights: Floats, window: int, offsets: Ints, at: Ints
) -> Triggers:
    """Returns the items within `window` of the events `at`, weighted by 1 / distance."""
    steps = np.delete(np.arange(-window, window + 1), window)
    near, owner = at[:, None] + steps, owners[at, None]
    real = (near >= events.offsets[owner]) & (near < events.offsets[owner + 1])
    by_distance = (np.where(steps > 0, 1, BACKWARDS) / np.abs(steps)).astype(np.float32)
    near, pairs = near[real], (weights[at, None] * by_distance)[real]
    return Triggers(offsets_of(real.sum(1))[offsets], events.items[near], pairs * weights[near])
