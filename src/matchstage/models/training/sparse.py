"""A sparse matrix times a dense one, so that no 0/1 input is ever built densely."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.models.training.hardware import sent


@dataclass(frozen=True, eq=False)
class Sparse:
    entries: Histories
    """Each row's columns."""
    values: Floats

    def __matmul__(self, dense: Tensor) -> Tensor:
        def tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
            return sent(torch.tensor(array, dtype=dtype), dense.device)

        return functional.embedding_bag(
            tensor(self.entries.items, torch.int64),
            dense,
            tensor(self.entries.offsets, torch.int64),
            mode="sum",
            per_sample_weights=tensor(self.values, dense.dtype),
            include_last_offset=True,
        )

    def transposed(self) -> tuple[Ints, Sparse]:
        """The columns in use, and the transpose with a row for each."""
        count = len(self.values)
        keys = np.sort(self.entries.items.astype(np.int64) * count + np.arange(count))
        columns, order = np.divmod(keys, max(count, 1))
        firsts = np.flatnonzero(np.diff(columns, prepend=-1))
        entries = Histories(np.append(firsts, count), self.entries.owners[order])
        return columns[firsts], Sparse(entries, self.values[order])
