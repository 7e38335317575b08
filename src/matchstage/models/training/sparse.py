"""Multiplies a sparse matrix by a dense one, so that no 0/1 input is ever built densely."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Floats, Ints
from matchstage.models.training.hardware import to_device
from matchstage.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix in compressed sparse rows, whose product with a tensor is an embedding bag."""

    entries: Ragged
    """Each row's column numbers."""
    values: Floats

    def __matmul__(self, dense: Tensor) -> Tensor:
        def tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
            return to_device(torch.tensor(array, dtype=dtype), dense.device)

        return functional.embedding_bag(
            tensor(self.entries.values, torch.int64),
            dense,
            tensor(self.entries.offsets, torch.int64),
            mode="sum",
            per_sample_weights=tensor(self.values, dense.dtype),
            include_last_offset=True,
        )

    def transposed(self) -> tuple[Ints, Sparse]:
        """Returns the columns in use, and the transpose with a row for each of them."""
        count = len(self.values)
        keys = np.sort(self.entries.values.astype(np.int64) * count + np.arange(count))
        columns, order = np.divmod(keys, max(count, 1))
        firsts = np.flatnonzero(np.diff(columns, prepend=-1))
        entries = Ragged(np.append(firsts, count), self.entries.owners[order])
        return columns[firsts], Sparse(entries, self.values[order])
