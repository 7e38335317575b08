"""Unordered lists of scored entries, cut by bisection on the score.

Counting the scores above a guess takes a few cycles for a register of them and never branches, so
several such passes cost less than keeping a heap.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints
from matchstage.index.kernels.simd import (
    WIDTH,
    above,
    count_bits,
    first_lanes,
    fma,
    largest,
    load,
    splat,
    store,
    store_chosen,
    where_above,
)
from matchstage.kernels import inlined

BOTTOM = np.float32(-np.inf)


class Pool(NamedTuple):
    """Its caller keeps the count."""

    scores: Floats
    entries: Ints


@register_jitable
def new_pool(size: int) -> Pool:
    return Pool(np.empty(size + WIDTH, np.float32), np.empty(size + WIDTH, np.int32))


@inlined
def add(pool: Pool, count: int, scores: Any, entries: Any, chosen: int) -> int:
    store_chosen(pool.scores, count, scores, chosen)
    store_chosen(pool.entries, count, entries, chosen)
    return count + int(count_bits(chosen))


@inlined
def split(pool: Pool, count: int, floor: Any, cut: Any, best: Pool) -> tuple[int, int]:
    """Move the scores above `cut` to `best`, and drop those not above `floor`. Both new counts."""
    kept = moved = 0
    for at in range(0, count, WIDTH):
        scores, entries = load(pool.scores, at), load(pool.entries, at)
        staying, leaving = above(scores, floor) & first_lanes(count - at), above(scores, cut)
        moved = add(best, moved, scores, entries, staying & leaving)
        kept = add(pool, kept, scores, entries, staying & ~leaving)
    return kept, moved


@inlined
def keep_above(pool: Pool, count: int, floor: Any) -> int:
    kept = 0
    for at in range(0, count, WIDTH):
        scores, entries = load(pool.scores, at), load(pool.entries, at)
        kept = add(pool, kept, scores, entries, above(scores, floor) & first_lanes(count - at))
    return kept


@inlined
def cut_for(pool: Pool, count: int, least: int, most: int) -> tuple[Any, Any]:
    """(low, high): at least `least` scores are above low, and fewer are above high.

    No more than `most` are above low, unless they tie at high. The pool holds at least `least`.
    """
    store(pool.scores, count, np.float32(np.nan))
    top = negated = splat(BOTTOM)
    for at in range(0, count, WIDTH):
        scores = load(pool.scores, at)
        negative = fma(scores, -1.0, 0.0)
        top = where_above(scores, top, scores, top)
        negated = where_above(negative, negated, negative, negated)
    low, high, passing = np.nextafter(-largest(negated), BOTTOM), largest(top), count
    while passing > most:
        guess, found = low * np.float32(0.5) + high * np.float32(0.5), 0
        if not low < guess < high:
            break
        for at in range(0, count, WIDTH):
            found += count_bits(above(load(pool.scores, at), guess))
        if found >= least:
            low, passing = guess, found
        else:
            high = guess
    return low, high


@inlined
def trim(pool: Pool, count: int, least: int) -> tuple[int, Any]:
    """Keep the best few, the earliest among equals. The new count, and the score to beat."""
    most = least + least // 16
    low, high = cut_for(pool, count, least, most)
    count = keep_above(pool, count, low)
    if count <= most:
        return count, low
    ties, kept = least, 0
    for at in range(count):
        ties -= pool.scores[at] > high
    for at in range(count):
        score = pool.scores[at]
        pool.scores[kept], pool.entries[kept] = score, pool.entries[at]
        kept += score > high or ties > 0
        ties -= score <= high
    return kept, high
