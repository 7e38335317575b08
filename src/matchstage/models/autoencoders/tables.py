"""The item tables' starting values."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.bag import unit_weights
from matchstage.models.training.sparse import Sparse

POWER_STEPS = 2
"""More steps give truer singular vectors and worse lists: the blur keeps rare items apart."""
USER_DAMPING = 0.25
INPUT_SPREAD = 0.3
OUTPUT_LENGTH = 0.55
BLUR = 1e-3


class Tables(NamedTuple):
    inputs: Tensor
    """(items, hidden): the encoder's first layer."""
    outputs: Tensor
    """(items, query width): the decoder's last."""
    bias: Tensor
    """(items, 1)."""


def random_tables(items: int, hidden: int, width: int) -> Tables:
    """As torch starts a linear layer."""

    def uniform(columns: int, fan_in: int) -> Tensor:
        return torch.empty(items, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5)

    return Tables(uniform(hidden, items), uniform(width, width), uniform(1, width))


def spectral_tables(sets: Histories, items: int, hidden: int, width: int) -> Tables:
    """Items that share users start close together, and the bias starts at log popularity."""
    counts = np.bincount(sets.items, minlength=items)
    directions = _leading_directions(sets, counts, max(hidden, width))
    bias = np.log(np.maximum(counts, 1) / counts.mean(), dtype=np.float32)
    return Tables(
        functional.normalize(directions[:, :hidden]).mul_(INPUT_SPREAD * hidden**0.5),
        functional.normalize(directions[:, :width]).mul_(OUTPUT_LENGTH),
        torch.from_numpy(bias[:, None]),
    )


def fold_in(tables: Tables, sets: Histories, new: Mask) -> None:
    """Start items that the spectral start never saw beside the other items of their users."""
    sets = sets.take(np.unique(sets.owners[new[sets.items]]))
    by_user = Sparse(sets, unit_weights(sets)[sets.owners])
    events = sets.where(new[sets.items])
    rows, by_item = Sparse(events, np.ones(len(events.items))).transposed()
    for table in (tables.inputs, tables.outputs):
        table[rows] = functional.normalize(by_item @ (by_user @ table)) * table[rows].norm(
            dim=1, keepdim=True
        )


def _leading_directions(sets: Histories, counts: Ints, rank: int) -> Tensor:
    """Right singular vectors of the degree-normalised log, by subspace iteration: (items, rank)."""
    values = sets.lengths[sets.owners] ** -USER_DAMPING * counts[sets.items] ** -0.5
    used, by_item = Sparse(sets, values).transposed()
    by_user = Sparse(sets.renumbered(np.cumsum(counts > 0) - 1), values)
    basis = torch.randn(len(used), rank + 1)
    for _ in range(POWER_STEPS):
        basis = by_item @ (by_user @ basis)
        squares, axes = _principal_axes(basis)
        # A log of lower rank leaves axes that hold only rounding error.
        basis = basis @ (
            axes * torch.where(squares > 1e-7 * squares[0], squares.rsqrt(), 0).float()
        )
    # The first direction is popularity, which the bias holds.
    basis = basis @ _principal_axes(by_user @ basis)[1][:, 1:]
    directions = torch.randn(len(counts), rank).mul_(BLUR / len(counts) ** 0.5)
    return directions.index_add_(0, torch.from_numpy(used), basis)


def _principal_axes(points: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of pointsᵀ·points, largest first."""
    squares, axes = torch.linalg.eigh((points.T @ points).double())
    return squares.flip(0), axes.flip(1).float()
