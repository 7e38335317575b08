"""95% bootstrap intervals, resampling users."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.base import NO_ITEM

RESAMPLES = 1024
COVERAGE_RESAMPLES = 256
TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


def means(values: Floats, users: Ints) -> list[Estimate]:
    """Estimates each column's mean in (cases, metrics). `users` has each case's, ascending."""
    firsts = np.flatnonzero(np.diff(users, prepend=-1))
    totals = np.add.reduceat(np.column_stack([values, np.ones(len(values))]), firsts)
    sums = np.array([counts @ totals for counts in _resamples(len(totals), RESAMPLES)])
    low, high = np.quantile(sums[:, :-1] / sums[:, -1:], TAILS, axis=0)
    mean = values.mean(0)
    bounds = np.column_stack([mean, np.minimum(low, mean), np.maximum(high, mean)])
    return [Estimate(*row) for row in bounds.tolist()]


def named_means(values: dict[str, Floats], users: Ints) -> dict[str, Estimate]:
    return dict(zip(values, means(np.column_stack(list(values.values())), users), strict=True))


def beyond_chance(gaps: Floats, users: Ints) -> bool:
    """Whether paired differences have a sum that 95% of random sign flips stay below.

    Unlike the bootstrap, this test holds for a handful of users too.
    """
    totals, rng = np.bincount(users, gaps), np.random.default_rng(0)
    totals = totals[totals != 0]
    flipped = np.abs(rng.choice([-1.0, 1.0], (RESAMPLES, len(totals))) @ totals)
    return bool(np.mean(flipped >= abs(totals.sum()) - 1e-9) < 2 * TAILS[0])


def coverage(lists: Ints, users: Ints, items: int) -> Estimate:
    """Estimates the share of the catalogue that is in any list of (cases, k).

    A resample repeats some users and so always covers less. Its spread is kept, and centred on
    the coverage that was seen.
    """
    distinct, user = np.unique(users, return_inverse=True)
    drawn = np.array([counts > 0 for counts in _resamples(len(distinct), COVERAGE_RESAMPLES)])
    # One bit a resample: an item is covered in those that drew any user who lists it.
    bits = np.ascontiguousarray(np.packbits(drawn.T, axis=1)).view(np.uint64)
    case, place = np.nonzero(lists != NO_ITEM)
    pairs = np.sort(lists[case, place].astype(np.int64) << 32 | user[case])
    if not len(pairs):
        return Estimate(0.0, 0.0, 0.0)
    firsts = np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
    listers = pairs & 0xFFFFFFFF
    covered = np.column_stack([np.bitwise_or.reduceat(word[listers], firsts) for word in bits.T])
    shares = np.unpackbits(covered.view(np.uint8), axis=1).sum(0) / items
    seen = len(firsts) / items
    low, high = np.clip(np.quantile(shares, TAILS) - np.median(shares) + seen, 0, 1).tolist()
    return Estimate(seen, min(low, seen), max(high, seen))


def _resamples(users: int, count: int) -> Iterator[Floats]:
    """Yields how often each user is drawn. The same lists always get the same interval."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield np.bincount(rng.integers(users, size=users), minlength=users).astype(np.float64)
