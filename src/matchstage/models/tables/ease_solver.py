"""EASE's table: P = (XᵀX + Λ)⁻¹ and B = -P / diag(P) by column, with a zero diagonal.

The sparse solver follows the Markov random field form (Steck, 2019): an item's weights come from
the same solve over its neighbourhood alone, and a block of close items shares one.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from matchstage import machine
from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.index.table import TableIndex, Triggers
from matchstage.models.base import Job
from matchstage.models.tables import blocks, neighbours

if TYPE_CHECKING:
    from matchstage.models.ease import EASE

RIDGE_BY_COUNT = 2.0
EXACT_ITEMS = 10_000
"""The exact table then takes 400 MB and a few seconds. Its time grows with the cube."""
SLOW_FLOPS = 3e10
"""A second, to judge whether a solve fits a budget."""
NEIGHBOURS = 50
CORE, HALO = 256, 768
POWER = 0.25
"""Neighbours lean to popular items more than by cosine, since more histories hold those."""
ROWS_AT_ONCE = 256


def table(settings: EASE, sets: Histories, weights: Floats, rise: Floats, job: Job) -> TableIndex:
    items = len(rise)
    counts = np.bincount(sets.items, weights**2, items).astype(np.float64)
    ridge = settings.ridge or RIDGE_BY_COUNT * counts.mean()
    penalties = ridge + settings.dropout / (1 - settings.dropout) * counts
    log = sparse.csr_array((weights, sets.items, sets.offsets), (len(sets), items)).tocsc()
    dense_bytes, seconds = 4.4 * items**2, items**3 / SLOW_FLOPS
    fits = 2 * dense_bytes < machine.available_memory() and seconds < job.deadline.left
    if settings.solver == "exact" or (settings.solver == "auto" and items <= EXACT_ITEMS and fits):
        machine.require_memory(
            dense_bytes,
            f"Exact EASE on {items:,} items",
            "Leave solver unset, or set it to sparse.",
        )
        job.deadline.require(seconds, "Exact EASE")
        return _exact(log, penalties, rise)
    top = min(settings.top, CORE + HALO, items)
    machine.require_memory(
        items * (16 * top + 24 * NEIGHBOURS) + 32 * len(weights),
        f"Sparse EASE on {items:,} items",
        "Keep fewer entries, as with --set top=50.",
    )
    counting = neighbours.Counting(sets, weights, items, POWER, 0)
    near = neighbours.table(counting, np.ones(items), NEIGHBOURS, job.deadline)
    parts = blocks.around(near, counts, CORE, HALO)
    del near
    return _sparse(log, penalties, rise, parts, top, job)


def _factor(log: sparse.csc_array, penalties: Floats) -> Floats:
    """The Cholesky factor of XᵀX + Λ, in Fortran order, in the only such array that is made."""
    items, users = log.shape[1], log.tocsr()
    rows = TableIndex(items, users.indptr, users.indices, users.data)
    columns = Triggers(log.indptr, log.indices, log.data)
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


def _exact(log: sparse.csc_array, penalties: Floats, rise: Floats) -> TableIndex:
    with machine.blas_threads():
        inverse = lapack.spotri(_factor(log, penalties), lower=True, overwrite_c=True)[0].T
    for first in range(0, len(inverse), ROWS_AT_ONCE):
        # LAPACK filled the upper triangle alone.
        part, last = slice(first, first + ROWS_AT_ONCE), first + ROWS_AT_ONCE
        inverse[part, part] = np.triu(inverse[part, part]) + np.triu(inverse[part, part], 1).T
        inverse[last:, part] = inverse[part, last:].T
    inverse *= -rise / inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return TableIndex.dense(inverse)


def _sparse(
    log: sparse.csc_array,
    penalties: Floats,
    rise: Floats,
    parts: list[tuple[Ints, Ints]],
    top: int,
    job: Job,
) -> TableIndex:
    items = len(rise)
    triggers, values = np.zeros((items, top), np.int32), np.zeros((items, top), np.float32)

    def solve(part: tuple[Ints, Ints]) -> None:
        job.deadline.require(0, "Sparse EASE")
        core, both = part[0], np.concatenate(part)
        factor = _factor(log[:, both], penalties[both])
        unit = np.eye(len(both), len(core), dtype=np.float32, order="F")
        columns = lapack.spotrs(factor, unit, lower=True, overwrite_b=True)[0].T
        columns *= -(rise[core] / columns.diagonal())[:, None]
        np.fill_diagonal(columns, 0)
        kept = min(top, len(both))
        best = np.argpartition(np.abs(columns), -kept)[:, -kept:]
        triggers[core, :kept], values[core, :kept] = (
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
