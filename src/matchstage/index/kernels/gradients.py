"""Computes yᵀAy + q·y and its gradient for four points y at a time, with SIMD."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import FLOAT32, Floats, plain
from matchstage.index.base import Queries
from matchstage.index.kernels.simd import (
    WIDTH,
    fma,
    load,
    load_first,
    load_splat,
    splat,
    store,
    total,
)
from matchstage.kernels import inlined

TILE_WIDTH = 2 * WIDTH
NO_MATRICES = np.empty((0, 0, 0), np.float32)


class Scorer(NamedTuple):
    """Holds one query. Its rows are padded with zeros to a multiple of TILE_WIDTH."""

    n: int
    linear: Floats
    matrix: Floats
    """A, made symmetric. It has no rows for a vector query."""
    gradients: Floats
    """The gradients at the last four points."""


def kernel_queries(queries: Queries) -> tuple[Floats, Floats]:
    """Returns q and A in the types that kernels take."""
    matrices = NO_MATRICES if queries.matrices is None else plain(queries.matrices, FLOAT32)
    return plain(queries.linear, FLOAT32), matrices


@register_jitable
def aligned_zeros(rows: int, columns: int) -> Floats:
    """Returns zeros that start on a cache line, since a load across two lines costs double."""
    space = np.zeros(rows * columns + 16, np.float32)
    return space[-np.int64(space.ctypes.data) % 64 // 4 :][: rows * columns].reshape(rows, columns)


@register_jitable
def new_scorer(n: int, matrices: Floats) -> Scorer:
    space = aligned_zeros(5 + matrices.shape[1], (n + TILE_WIDTH - 1) // TILE_WIDTH * TILE_WIDTH)
    return Scorer(n, space[0], space[5:], space[1:5])


@inlined
def set_query(scorer: Scorer, linear: Floats, matrices: Floats, query: int) -> None:
    for i in range(scorer.n):
        scorer.linear[i] = linear[query, i]
    for i in range(len(scorer.matrix)):
        for j in range(i + 1):
            mean = (matrices[query, i, j] + matrices[query, j, i]) * np.float32(0.5)
            scorer.matrix[i, j] = scorer.matrix[j, i] = mean


@inlined
def four_products(source: Floats, starts: Any, table: Floats, at: int) -> Any:
    """Multiplies the four vectors at `starts` in `source` by TILE_WIDTH columns of the table.

    Eight independent sums keep both multiply-add units busy.
    """
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
    for j in range(len(table)):
        column = j * table.shape[1] + at
        left, right = load(table, column), load(table, column + WIDTH)
        a, b = load_splat(source, starts[0] + j), load_splat(source, starts[1] + j)
        c, d = load_splat(source, starts[2] + j), load_splat(source, starts[3] + j)
        a0, a1, b0, b1 = fma(a, left, a0), fma(a, right, a1), fma(b, left, b0), fma(b, right, b1)
        c0, c1, d0, d1 = fma(c, left, c0), fma(c, right, c1), fma(d, left, d0), fma(d, right, d1)
    return (a0, a1), (b0, b1), (c0, c1), (d0, d1)


@inlined
def score_four(scorer: Scorer, source: Floats, numbers: Any, stride: int) -> Any:
    """Returns the scores and squared gradient norms of the four points at numbers[i]·stride."""
    starts = numbers[0] * stride, numbers[1] * stride, numbers[2] * stride, numbers[3] * stride
    a = b = c = d = splat(0.0), splat(0.0)
    for at in range(0, scorer.n, TILE_WIDTH):
        products = four_products(source, starts, scorer.matrix, at)
        a = _add_tile(scorer, source, starts[0], products[0], 0, at, a)
        b = _add_tile(scorer, source, starts[1], products[1], 1, at, b)
        c = _add_tile(scorer, source, starts[2], products[2], 2, at, c)
        d = _add_tile(scorer, source, starts[3], products[3], 3, at, d)
    values = total(a[0]), total(b[0]), total(c[0]), total(d[0])
    return values, (total(a[1]), total(b[1]), total(c[1]), total(d[1]))


@inlined
def _add_tile(
    scorer: Scorer, source: Floats, start: int, product: Any, point: int, at: int, sums: Any
) -> Any:
    value, squares = sums
    for half in range(2):
        j = at + half * WIDTH
        linear, y = load(scorer.linear, j), load_first(source, start + j, scorer.n - j)
        gradient = fma(product[half], 2.0, linear)
        value, squares = (
            fma(fma(product[half], 1.0, linear), y, value),
            fma(gradient, gradient, squares),
        )
        store(scorer.gradients, point * len(scorer.linear) + j, gradient)
    return value, squares


@inlined
def next_four(numbers: Any, at: int, count: int) -> Any:
    """Returns four of the numbers from `at` on, and repeats the last if fewer are left."""
    last = count - 1
    a, b, c, d = at, min(at + 1, last), min(at + 2, last), min(at + 3, last)
    return numbers[a], numbers[b], numbers[c], numbers[d]
