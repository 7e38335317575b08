"""Finds the distinct values of a column, several times as fast as Polars' categories."""

from itertools import count

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.kernels import kernel


def factorize(cells: pl.Series) -> tuple[pl.Series, Ints]:
    """Returns the distinct values in order of appearance, null included, and each row's code."""
    for seed in count():
        firsts, codes = _number(cells.hash(seed).to_numpy(writable=True))
        distinct = cells.gather(firsts)
        # Two values may share a hash, though hardly ever.
        if distinct.gather(codes).eq_missing(cells).all():
            break
    return distinct, codes


@kernel
def _number(hashes: Ints) -> tuple[Ints, Ints]:
    """Returns the first row of each distinct hash, and each row's code, by a growing hash table."""
    firsts, codes = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.uint32)
    # A slot holds a hash, and its code plus one.
    slots, distinct, row = np.zeros((256, 2), np.uint64), 0, 0
    while row < len(hashes):
        earlier, slots = slots, np.zeros((4 * len(slots), 2), np.uint64)
        mask = np.uint64(len(slots) - 1)
        for old in range(len(earlier)):
            if earlier[old, 1]:
                at = earlier[old, 0] & mask
                while slots[at, 1]:
                    at = at + np.uint64(1) & mask
                slots[at, 0], slots[at, 1] = earlier[old, 0], earlier[old, 1]
        while row < len(hashes) and 2 * distinct < len(slots):
            at = hashes[row] & mask
            while slots[at, 0] != hashes[row] and slots[at, 1]:
                at = at + np.uint64(1) & mask
            if not slots[at, 1]:
                firsts[distinct], distinct = row, distinct + 1
                slots[at, 0], slots[at, 1] = hashes[row], distinct
            codes[row], row = slots[at, 1] - np.uint64(1), row + 1
    return firsts[:distinct], codes
