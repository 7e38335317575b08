"""Spectral initialisation: item embeddings in which items that share users start close."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.models import folding
from matchstage.models.training.process_group import SINGLE_PROCESS, ProcessGroup
from matchstage.models.training.sparse import Sparse
from matchstage.models.training.weights import array

POWER_STEPS = 2
"""More steps give more exact singular vectors but worse lists: the error keeps rare items apart."""
USER_DAMPING = 0.25
NOISE = 1e-3


def log_popularity(counts: Ints) -> Floats:
    """Returns each item's log count, relative to the mean count: (items,) -> (items, 1)."""
    return np.asarray(np.log(np.maximum(counts, 1) / counts.mean()), np.float32)[:, None]


def singular_vectors(sets: Histories, counts: Ints, rank: int, group: ProcessGroup) -> Tensor:
    """Returns the right singular vectors of the degree-normalised log: (items, rank).

    They are found by subspace iteration. `counts` are the items' counts in all the processes.
    """
    values = sets.lengths[sets.owners] ** -USER_DAMPING * counts[sets.items] ** -0.5
    used = np.flatnonzero(counts)
    by_user = Sparse(sets.renumbered(np.cumsum(counts > 0) - 1), values)
    own, by_item = by_user.transposed()
    basis = torch.randn(len(used), rank + 1)
    for _ in range(POWER_STEPS):
        basis = group.summed_rows(torch.from_numpy(own), by_item @ (by_user @ basis))[1]
        squares, axes = _principal_axes(basis, SINGLE_PROCESS)
        # A log of lower rank leaves axes that hold only rounding error.
        inverse_norms = torch.where(squares > 1e-7 * squares[0], squares.rsqrt(), 0).float()
        basis = basis @ (axes * inverse_norms)
    # The first direction is popularity, which the bias holds.
    basis = basis @ _principal_axes(by_user @ basis, group)[1][:, 1:]
    noise = torch.randn(len(counts), rank).mul_(NOISE / len(counts) ** 0.5)
    return noise.index_add_(0, torch.from_numpy(used), basis)


def fold_in_new_items(
    tables: Sequence[Tensor], earlier: Ints, sets: Histories, group: ProcessGroup
) -> None:
    """Moves the items that are not among `earlier` towards their users' other items in `sets`."""
    new = group.counts(earlier, len(tables[0])) == 0
    for table in tables:
        found = folding.fold_in(array(table), new, sets)
        rows, sums = group.summed_rows(*(torch.from_numpy(part).to(table.device) for part in found))
        table[rows] = functional.normalize(sums) * table[rows].norm(dim=1, keepdim=True)


def _principal_axes(points: Tensor, group: ProcessGroup) -> tuple[Tensor, Tensor]:
    """Returns the eigenvalues and eigenvectors of pointsᵀ·points, largest first."""
    squares, axes = torch.linalg.eigh(group.summed([points.T @ points])[0].double())
    return squares.flip(0), axes.flip(1).float()
