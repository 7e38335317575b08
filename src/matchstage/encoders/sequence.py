"""The session models' encoder, which reads a history's latest items in order."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.data.histories import Histories
from matchstage.encoders.graph import NetworkEncoder, run
from matchstage.index.base import Queries
from matchstage.index.kernels.quadratic import symmetric
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class SequenceEncoder(NetworkEncoder):
    """Its network maps (batch, length, width) to a vector q, then any matrix A's triangle."""

    kind: ClassVar[str] = "sequence"
    reads_order: ClassVar[bool] = True

    window: int = saved("window")
    """Events before the latest `window` are not read."""
    dimension: int = saved("dimension")
    """The size of q."""

    def encode(self, histories: Histories) -> Queries:
        lengths = np.minimum(histories.lengths, self.window)
        # Histories of one length run together, so the network needs no padding and no mask.
        groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        outputs = []
        for rows in groups:
            events = histories.offsets[rows + 1, None] + np.arange(-lengths[rows[0]], 0)
            outputs.append(run(self.network, self.table[histories.items[events]]))
        queries = np.concatenate(outputs)[np.argsort(np.concatenate(groups))]
        linear, rest = queries[:, : self.dimension], queries[:, self.dimension :]
        return Queries(linear, symmetric(rest) if rest.size else None)
