"""The autoencoders' encoder, which reads a history as a bag of items."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats, Ints, read_only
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
    sums = np.zeros((len(sets), table.shape[1]), np.float32)
    _add_rows(read_only(table), sets.offsets, sets.values, sums)
    return sums


def unit_weights(sets: Ragged) -> Floats:
    """Returns what the ones in each set's 0/1 vector become after L2 normalisation: (sets,)."""
    return np.asarray(np.maximum(sets.lengths, 1) ** -0.5, np.float32)


@kernel
def _add_rows(table: Floats, offsets: Ints, items: Ints, sums: Floats) -> None:
    for row in range(len(sums)):
        total = sums[row]
        for event in range(offsets[row], offsets[row + 1]):
            vector = table[items[event]]
            for at in range(len(total)):
                total[at] += vector[at]
