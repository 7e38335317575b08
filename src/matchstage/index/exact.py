"""Score every item: always right, and the yardstick for every other index."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats, Ints, read_only
from matchstage.index.base import Filter, Queries, Top
from matchstage.index.topk import TopK

SCORES_AT_ONCE = 2**23
"""Few enough to be read back from cache."""


@dataclass(frozen=True, eq=False)
class ExactIndex:
    kind: ClassVar[str] = "exact"

    vectors: Floats
    """(items, n)."""
    bias: Floats
    """(items,)."""

    @classmethod
    def build(cls, vectors: Floats, bias: Floats) -> "ExactIndex":
        return cls(
            np.asarray(vectors, np.float32, order="C"), np.asarray(bias, np.float32, order="C")
        )

    def __len__(self) -> int:
        return len(self.vectors)

    def search(self, queries: Queries, k: int, where: Filter) -> Top:
        batch = len(queries)
        best = TopK(batch, k, where.barred)
        step = -(-len(self) // max(round(batch * len(self) / SCORES_AT_ONCE), 1))
        space = np.empty(batch * step, np.float32)
        for first in range(0, len(self), step):
            block = slice(first, first + step)
            bias = self.bias[block]
            if where.allowed is not None:
                bias = np.where(where.allowed[block], bias, -np.inf)
            scores = space[: batch * len(bias)].reshape(batch, len(bias))
            np.matmul(queries.linear, self.vectors[block].T, out=scores)
            best.offer(scores, read_only(bias), first)
        return best.result()

    def score(self, queries: Queries, rows: Ints) -> Floats:
        products = np.einsum("bn,bcn->bc", queries.linear, self.vectors[rows])
        return np.asarray(products + self.bias[rows])
