"""The autoencoders' encoder: a history as a set, summed through a table, then a dense network."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats, Ints, read_only
from matchstage.data.histories import Histories
from matchstage.encoders.graph import Network, run
from matchstage.index.base import Queries
from matchstage.kernels import kernel
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class BagEncoder:
    kind: ClassVar[str] = "bag"

    table: Floats = saved("table")
    """(items, width): the first layer's weights."""
    network: Network = saved("network")

    def encode(self, histories: Histories) -> Queries:
        sets = histories.untimed().sets()
        sums = row_sums(self.table, sets)
        sums *= unit_weights(sets)[:, None]
        return Queries(run(self.network, sums))


def row_sums(table: Floats, sets: Histories) -> Floats:
    sums = np.zeros((len(sets), table.shape[1]), np.float32)
    _add_rows(read_only(table), sets.offsets, sets.items, sums)
    return sums


def unit_weights(sets: Histories) -> Floats:
    """The value of each entry of a row's 0/1 vector after L2 normalisation: (rows,)."""
    return np.asarray(np.maximum(sets.lengths, 1) ** -0.5, np.float32)


@kernel
def _add_rows(table: Floats, offsets: Ints, items: Ints, sums: Floats) -> None:
    for row in range(len(sums)):
        total = sums[row]
        for event in range(offsets[row], offsets[row + 1]):
            vector = table[items[event]]
            for at in range(len(total)):
                total[at] += vector[at]
