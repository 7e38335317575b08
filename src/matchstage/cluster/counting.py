"""Builds a table of each item's top co-occurring items by map and reduce.

Each shard counts all of its pairs. Each range of trigger items then adds up its rows from all the
shards, and only then keeps the top entries.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints, runs
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog
from matchstage.cluster.shards import TASKS_A_CORE
from matchstage.data.interactions import Interactions
from matchstage.index.table import TableIndex, Triggers
from matchstage.models.budget import Deadline
from matchstage.models.tables import neighbours
from matchstage.ragged import offsets_of
from matchstage.storage.atomic import replacing

ENTRY = np.dtype([("target", np.int32), ("value", np.float32)])
ENTRIES_AT_ONCE = 2**23


def table(
    cluster: Cluster, whole: ShardedLog, counting_of: Callable[[Interactions], neighbours.Counting],
    trend_factors: Floats, top: int, deadline: Deadline,
) -> TableIndex:  # fmt: skip
    """Returns the table that `neighbours.table` would build from the whole log on one machine."""
    items = len(trend_factors)
    top = min(top, items)

    def count_items(log: Interactions) -> list[Floats]:
        counting = counting_of(log)
        return [counting.counts(), counting.most_entries(items)]

    counts, entries = whole.summed(cluster, count_items)
    neighbours.require_room(np.minimum(entries, top), top)
    of_trigger, of_target = counting_of(whole.blank).scales(counts, trend_factors)

    def count_pairs(file: Path) -> None:
        deadline.require(0, "Counting co-occurrences")
        _write_pairs(counting_of(whole.shard(file)), of_target, file)

    def add_up(run: tuple[int, int]) -> neighbours.Run:
        deadline.require(0, "Counting co-occurrences")
        triggers = np.arange(*run)
        parts = [_read_pairs(file, *run) for file in whole.files]
        lengths, pairs = map(np.concatenate, zip(*parts, strict=True))
        stacked = TableIndex(
            items, offsets_of(lengths), pairs["target"].copy(), pairs["value"].copy()
        )
        # A trigger's query names its row in each shard.
        rows = np.arange(len(lengths)).reshape(len(parts), -1).T.ravel()
        queries = Triggers(np.arange(len(triggers) + 1) * len(parts), rows, np.ones(len(rows)))
        return neighbours.best(stacked, queries, triggers, top, of_trigger[triggers])

    cluster.map(count_pairs, whole.files)
    loads = entries + top + len(whole.files)
    most = min(ENTRIES_AT_ONCE, loads.sum() / (TASKS_A_CORE * cluster.width()))
    spans = [(run[0], run[-1] + 1) for run in runs(loads, most)]
    found = neighbours.joined(cluster.map(add_up, spans))
    for file in whole.files:
        file.with_suffix(".pairs").unlink()
    return found


def _write_pairs(counting: neighbours.Counting, of_target: Floats, shard: Path) -> None:
    """Writes a shard's pair counts beside it, as a sparse matrix with a row for each trigger."""
    searched, ask = counting.plan(of_target)
    shape, lengths = (len(searched.offsets) - 1, counting.items), []
    right = sparse.csr_array((searched.values, searched.targets, searched.offsets), shape)
    with replacing(shard.with_suffix(".pairs"), private=True) as file:
        for run in runs(counting.most_entries(counting.items), ENTRIES_AT_ONCE):
            offsets, columns, weights = ask(run).rows
            rows = sparse.csr_array((weights, columns, offsets), (len(run), shape[0])) @ right
            file.write(np.rec.fromarrays([rows.indices, rows.data], ENTRY).tobytes())
            lengths.append(np.diff(rows.indptr))
    with replacing(shard.with_suffix(".offsets"), private=True) as file:
        file.write(offsets_of(np.concatenate(lengths)).data)


def _read_pairs(shard: Path, first: int, last: int) -> tuple[Ints, np.ndarray]:
    """Returns the lengths and entries of a shard's rows from `first` up to `last`."""
    ends = np.fromfile(shard.with_suffix(".offsets"), np.int64, last + 1 - first, offset=8 * first)
    start = ENTRY.itemsize * ends[0]
    return np.diff(ends), np.fromfile(
        shard.with_suffix(".pairs"), ENTRY, np.ptp(ends), offset=start
    )
