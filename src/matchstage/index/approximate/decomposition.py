"""The matrix embedding paper's second index: a vector search along each leading eigenvector.

λ(α·y)² is even in α, so both signs are searched. Each search takes the tangent of that term at
α·y = ±r, with the linear term and the bias, and one more takes those two alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats
from matchstage.index.approximate.base import Effort
from matchstage.index.approximate.inverted import InvertedIndex, padded
from matchstage.index.base import Queries, Top
from matchstage.index.filters import Filter

EIGENVECTORS = 4
LENGTH_SAMPLE = 1_024


@dataclass(frozen=True, eq=False, kw_only=True)
class DecompositionIndex(InvertedIndex):
    kind: ClassVar[str] = "decomposition"
    serves: ClassVar[tuple[str, ...]] = ("matrix",)
    depths: ClassVar[tuple[float, ...]] = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)

    def ladders(self) -> list[list[Effort]]:
        """Nine searches of more than a tenth of the lists each would be slower than exact."""
        ladders = super().ladders()
        most = max(ladders[0][-1]["probes"] / 10, 32)
        return [[effort for effort in ladder if effort["probes"] <= most] for ladder in ladders]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        # With no positive eigenvalue the best items lie along no eigenvector.
        peaked = np.linalg.eigvalsh(queries.symmetric)[:, -1:].max(1, initial=0) > 0
        top, work = Top.empty(len(queries), k), float(np.sum(~peaked) * len(self))
        if len(rows := np.flatnonzero(~peaked)):
            found = self.exact.search(queries.take(rows), k, where.take(rows))
            top.rows[rows], top.scores[rows] = found
        if len(rows := np.flatnonzero(peaked)):
            found, more = super().probe(queries.take(rows), k, where.take(rows))
            top.rows[rows], top.scores[rows], work = *found, work + more
        return top, work

    def asks(self, queries: Queries) -> Floats:
        values, directions = np.linalg.eigh(queries.symmetric)
        slopes = 2 * self._length * np.maximum(values[:, None, -EIGENVECTORS:], 0)
        tangents = (slopes * directions[:, :, -EIGENVECTORS:]).swapaxes(1, 2)
        asks = np.hstack([tangents, -tangents, 0 * tangents[:, :1]]) + queries.linear[:, None]
        return padded(np.concatenate(asks), 1)

    @cached_property
    def _length(self) -> float:
        """r: that of a typical item."""
        sample = self.vectors[:: -(-len(self) // LENGTH_SAMPLE)]
        return float(np.linalg.norm(sample, axis=1).mean())
