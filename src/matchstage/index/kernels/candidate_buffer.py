"""Unordered buffers of scored candidates, which are cut to their best by bisection on the score.

Counting the scores above a guess takes a few cycles a register and never branches, so several such
passes cost less than keeping a heap.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints
from matchstage.index.kernels.simd import (
    WIDTH,
    above,
    count_bits,
    first_mask,
    fma,
    largest,
    load,
    splat,
    store,
    store_masked,
    where_above,
)
from matchstage.kernels import inlined

NO_THRESHOLD = np.float32(-np.inf)


class CandidateBuffer(NamedTuple):
    """Holds candidates and their scores. The caller keeps count of how many there are."""

    scores: Floats
    entries: Ints


@register_jitable
def new_buffer(size: int) -> CandidateBuffer:
    return CandidateBuffer(np.empty(size + WIDTH, np.float32), np.empty(size + WIDTH, np.int32))


@inlined
def add(buffer: CandidateBuffer, count: int, scores: Any, entries: Any, mask: int) -> int:
    """Appends the lanes that `mask` selects, and returns the new count."""
    store_masked(buffer.scores, count, scores, mask)
    store_masked(buffer.entries, count, entries, mask)
    return count + int(count_bits(mask))


@inlined
def split(
    buffer: CandidateBuffer, count: int, threshold: Any, cut: Any, best: CandidateBuffer
) -> tuple[int, int]:
    """Drops the scores up to `threshold`, and moves those above `cut` to `best`.

    Returns the new counts of `buffer` and `best`.
    """
    kept = moved = 0
    for at in range(0, count, WIDTH):
        scores, entries = load(buffer.scores, at), load(buffer.entries, at)
        staying, leaving = above(scores, threshold) & first_mask(count - at), above(scores, cut)
        moved = add(best, moved, scores, entries, staying & leaving)
        kept = add(buffer, kept, scores, entries, staying & ~leaving)
    return kept, moved


@inlined
def keep_above(buffer: CandidateBuffer, count: int, threshold: Any) -> int:
    """Drops the scores up to `threshold`, and returns the new count."""
    kept = 0
    for at in range(0, count, WIDTH):
        scores, entries = load(buffer.scores, at), load(buffer.entries, at)
        kept = add(buffer, kept, scores, entries, above(scores, threshold) & first_mask(count - at))
    return kept


@inlined
def find_threshold(buffer: CandidateBuffer, count: int, least: int, most: int) -> tuple[Any, Any]:
    """Finds (low, high) such that at least `least` scores are above low, and fewer above high.

    No more than `most` are above low, unless they tie at high. `count` must be `least` or more.
    """
    store(buffer.scores, count, np.float32(np.nan))
    top = negated = splat(NO_THRESHOLD)
    for at in range(0, count, WIDTH):
        scores = load(buffer.scores, at)
        negative = fma(scores, -1.0, 0.0)
        top = where_above(scores, top, scores, top)
        negated = where_above(negative, negated, negative, negated)
    low, high, passing = np.nextafter(-largest(negated), NO_THRESHOLD), largest(top), count
    while passing > most:
        guess, found = low * np.float32(0.5) + high * np.float32(0.5), 0
        if not low < guess < high:
            break
        for at in range(0, count, WIDTH):
            found += count_bits(above(load(buffer.scores, at), guess))
        if found >= least:
            low, passing = guess, found
        else:
            high = guess
    return low, high


@inlined
def trim(buffer: CandidateBuffer, count: int, least: int) -> tuple[int, Any]:
    """Keeps about the `least` best, and the earliest among equal scores.

    Returns the new count, and the score that a later candidate must beat.
    """
    most = least + least // 16
    low, high = find_threshold(buffer, count, least, most)
    count = keep_above(buffer, count, low)
    if count <= most:
        return count, low
    ties, kept = least, 0
    for at in range(count):
        ties -= buffer.scores[at] > high
    for at in range(count):
        score = buffer.scores[at]
        buffer.scores[kept], buffer.entries[kept] = score, buffer.entries[at]
        kept += score > high or ties > 0
        ties -= score <= high
    return kept, high
