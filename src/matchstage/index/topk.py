"""The best k of each row of scores, fed a block of columns at a time, with filters inside.

Almost no score is ever compared with a heap. One vectorised pass takes the maximum of each of
several groups of columns. The k-th largest maximum is a floor under the k-th best score, so only
the k groups that reach it are read again.
"""

import numpy as np
from numba import njit

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM, Top

GROUPS_PER_RESULT = 8
LEAST_GROUPS = 512


class TopK:
    def __init__(self, batch: int, k: int, barred: Histories | None) -> None:
        # Each row is a heap with its worst entry first.
        self._rows, self._scores = Top.empty(batch, k)
        self._barred = barred

    def offer(self, scores: Floats, bias: Floats, first: int) -> None:
        """Consider items first, first + 1, ... at scores + bias. A bias of -inf bars an item."""
        (batch, width), k = scores.shape, self._rows.shape[1]
        if self._barred is not None:
            columns = self._barred.items - first
            inside = (columns >= 0) & (columns < width)
            scores[self._barred.owners[inside], columns[inside]] = -np.inf
        groups = min(width, max(LEAST_GROUPS, GROUPS_PER_RESULT * k))
        maxima = np.full((batch, groups), -np.inf, np.float32)
        _group_maxima(scores, bias, maxima)
        floors = self._scores[:, 0].copy()
        if groups >= k:
            np.maximum(floors, np.partition(maxima, -k)[:, -k], out=floors)
        _collect(scores, bias, maxima, floors, first, self._scores, self._rows)

    def result(self) -> Top:
        # One integer key holds the score's order above the row, so one vectorised sort does both.
        bits = (self._scores + np.float32(0)).view(np.int32)
        descending = ~(bits ^ (bits >> 31 & 0x7FFFFFFF))
        keys = np.sort(descending.astype(np.int64) << 32 | self._rows.view(np.uint32))
        ascending = ~(keys >> 32).astype(np.int32)
        scores = (ascending ^ (ascending >> 31 & 0x7FFFFFFF)).view(np.float32)
        return Top(np.where(scores > -np.inf, keys.astype(np.int32), NO_ITEM), scores)


@njit(nogil=True, cache=True)
def _group_maxima(scores: Floats, bias: Floats, maxima: Floats) -> None:
    """Group g is columns g, g + groups, ..., so that neighbouring lanes never mix."""
    groups = maxima.shape[1]
    for query in range(len(scores)):
        best = maxima[query]
        for start in range(0, len(bias), groups):
            part, offset = scores[query, start : start + groups], bias[start : start + groups]
            for group in range(len(part)):
                score = part[group] + offset[group]
                best[group] = score if score > best[group] else best[group]


@njit(nogil=True, cache=True)
def _collect(
    scores: Floats,
    bias: Floats,
    maxima: Floats,
    floors: Floats,
    first: int,
    heaps: Floats,
    rows: Ints,
) -> None:
    groups = maxima.shape[1]
    for query in range(len(scores)):
        heap, held, floor = heaps[query], rows[query], floors[query]
        for group in range(groups):
            if maxima[query, group] < floor or maxima[query, group] == -np.inf:
                continue
            for column in range(group, len(bias), groups):
                score, row = scores[query, column] + bias[column], first + column
                if score >= floor and _worse(heap[0], held[0], score, row):
                    _replace_worst(heap, held, score, row)


@njit(inline="always")
def _replace_worst(heap: Floats, rows: Ints, score: float, row: int) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        left, right = 2 * at + 1, min(2 * at + 2, len(heap) - 1)
        child = left + _worse(heap[right], rows[right], heap[left], rows[left])
        if not _worse(heap[child], rows[child], score, row):
            break
        heap[at], rows[at] = heap[child], rows[child]
        at = child
    heap[at], rows[at] = score, row


@njit(inline="always")
def _worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row > other_row))
