"""The clustered index."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats, Ints, read_only
from matchstage.index.approximate import ApproximateIndex, Effort
from matchstage.index.base import Queries, Top
from matchstage.index.clustered import walk
from matchstage.index.clustered.tree import Tree, grow
from matchstage.index.filters import Filter
from matchstage.index.tiles import kernel_queries

MARGINS = np.geomspace(0.25, 256, 181).round(3).tolist()
"""In deviations."""
GROUP_FACTORS = (1.0, 1.5, 2.25, 3.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusteredIndex(ApproximateIndex):
    """`Tree` describes the fields."""

    kind: ClassVar[str] = "clustered"

    starts: Ints
    codes: Ints
    scales: Floats
    spreads: Floats
    rows: Ints

    @classmethod
    def build(cls, vectors: Floats, bias: Floats) -> "ClusteredIndex":
        effort = {"groups": MARGINS[-1], "cells": MARGINS[-1]}
        return cls(vectors, bias, effort=effort, **grow(vectors, bias)._asdict())

    def ladders(self) -> list[list[Effort]]:
        return [[{"groups": m * factor, "cells": m} for m in MARGINS] for factor in GROUP_FACTORS]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        linear, matrices = kernel_queries(queries)
        rows, scores = np.empty((len(linear), k), np.int32), np.empty((len(linear), k), np.float32)
        margins = self.effort["groups"], self.effort["cells"]
        work = walk.search(self._arrays, *margins, linear, matrices, where.sieve(), rows, scores)
        return Top(rows, scores), work

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(read_only(getattr(self, name)) for name in ("vectors", "bias", *Tree._fields))
