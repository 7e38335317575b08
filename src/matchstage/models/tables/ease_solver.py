"""Solves EASE: P = (XᵀX + Λ)⁻¹ and B = -P / diag(P) by column, with a zero diagonal.

The sparse solver follows the Markov random field form (Steck, 2019): an item's weights come from
the same solve over its neighbourhood alone, and a block of close items shares one.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from matchstage import machine
from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.index.table import TableIndex, Triggers
from matchstage.models.budget import Deadline
from matchstage.models.tables import blocks, neighbours

EXACT_ITEMS = 10_000
"""The exact table then takes 400 MB and a few seconds. Its time grows with the cube."""
SLOW_FLOPS = 3e10
"""Operations a second on a slow machine, to judge whether a solve fits a time budget."""
NEIGHBOURS = 50
BLOCK_SIZE, BLOCK_NEIGHBOURS = 256, 768
"""A block of items is solved together with this many of the nearest items outside it."""
POWER = 0.25
"""This favours popular neighbours more than cosine does, since more histories hold them."""
ROWS_AT_ONCE = 256


def table(
    sets: Histories, weights: Floats, counts: Floats, penalties: Floats, trend_factors: Floats,
    solver: str, top: int, deadline: Deadline,
) -> TableIndex:  # fmt: skip
    """Returns B, with each item's column multiplied by its trend factor.

    X has the `weights` of `sets`, `counts` is the diagonal of XᵀX, and `penalties` is that of Λ.
    `solver` and `top` are the settings of EASE. Raises InputError if memory or time is too short.
    """
    items = len(trend_factors)
    matrix = sparse.csr_array((weights, sets.items, sets.offsets), (len(sets), items)).tocsc()
    dense_bytes, seconds = 4.4 * items**2, items**3 / SLOW_FLOPS
    fits = 2 * dense_bytes < machine.available_memory() and seconds < deadline.left
    if solver == "exact" or (solver == "auto" and items <= EXACT_ITEMS and fits):
        machine.require_memory(
            dense_bytes,
            f"Exact EASE on {items:,} items",
            "Leave solver unset, or set it to sparse.",
        )
        deadline.require(seconds, "Exact EASE")
        return _exact(matrix, penalties, trend_factors)
    top = min(top, BLOCK_SIZE + BLOCK_NEIGHBOURS, items)
    machine.require_memory(
        items * (16 * top + 24 * NEIGHBOURS) + 32 * len(weights),
        f"Sparse EASE on {items:,} items",
        "Keep fewer entries, as with --set top=50.",
    )
    counting = neighbours.Counting(sets, weights, items, POWER, 0)
    near = neighbours.table(counting, np.ones(items), NEIGHBOURS, deadline)
    parts = blocks.partition(near, counts, BLOCK_SIZE, BLOCK_NEIGHBOURS)
    del counting, near
    return _sparse(matrix, penalties, trend_factors, parts, top, deadline)


def _factor(matrix: sparse.csc_array, penalties: Floats) -> Floats:
    """Returns the Cholesky factor of XᵀX + Λ in Fortran order. It allocates one such array."""
    items, users = matrix.shape[1], matrix.tocsr()
    rows = TableIndex(items, users.indptr, users.indices, users.data)
    columns = Triggers(matrix.indptr, matrix.indices, matrix.data)
    gram = np.zeros((items, items), np.float32)

    def count(first: int) -> None:
        last = first + ROWS_AT_ONCE
        rows.add_scores(columns.between(first, last), gram[first:last])

    machine.in_parallel(count, range(0, items, ROWS_AT_ONCE))
    gram.flat[:: items + 1] += penalties
    factor, failed = lapack.spotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    if failed:
        raise InputError("EASE has no solution in float32 at so small a ridge. Raise it.")
    return factor  # type: ignore[no-any-return]


def _exact(matrix: sparse.csc_array, penalties: Floats, trend_factors: Floats) -> TableIndex:
    """Solves for all items at once, and returns a dense table."""
    with machine.blas_threads():
        inverse = lapack.spotri(_factor(matrix, penalties), lower=True, overwrite_c=True)[0].T
    for first in range(0, len(inverse), ROWS_AT_ONCE):
        # LAPACK filled the upper triangle alone.
        part, last = slice(first, first + ROWS_AT_ONCE), first + ROWS_AT_ONCE
        inverse[part, part] = np.triu(inverse[part, part]) + np.triu(inverse[part, part], 1).T
        inverse[last:, part] = inverse[part, last:].T
    inverse *= -trend_factors / inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return TableIndex.dense(inverse)


def _sparse(
    matrix: sparse.csc_array,
    penalties: Floats,
    trend_factors: Floats,
    parts: list[tuple[Ints, Ints]],
    top: int,
    deadline: Deadline,
) -> TableIndex:
    """Solves each block with its neighbours, and keeps each item's `top` largest weights."""
    items = len(trend_factors)
    triggers, values = np.zeros((items, top), np.int32), np.zeros((items, top), np.float32)

    def solve(part: tuple[Ints, Ints]) -> None:
        deadline.require(0, "Sparse EASE")
        own, both = part[0], np.concatenate(part)
        factor = _factor(matrix[:, both], penalties[both])
        unit = np.eye(len(both), len(own), dtype=np.float32, order="F")
        columns = lapack.spotrs(factor, unit, lower=True, overwrite_b=True)[0].T
        columns *= -(trend_factors[own] / columns.diagonal())[:, None]
        np.fill_diagonal(columns, 0)
        kept = min(top, len(both))
        best = np.argpartition(np.abs(columns), -kept)[:, -kept:]
        triggers[own, :kept], values[own, :kept] = (
            both[best],
            np.take_along_axis(columns, best, 1),
        )

    machine.in_parallel(solve, parts)
    # SciPy widens the triggers to the offsets' type, which would be most of the memory.
    offsets = np.arange(items + 1, dtype=np.int32 if triggers.size < 2**31 else np.int64) * top
    by_item = values.ravel(), triggers.ravel(), offsets
    found = sparse.csc_array(by_item, (items, items))
    found.eliminate_zeros()
    found = found.tocsr()
    return TableIndex(
        items, found.indptr.astype(np.int64), found.indices.astype(np.int32, copy=False), found.data
    )
