"""yᵀAy + q·y + b for a tile of items, at the speed of the CPU's multiply-add units.

A tile has an item in each column: its n coordinates, then its bias. A is folded onto its lower
triangle F, which halves the work: the score is b + Σᵢ yᵢ·(qᵢ + Σ_{j≤i} Fᵢⱼ·yⱼ).
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, plain
from matchstage.index.base import Queries
from matchstage.index.lanes import WIDEST, WIDTH, fma, load, repeat, store
from matchstage.kernels import inlined

COLUMNS = 128
"""Few enough for the first-level cache."""
PITCH = COLUMNS + WIDEST
NO_MATRICES = np.empty((0, 0, 0), np.float32)


class Scorer(NamedTuple):
    """One query, with rows of zeros up to a multiple of four, and room to work."""

    n: int
    linear: Floats
    folded: Floats
    """Empty for a vector query."""
    tile: Floats
    scores: Floats


def kernel_queries(queries: Queries) -> tuple[Floats, Floats]:
    matrices = NO_MATRICES if queries.matrices is None else plain(queries.matrices, np.float32)
    return plain(queries.linear, np.float32), matrices


@register_jitable
def new_tile(rows: int) -> Floats:
    """Flat, and aligned to a cache line, since a load across two lines costs two."""
    space = np.zeros(rows * PITCH + 16, np.float32)
    return space[-np.int64(space.ctypes.data) % 64 // 4 :]


@register_jitable
def new_scorer(n: int, matrices: Floats) -> Scorer:
    rows = (n + 3) // 4 * 4
    side = rows if len(matrices) else 0
    linear, folded = np.zeros(rows, np.float32), np.zeros((side, side), np.float32)
    return Scorer(n, linear, folded, new_tile(rows + 1), np.zeros(PITCH, np.float32))


@inlined
def set_query(scorer: Scorer, linear: Floats, matrices: Floats, query: int) -> None:
    for i in range(scorer.n):
        scorer.linear[i] = linear[query, i]
        if len(matrices):
            for j in range(i):
                scorer.folded[i, j] = matrices[query, i, j] + matrices[query, j, i]
            scorer.folded[i, i] = matrices[query, i, i]


@inlined
def four_rows(weights: Floats, offsets: Floats, row: int, reach: int, tile: Floats, at: int) -> Any:
    """offsets[r] + weights[r, :reach] @ tile[:reach] for four rows r and 2·WIDTH columns.

    Eight independent sums keep both multiply-add units busy.
    """
    pitch = weights.shape[1]
    a0 = a1 = repeat(offsets, row)
    b0 = b1 = repeat(offsets, row + 1)
    c0 = c1 = repeat(offsets, row + 2)
    d0 = d1 = repeat(offsets, row + 3)
    for j in range(reach):
        left, right = load(tile, j * PITCH + at), load(tile, j * PITCH + at + WIDTH)
        a, b = repeat(weights, row * pitch + j), repeat(weights, (row + 1) * pitch + j)
        c, d = repeat(weights, (row + 2) * pitch + j), repeat(weights, (row + 3) * pitch + j)
        a0, a1, b0, b1 = fma(a, left, a0), fma(a, right, a1), fma(b, left, b0), fma(b, right, b1)
        c0, c1, d0, d1 = fma(c, left, c0), fma(c, right, c1), fma(d, left, d0), fma(d, right, d1)
    return (a0, a1), (b0, b1), (c0, c1), (d0, d1)


@inlined
def score_tile(scorer: Scorer, count: int) -> None:
    n, linear, folded, tile, scores = scorer
    for at in range(0, count, 2 * WIDTH):
        left, right = load(tile, n * PITCH + at), load(tile, n * PITCH + at + WIDTH)
        for row in range(0, n, 4):
            sums = four_rows(folded, linear, row, min(row + 4, len(folded)), tile, at)
            for r in range(4):
                left = fma(sums[r][0], load(tile, (row + r) * PITCH + at), left)
                right = fma(sums[r][1], load(tile, (row + r) * PITCH + at + WIDTH), right)
        store(scores, at, left)
        store(scores, at + WIDTH, right)
