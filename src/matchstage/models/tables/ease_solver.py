"""Solves EASE: P = (XᵀX + Λ)⁻¹ and B = -P / diag(P) by column, with a zero diagonal.

The sparse solver follows the Markov random field form (Steck, 2019): an item's weights come from
the same solve over its neighbourhood alone, and a block of close items shares one.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from matchstage import machine
from matchstage.arrays import Floats
from matchstage.errors import InputError
from matchstage.index.table import TableIndex
from matchstage.models.budget import Deadline
from matchstage.models.tables import blocks
from matchstage.models.tables.gram import ROWS_AT_ONCE, Block, Matrix, Weights

EXACT_ITEMS = 10_000
"""The exact table then takes 400 MB and a few seconds. Its time grows with the cube."""
SLOW_FLOPS = 3e10
"""Operations a second on a slow machine, to judge whether a solve fits a time budget."""
NEIGHBOURS = 50
BLOCK_SIZE, BLOCK_NEIGHBOURS = 256, 768
"""A block of items is solved together with this many of the nearest items outside it."""


def table(
    matrix: Matrix, penalties: Floats, trend_factors: Floats, solver: str, top: int,
    deadline: Deadline,
) -> TableIndex:  # fmt: skip
    """Returns B, with each item's column multiplied by its trend factor.

    `matrix` is X, and `penalties` is the diagonal of Λ. `solver` and `top` are the settings of
    EASE. Raises InputError if memory or time is too short.
    """
    items = len(trend_factors)
    dense_bytes, seconds = 4.4 * items**2, items**3 / SLOW_FLOPS
    fits = 2 * dense_bytes < machine.available_memory() and seconds < deadline.left
    if solver == "exact" or (solver == "auto" and items <= EXACT_ITEMS and fits):
        machine.require_memory(
            dense_bytes,
            f"Exact EASE on {items:,} items",
            "Leave solver unset, or set it to sparse.",
        )
        deadline.require(seconds, "Exact EASE")
        return _exact(matrix.gram(deadline), penalties, trend_factors)
    top = min(top, BLOCK_SIZE + BLOCK_NEIGHBOURS, items)
    machine.require_memory(
        items * (16 * top + 24 * NEIGHBOURS) + matrix.bytes_needed,
        f"Sparse EASE on {items:,} items",
        "Keep fewer entries, as with --set top=50.",
    )
    near = matrix.nearest(NEIGHBOURS, deadline)
    parts = blocks.partition(near, matrix.counts, BLOCK_SIZE, BLOCK_NEIGHBOURS)
    del near
    return _sparse(matrix, penalties, trend_factors, parts, top, deadline)


def _factor(gram: Floats, penalties: Floats) -> Floats:
    """Overwrites XᵀX with the Cholesky factor of XᵀX + Λ, and returns that in Fortran order."""
    gram.flat[:: len(gram) + 1] += penalties
    factor, failed = lapack.spotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    if failed:
        raise InputError("EASE has no solution in float32 at so small a ridge. Raise it.")
    return factor  # type: ignore[no-any-return]


def _exact(gram: Floats, penalties: Floats, trend_factors: Floats) -> TableIndex:
    """Solves for all items at once, and returns a dense table."""
    with machine.blas_threads():
        inverse = lapack.spotri(_factor(gram, penalties), lower=True, overwrite_c=True)[0].T
    for first in range(0, len(inverse), ROWS_AT_ONCE):
        # LAPACK filled the upper triangle alone.
        part, last = slice(first, first + ROWS_AT_ONCE), first + ROWS_AT_ONCE
        inverse[part, part] = np.triu(inverse[part, part]) + np.triu(inverse[part, part], 1).T
        inverse[last:, part] = inverse[part, last:].T
    inverse *= -trend_factors / inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return TableIndex.dense(inverse)


def _solve_block(
    penalties: Floats,
    trend_factors: Floats,
    top: int,
    deadline: Deadline,
    block: Block,
    gram: Floats,
) -> Weights:
    """Solves a block with its neighbours, and returns each of its items' `top` largest weights."""
    deadline.require(0, "Sparse EASE")
    own, both = block[0], np.concatenate(block)
    unit = np.eye(len(both), len(own), dtype=np.float32, order="F")
    columns = lapack.spotrs(_factor(gram, penalties[both]), unit, lower=True, overwrite_b=True)[0].T
    columns *= -(trend_factors[own] / columns.diagonal())[:, None]
    np.fill_diagonal(columns, 0)
    kept = min(top, len(both))
    best = np.argpartition(np.abs(columns), -kept)[:, -kept:]
    return Weights(own, both[best], np.take_along_axis(columns, best, 1))


def _sparse(
    matrix: Matrix, penalties: Floats, trend_factors: Floats, parts: list[Block], top: int,
    deadline: Deadline,
) -> TableIndex:  # fmt: skip
    """Solves every block, and returns a sparse table."""
    items = len(trend_factors)
    triggers, values = np.zeros((items, top), np.int32), np.zeros((items, top), np.float32)

    def keep(found: Weights) -> None:
        places = found.items, slice(found.values.shape[1])
        triggers[places], values[places] = found.triggers, found.values

    matrix.solve_blocks(parts, partial(_solve_block, penalties, trend_factors, top, deadline), keep)
    # SciPy widens the triggers to the offsets' type, which would be most of the memory.
    offsets = np.arange(items + 1, dtype=np.int32 if triggers.size < 2**31 else np.int64) * top
    by_item = values.ravel(), triggers.ravel(), offsets
    found = sparse.csc_array(by_item, (items, items))
    found.eliminate_zeros()
    found = found.tocsr()
    return TableIndex(
        items, found.indptr.astype(np.int64), found.indices.astype(np.int32, copy=False), found.data
    )
