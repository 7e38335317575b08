"""The matrix embedding paper's first index: yᵀAy is an inner product in n(n+1)/2 dimensions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats
from matchstage.index.approximate.inverted import InvertedIndex, padded
from matchstage.index.base import Queries
from matchstage.index.kernels.quadratic import flat_items, flat_queries


@dataclass(frozen=True, eq=False, kw_only=True)
class FlattenIndex(InvertedIndex):
    kind: ClassVar[str] = "flatten"
    query_forms: ClassVar[tuple[str, ...]] = ("matrix",)
    lists_per_root_item: ClassVar[float] = 1.0

    @classmethod
    def faiss_items(cls, vectors: Floats, bias: Floats) -> Floats:
        count, n = vectors.shape
        return padded(flat_items(vectors, np.empty((n * (n + 3) // 2, count), np.float32)).T, bias)

    def faiss_queries(self, queries: Queries) -> Floats:
        assert queries.matrices is not None
        return padded(flat_queries(queries.linear, queries.matrices), 1)
