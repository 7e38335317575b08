"""The autoencoders' encoder, which reads a history as a bag of items."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import FLOAT32, INT32, INT64, Floats, Ints, plain, read_only
from matchstage.data.histories import Histories
from matchstage.encoders.graph import NetworkEncoder, run
from matchstage.index.base import Queries
from matchstage.kernels import kernel
from matchstage.ragged import Ragged


@dataclass(frozen=True, eq=False)
class BagEncoder(NetworkEncoder):
    """Sums the embeddings of a history's distinct items, and applies a dense network."""

    kind: ClassVar[str] = "bag"
    reads_order: ClassVar[bool] = False

    def encode(self, histories: Histories) -> Queries:
        sets = histories.items_only().sets()
        sums = row_sums(self.table, sets)
        sums *= unit_weights(sets)[:, None]
        return Queries(run(self.network, sums))


def row_sums(table: Floats, sets: Ragged) -> Floats:
    """Returns the sum of each set's rows of the table: (sets, width)."""
    return weighted_row_sums(table, sets.offsets, sets.values, np.ones(len(sets.values), FLOAT32))


def weighted_row_sums(table: Floats, offsets: Ints, rows: Ints, weights: Floats) -> Floats:
    """Multiplies a sparse matrix, given in CSR form, by the table."""
    sums = np.zeros((len(offsets) - 1, table.shape[1]), np.float32)
    _add_rows(read_only(table), plain(offsets, INT64), plain(rows, INT32), weights, sums)
    return sums


def unit_weights(sets: Ragged) -> Floats:
    """Returns what the ones in each set's 0/1 vector become after L2 normalisation: (sets,)."""
    return np.asarray(np.maximum(sets.lengths, 1) ** -0.5, np.float32)


@kernel
def _add_rows(table: Floats, offsets: Ints, items: Ints, weights: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        total = sums[row]
        for event in range(offsets[row], offsets[row + 1]):
            vector, weight = table[items[event]], weights[event]
            for at in range(len(total)):
                total[at] += weight * vector[at]
