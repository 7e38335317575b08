"""Sorts a list by score, and equal scores by the lower row."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints
from matchstage.index.base import NO_ITEM
from matchstage.index.kernels.simd import WIDTH, add_above, load, splat, sum_counts

RANKED_BY_COUNTING = 2_048
"""Up to this many items, comparing all pairs with SIMD is faster than a sort, which branches."""
LAST_ROW = 2**32 - 1


@register_jitable
def write_best(found: Ints, exact: Floats, rows: Ints, scores: Floats) -> Ints:
    """Writes the best of the distinct items `found` as a list, and returns each one's rank."""
    count = len(found)
    ranks = np.empty(count, np.int64)
    if count <= RANKED_BY_COUNTING:
        _count_better(found, exact, ranks)
    else:
        _sort_ranks(found, exact, ranks)
    for at in range(count):
        if ranks[at] < len(rows):
            rows[ranks[at]], scores[ranks[at]] = found[at], exact[at]
    for at in range(count, len(rows)):
        rows[at], scores[at] = NO_ITEM, -np.inf
    return ranks


@register_jitable
def _sort_ranks(found: Ints, exact: Floats, ranks: Ints) -> None:
    """Ranks by a radix sort, since np.argsort takes Numba over a second to compile."""
    count = len(ranks)
    keys, order, spare = np.empty(count, np.int64), np.empty(count, np.int64), ranks.copy()
    for at in range(count):
        # As unsigned numbers, these put the best first.
        keys[at], order[at] = ~sort_key(exact[at], found[at]) ^ -(2**63), at
    for shift in range(0, 64, 8):
        starts = np.zeros(257, np.int64)
        for at in range(count):
            starts[(keys[at] >> shift & 255) + 1] += 1
        for digit in range(256):
            starts[digit + 1] += starts[digit]
        for at in range(count):
            digit = keys[order[at]] >> shift & 255
            spare[starts[digit]], starts[digit] = order[at], starts[digit] + 1
        order, spare = spare, order  # type: ignore[assignment]
    for rank in range(count):
        ranks[order[rank]] = rank


@register_jitable
def _count_better(found: Ints, exact: Floats, ranks: Ints) -> None:
    """Ranks each item by counting the items that are better."""
    count, pairs = len(ranks), 0
    padded, tied = np.full(count + WIDTH, -np.inf, np.float32), np.full(count, -1, np.int32)
    for at in range(count):
        padded[at] = exact[at]
    for first in range(0, count, 4):
        a = b = c = d = splat(0.0)
        for at in range(0, count, WIDTH):
            others = load(padded, at)
            a, b = add_above(a, others, padded[first]), add_above(b, others, padded[first + 1])
            c, d = add_above(c, others, padded[first + 2]), add_above(d, others, padded[first + 3])
        for at, better in enumerate((sum_counts(a), sum_counts(b), sum_counts(c), sum_counts(d))):
            if first + at < count:
                ranks[first + at], pairs = better, pairs + better
    if pairs == count * (count - 1) // 2:
        return
    # Equal scores got one rank. Each run of them is put in the order of its rows.
    firsts, sizes = ranks.copy(), np.zeros(count, np.int64)
    for at in range(count):
        tied[firsts[at] + sizes[firsts[at]]] = found[at]
        sizes[firsts[at]] += 1
    for at in range(count):
        run, lower = tied[firsts[at] : firsts[at] + sizes[firsts[at]]], 0
        for other in range(len(run)):
            lower += run[other] < found[at]
        ranks[at] += lower


@register_jitable
def sort_key(score: Any, row: Any) -> Any:
    """Packs the score above the reversed row, so that one comparison also breaks ties."""
    # Adding zero makes -0.0 the same key as 0.0.
    bits = np.float32(score + np.float32(0)).view(np.int32)
    return ordered_bits(np.int64(bits)) << 32 | LAST_ROW - row


@register_jitable
def ordered_bits(bits: Any) -> Any:
    """Maps a float32's bits to an integer that sorts as the float does, and back again."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
