"""A start for item tables, in which items that share users are already close together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.models import folding
from matchstage.models.training.export import array
from matchstage.models.training.process_group import ALONE, Team
from matchstage.models.training.sparse import Sparse

POWER_STEPS = 2
"""More steps give truer singular vectors and worse lists: the blur keeps rare items apart."""
USER_DAMPING = 0.25
BLUR = 1e-3


def log_popularity(counts: Ints) -> Floats:
    """(items,) -> (items, 1)."""
    return np.asarray(np.log(np.maximum(counts, 1) / counts.mean()), np.float32)[:, None]


def directions(sets: Histories, counts: Ints, rank: int, team: Team) -> Tensor:
    """Right singular vectors of the degree-normalised log, by subspace iteration: (items, rank).

    `counts` are the whole team's.
    """
    values = sets.lengths[sets.owners] ** -USER_DAMPING * counts[sets.items] ** -0.5
    used, by_user = (
        np.flatnonzero(counts),
        Sparse(sets.renumbered(np.cumsum(counts > 0) - 1), values),
    )
    own, by_item = by_user.transposed()
    basis = torch.randn(len(used), rank + 1)
    for _ in range(POWER_STEPS):
        basis = team.summed_rows(torch.from_numpy(own), by_item @ (by_user @ basis))[1]
        squares, axes = _principal_axes(basis, ALONE)
        # A log of lower rank leaves axes that hold only rounding error.
        basis = basis @ (
            axes * torch.where(squares > 1e-7 * squares[0], squares.rsqrt(), 0).float()
        )
    # The first direction is popularity, which the bias holds.
    basis = basis @ _principal_axes(by_user @ basis, team)[1][:, 1:]
    blur = torch.randn(len(counts), rank).mul_(BLUR / len(counts) ** 0.5)
    return blur.index_add_(0, torch.from_numpy(used), basis)


def place_new_items(
    tables: Sequence[Tensor], earlier: Histories, sets: Histories, team: Team
) -> None:
    """Move items that `earlier` lacked beside the other items of their users in `sets`."""
    new = team.counts(earlier.items, len(tables[0])) == 0
    for table in tables:
        found = folding.fold_in(array(table), new, sets)
        rows, sums = team.summed_rows(*(torch.from_numpy(part).to(table.device) for part in found))
        table[rows] = functional.normalize(sums) * table[rows].norm(dim=1, keepdim=True)


def _principal_axes(points: Tensor, team: Team) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of pointsᵀ·points, largest first."""
    squares, axes = torch.linalg.eigh(team.summed([points.T @ points])[0].double())
    return squares.flip(0), axes.flip(1).float()
