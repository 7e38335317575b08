"""Select: cuts scored candidates to lists, and fills short lists. This is the last step."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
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
        shape = batch, k
        return cls(*Top.empty(*shape), np.zeros(shape, np.uint8), np.zeros(shape, np.int64))


def select(candidates: Candidates, scores: Floats, k: int) -> Lists:
    """Returns each query's k best candidates."""
    lists = Lists.empty(len(candidates), k)
    _select(
        candidates.offsets, candidates.values, scores, candidates.sources, candidates.found, lists
    )
    return lists


def filled(own: Top, popular: Top) -> Top:
    """Continues each list with popular items, which are scored below its own."""
    counts = (own.rows != NO_ITEM).sum(1, keepdims=True)
    lowest = np.take_along_axis(own.scores, np.maximum(counts - 1, 0), 1)
    lowest = np.where(counts > 0, lowest, 0)
    # A popular score is at most 1. The gap grows with the scores so that float32 keeps it.
    below = lowest - np.maximum(np.abs(lowest), 1) * (2 - popular.scores)
    scores = np.where(counts > 0, below, popular.scores)
    places = np.arange(own.rows.shape[1]) - counts
    return Top(
        np.where(places < 0, own.rows, np.take_along_axis(popular.rows, places, 1)),
        np.where(places < 0, own.scores, np.take_along_axis(scores, places, 1)),
    )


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
