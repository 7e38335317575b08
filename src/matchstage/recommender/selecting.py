"""Select: cuts scored candidates to lists, and fills short lists. This is the last step."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.hashing import VACANT, new_hash_set, slot
from matchstage.index.base import NO_ITEM, Top
from matchstage.index.kernels.ordering import write_best
from matchstage.kernels import kernel
from matchstage.recommender.candidates import Candidates


class Lists(NamedTuple):
    """A list for each query, as (batch, k). One ends in NO_ITEM only if no item is eligible."""

    rows: Ints
    scores: Floats
    sources: Ints
    """The channel that ranks each item highest, as a position in `Retriever.sources`."""
    found: Ints
    """A bit for each of those positions whose channel gave the item."""

    @classmethod
    def empty(cls, batch: int, k: int) -> Lists:
        return cls.of(Top.empty(batch, k))

    @classmethod
    def of(cls, top: Top) -> Lists:
        shape = top.rows.shape
        return cls(*top, np.zeros(shape, np.uint8), np.zeros(shape, np.int64))


def select(candidates: Candidates, scores: Floats, k: int) -> Lists:
    """Returns each query's k best candidates."""
    lists = Lists.empty(len(candidates), k)
    _select(
        candidates.offsets, candidates.values, scores, candidates.sources, candidates.found, lists
    )
    return lists


@kernel
def fill(lists: Lists, short: Ints, popular: Ints, shares: Floats, source: int) -> None:
    """Continues the `short` lists with the popular items that they lack, scored below their own."""
    k = lists.rows.shape[1]
    for at, query in enumerate(short):
        slots, own = new_hash_set(k), 0
        while own < k and lists.rows[query, own] != NO_ITEM:
            slots[slot(slots, lists.rows[query, own])] = lists.rows[query, own]
            own += 1
        lowest, count = lists.scores[query, max(own - 1, 0)], own
        for rank, item in enumerate(popular[at]):
            share = shares[at, rank]
            if count < k and item != NO_ITEM and slots[slot(slots, item)] == VACANT:
                # A share is at most 1. The gap grows with the scores so that float32 keeps it.
                below = lowest - max(abs(lowest), np.float32(1)) * (np.float32(2) - share)
                lists.rows[query, count], lists.scores[query, count] = item, below if own else share
                lists.sources[query, count], lists.found[query, count] = source, 1 << source
                count += 1


@kernel
def _select(
    offsets: Ints, items: Ints, scores: Floats, sources: Ints, found: Ints, lists: Lists
) -> None:
    for query in range(len(offsets) - 1):
        first, last = offsets[query], offsets[query + 1]
        ranks = write_best(
            items[first:last], scores[first:last], lists.rows[query], lists.scores[query]
        )
        for at, rank in enumerate(ranks):
            if rank < lists.rows.shape[1]:
                lists.sources[query, rank] = sources[first + at]
                lists.found[query, rank] = found[first + at]
