"""Selects the top k of each row of scores, a block of columns at a time, with filters applied.

Few scores are ever compared with a heap. One vectorised pass takes the maximum of each of several
groups of columns. The k-th largest maximum is a lower bound on the k-th best score, so only the k
groups that reach it are read again.
"""

from typing import Any

import numpy as np

from matchstage.arrays import INT32, INT64, Floats, Ints, plain
from matchstage.index.base import NO_ITEM, Top
from matchstage.index.kernels.ordering import LAST_ROW, ordered_bits, sort_key
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged

GROUPS_PER_RESULT = 8
LEAST_GROUPS = 512
LOWEST_SCORE = np.finfo(np.float32).min
FEW_SCORES = 2**15
"""Up to this many, one plain pass takes less time than the calls that find the groups."""
_NOTHING = int(ordered_bits(np.array(-np.inf, np.float32).view(np.int32))) << 32


class TopK:
    """Collects each query's k best items, and leaves out its row of `barred`."""

    def __init__(self, batch: int, k: int, barred: Ragged | None) -> None:
        # Each query has a heap of sort keys, worst first, which starts full of -inf.
        self._heaps = np.full((batch, k), _NOTHING, np.int64)
        self._barred = barred

    def offer(self, scores: Floats, bias: Floats, first: int) -> None:
        """Considers items first, first + 1, ... at scores + bias. A bias of -inf excludes one."""
        (batch, width), k = scores.shape, self._heaps.shape[1]
        if (barred := self._barred) is not None:
            _bar(scores, first, plain(barred.offsets, INT64), plain(barred.values, INT32))
        if batch * width <= FEW_SCORES:
            _collect_all(scores, bias, first, self._heaps)
            return
        groups = min(width, max(LEAST_GROUPS, GROUPS_PER_RESULT * k))
        maxima = np.full((batch, groups), -np.inf, np.float32)
        _group_maxima(scores, bias, maxima)
        thresholds = np.maximum(_scores(self._heaps[:, 0]), LOWEST_SCORE)
        if groups >= k:
            np.maximum(thresholds, np.partition(maxima, -k)[:, -k], out=thresholds)
        _collect(scores, bias, maxima, thresholds, first, self._heaps)

    def result(self) -> Top:
        return top_of_keys(np.sort(self._heaps)[:, ::-1])


def top_of_keys(keys: Ints) -> Top:
    """Unpacks sort keys into rows and scores."""
    scores, rows = _scores(keys), (LAST_ROW - (keys & LAST_ROW)).astype(np.int32)
    return Top(np.where(scores > -np.inf, rows, NO_ITEM), scores)


@kernel
def _group_maxima(scores: Floats, bias: Floats, maxima: Floats) -> None:
    """Finds each group's maximum. Group g is columns g, g + groups, ..., which vectorises."""
    groups = maxima.shape[1]
    for query in range(len(scores)):
        best = maxima[query]
        for start in range(0, len(bias), groups):
            part, offset = scores[query, start : start + groups], bias[start : start + groups]
            for group in range(len(part)):
                score = part[group] + offset[group]
                best[group] = score if score > best[group] else best[group]


@kernel
def _collect(
    scores: Floats, bias: Floats, maxima: Floats, thresholds: Floats, first: int, heaps: Ints
) -> None:
    """Pushes the scores that reach their query's threshold on to its heap."""
    groups = maxima.shape[1]
    reaching, passing = np.empty(groups, np.uint32), np.empty(len(bias) + 1, np.uint32)
    passed = np.empty(len(bias) + 1, np.float32)
    for query in range(len(scores)):
        # Both scans write every entry and advance past the ones that stay, so neither branches.
        threshold, reached, count = thresholds[query], 0, 0
        for group in range(groups):
            reaching[reached] = group
            reached += maxima[query, group] >= threshold
        for start in range(0, len(bias), groups):
            for group in reaching[:reached]:
                column = np.uint32(start + group)
                if column < len(bias):
                    score = scores[query, column] + bias[column]
                    passing[count], passed[count] = column, score
                    count += score >= threshold
        for at in range(count):
            _push(heaps, query, sort_key(passed[at], first + passing[at]))


@kernel
def _collect_all(scores: Floats, bias: Floats, first: int, heaps: Ints) -> None:
    """Pushes every score that is not below the worst of its query's heap."""
    for query in range(len(scores)):
        threshold = np.float32(LOWEST_SCORE)
        for column in range(len(bias)):
            score = scores[query, column] + bias[column]
            if score >= threshold:
                _push(heaps, query, sort_key(score, first + column))
                worst = np.int32(ordered_bits(heaps[query, 0] >> 32)).view(np.float32)
                threshold = max(threshold, worst)


@inlined
def _push(heaps: Ints, query: int, key: Any) -> None:
    """Puts a key in the place of the heap's worst, if it is better."""
    k, place = heaps.shape[1], 0
    if key <= heaps[query, 0]:
        return
    while 2 * place + 1 < k:
        left = 2 * place + 1
        child = left + (heaps[query, min(left + 1, k - 1)] < heaps[query, left])
        if heaps[query, child] >= key:
            break
        heaps[query, place] = heaps[query, child]
        place = child
    heaps[query, place] = key


@kernel
def _bar(scores: Floats, first: int, offsets: Ints, items: Ints) -> None:
    for query in range(len(scores)):
        for item in items[offsets[query] : offsets[query + 1]]:
            if first <= item < first + scores.shape[1]:
                scores[query, item - first] = -np.inf


def _scores(keys: Ints) -> Floats:
    return np.asarray(ordered_bits((keys >> 32).astype(np.int32))).view(np.float32)
