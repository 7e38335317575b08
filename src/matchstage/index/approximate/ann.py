"""A faiss index for vector queries: q·y + b is the inner product of (q, 1) and (y, b)."""

from dataclasses import dataclass
from typing import ClassVar

from matchstage.arrays import Floats
from matchstage.index.approximate.inverted import InvertedIndex, padded
from matchstage.index.base import Queries


@dataclass(frozen=True, eq=False, kw_only=True)
class AnnIndex(InvertedIndex):
    kind: ClassVar[str] = "ann"
    query_forms: ClassVar[tuple[str, ...]] = ("vector",)

    def faiss_queries(self, queries: Queries) -> Floats:
        return padded(queries.linear, 1)
