"""Rescores candidates exactly from the float32 vectors, and lists the best first."""

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints
from matchstage.hashing import new_hash_set, slot
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import FilterArrays, barred_set, passes
from matchstage.index.kernels.gradients import Scorer, new_scorer, next_four, score_four, set_query
from matchstage.index.kernels.ordering import write_best
from matchstage.index.kernels.simd import prefetch
from matchstage.kernels import inlined, kernel

PREFETCH_DISTANCE = 24
"""An item's vector is prefetched this many items before it is scored."""


@kernel
def rescore(
    vectors: Floats, bias: Floats, linear: Floats, matrices: Floats, filters: FilterArrays,
    candidates: Ints, trusted: int, rows: Ints, scores: Floats,
) -> bool:  # fmt: skip
    """Writes each query's list from its `trusted` best candidates, which may repeat or be NO_ITEM.

    Returns whether every list is full after filtering. One that is not ends in NO_ITEM.
    """
    scorer, full, k = new_scorer(vectors.shape[1], matrices), True, rows.shape[1]
    distinct = np.empty(candidates.shape[1], np.int32)
    best, exact = np.empty(trusted, np.int32), np.empty(trusted, np.float32)
    for query in range(len(linear)):
        slots, count = new_hash_set(len(distinct)), 0
        for row in candidates[query]:
            if row != NO_ITEM and slots[slot(slots, row)] != row:
                slots[slot(slots, row)] = distinct[count] = row
                count += 1
        set_query(scorer, linear, matrices, query)
        write_list(scorer, vectors, bias, distinct[:count], best, exact)
        slots, count = barred_set(filters, query), 0
        for at, row in enumerate(best):
            if count < k and row != NO_ITEM and passes(filters, slots, row):
                rows[query, count], scores[query, count] = row, exact[at]
                count += 1
        full &= count == k
        rows[query, k - 1] = rows[query, k - 1] if count == k else NO_ITEM
    return full


@register_jitable
def write_list(
    scorer: Scorer, vectors: Floats, bias: Floats, found: Ints, rows: Ints, scores: Floats
) -> None:
    """Scores the distinct items `found`, and writes the best to `rows` and `scores`."""
    exact = np.empty(len(found), np.float32)
    _score(scorer, vectors, bias, found, exact)
    write_best(found, exact, rows, scores)


@inlined
def _score(scorer: Scorer, vectors: Floats, bias: Floats, found: Ints, exact: Floats) -> None:
    n, count = scorer.n, len(found)
    for at in range(0, count, 4):
        for row in found[at + PREFETCH_DISTANCE * (at > 0) : at + PREFETCH_DISTANCE + 4]:
            for j in range(0, n + 15, 16):
                prefetch(vectors, row * n + min(j, n - 1))
            prefetch(bias, row)
        four = next_four(found, at, count)
        values, _ = score_four(scorer, vectors, four, n)
        for one in range(4):
            place = np.uint64(min(at + one, count - 1))
            exact[place] = values[one] + bias[four[one]]
