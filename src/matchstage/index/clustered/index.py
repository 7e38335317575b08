"""The clustered index."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar, Self

import numpy as np

from matchstage.arrays import FLOAT32, INT32, Floats, Ints, read_only
from matchstage.index.approximate import ApproximateIndex, Effort
from matchstage.index.base import Queries, Top
from matchstage.index.clustered import walk
from matchstage.index.clustered.tree import Tree, grow
from matchstage.index.filters import Filter
from matchstage.index.tangents import kernel_queries

MARGINS = np.geomspace(0.25, 256, 181).round(3).tolist()
"""A cell's, in deviations."""
GROUP_FACTORS = (1.5, 1.0, 2.2)
DEPTHS = (1.8, 1.3, 1.05, 3.0)
"""Candidates rescored, in multiples of k."""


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
    def around(cls, vectors: Floats, bias: Floats, sample: Queries) -> Self:
        effort = {"groups": 4.0, "cells": 4.0, "depth": 4.0}
        return cls(vectors, bias, effort=effort, **grow(vectors, bias, sample)._asdict())

    def ladders(self) -> list[list[Effort]]:
        # Depth grows at the top of each ladder, so that any recall is reached in the end.
        return [
            [
                {"groups": m * factor, "cells": m, "depth": depth * max(m / 4, 1) ** 2}
                for m in MARGINS
            ]
            for factor, depth in product(GROUP_FACTORS, DEPTHS)
        ]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        (linear, matrices), effort = kernel_queries(queries), self.effort
        shape = len(linear), k
        rows, scores = np.empty(shape, INT32), np.empty(shape, FLOAT32)
        knobs = effort["groups"], effort["cells"], effort["depth"], where.share
        work = walk.search(self._arrays, knobs, linear, matrices, where.sieve, rows, scores)
        return Top(rows, scores), work

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(read_only(getattr(self, name)) for name in ("vectors", "bias", *Tree._fields))
