"""Each item's top co-occurring items, a run of triggers at a time.

A trigger's row is a search of another table. For sets that table is the users' own rows, and the
query is the trigger's users. For sequences the query is the events near the trigger's.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from matchstage.arrays import INT32, Floats, Ints, plain
from matchstage.data.grouping import by_number
from matchstage.data.histories import Histories, offsets_of
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.machine import in_parallel, require_memory
from matchstage.models.budget import Deadline

LONGEST_SET = 5_000
"""A longer one counts in random pieces of this size, or one crawler would cost more than all."""
BACKWARDS = 0.5
AT_ONCE = 2**19
"""Entries of a run's queries and results."""


def table(
    events: Histories,
    weights: Floats,
    rise: Floats,
    power: float,
    window: int,
    top: int,
    deadline: Deadline,
) -> TableIndex:
    """rise(i) · pairs(t, i) / (count(t)^(1 - power) · count(i)^power), without the diagonal."""
    items, top = len(rise), min(top, len(rise))
    counts = np.bincount(events.items, weights**2, items)
    of_target = (rise * counts**-power).astype(np.float32)
    of_trigger = (counts ** (power - 1)).astype(np.float32)
    starts, by_item = by_number(plain(events.items, INT32), items)
    reach = np.repeat(np.minimum(events.lengths, 2 * window or LONGEST_SET), events.lengths)
    require_memory(
        16 * np.minimum(np.bincount(events.items, reach, items), top).sum() + 16 * len(weights),
        f"A table of {top:,} neighbours for {items:,} items",
        "Keep fewer, as with --set top=50.",
    )
    ask: Callable[[Ints, Ints], Triggers]
    if window:
        searched = TableIndex.diagonal(of_target)
        ask = partial(_near, events, events.owners, weights, window)
    else:
        pieces = np.flatnonzero(events.positions % LONGEST_SET == 0)
        offsets = np.append(pieces, len(weights))
        searched = TableIndex(items, offsets, events.items, weights * of_target[events.items])
        owners = np.repeat(np.arange(len(pieces), dtype=np.int32), np.diff(offsets))

        def ask(offsets: Ints, at: Ints) -> Triggers:
            return Triggers(offsets, owners[at], weights[at])

    def rows(triggers: Ints) -> tuple[Ints, Ints, Floats]:
        deadline.require(0, "Counting co-occurrences")
        ends = starts[triggers[0] : triggers[-1] + 2]
        queries = ask(ends - ends[0], by_item[ends[0] : ends[-1]])
        itself = Histories(np.arange(len(triggers) + 1), triggers)
        found, scores = searched.search(queries, top, Filter(None, itself))
        real = found != NO_ITEM
        return real.sum(1), found[real], (scores * of_trigger[triggers, None])[real]

    load = np.cumsum(np.diff(starts) * (2 * window or 1) + top) // AT_ONCE
    runs = np.split(np.arange(items), np.flatnonzero(np.diff(load)) + 1)
    lengths, targets, values = map(np.concatenate, zip(*in_parallel(rows, runs), strict=True))
    return TableIndex(items, offsets_of(lengths), targets, values)


def _near(
    events: Histories, owners: Ints, weights: Floats, window: int, offsets: Ints, at: Ints
) -> Triggers:
    steps = np.delete(np.arange(-window, window + 1), window)
    near, owner = at[:, None] + steps, owners[at, None]
    real = (near >= events.offsets[owner]) & (near < events.offsets[owner + 1])
    by_distance = (np.where(steps > 0, 1, BACKWARDS) / np.abs(steps)).astype(np.float32)
    near, pairs = near[real], (weights[at, None] * by_distance)[real]
    return Triggers(offsets_of(real.sum(1))[offsets], events.items[near], pairs * weights[near])
