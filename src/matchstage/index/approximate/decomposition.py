"""The matrix embedding paper's second index: a vector search along each leading eigenvector.

λ(α·y)² is even in α, so both signs are searched. Each search takes the gradient of that term at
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
NORM_SAMPLE = 1_024


@dataclass(frozen=True, eq=False, kw_only=True)
class DecompositionIndex(InvertedIndex):
    kind: ClassVar[str] = "decomposition"
    query_forms: ClassVar[tuple[str, ...]] = ("matrix",)
    depths: ClassVar[tuple[float, ...]] = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)

    def effort_series(self) -> list[list[Effort]]:
        """Stops at a tenth of the lists: nine searches of more would be slower than exact."""
        every = super().effort_series()
        most = max(every[0][-1]["probes"] / 10, 32)
        return [[effort for effort in series if effort["probes"] <= most] for series in every]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        # With no positive eigenvalue the best items lie along no eigenvector.
        has_positive = np.linalg.eigvalsh(queries.symmetric)[:, -1:].max(1, initial=0) > 0
        top, work = Top.empty(len(queries), k), float(np.sum(~has_positive) * len(self))
        if len(rows := np.flatnonzero(~has_positive)):
            found = self.exact.search(queries.take(rows), k, where.take(rows))
            top.rows[rows], top.scores[rows] = found
        if len(rows := np.flatnonzero(has_positive)):
            found, more = super().probe(queries.take(rows), k, where.take(rows))
            top.rows[rows], top.scores[rows], work = *found, work + more
        return top, work

    def faiss_queries(self, queries: Queries) -> Floats:
        values, directions = np.linalg.eigh(queries.symmetric)
        slopes = 2 * self._typical_norm * np.maximum(values[:, None, -EIGENVECTORS:], 0)
        gradients = (slopes * directions[:, :, -EIGENVECTORS:]).swapaxes(1, 2)
        searches = (
            np.hstack([gradients, -gradients, 0 * gradients[:, :1]]) + queries.linear[:, None]
        )
        return padded(np.concatenate(searches), 1)

    @cached_property
    def _typical_norm(self) -> float:
        """r, the mean norm of an item's vector."""
        sample = self.vectors[:: -(-len(self) // NORM_SAMPLE)]
        return float(np.linalg.norm(sample, axis=1).mean())
