"""The clustered index."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar, Self

import numpy as np

from matchstage.arrays import Floats, Ints, read_only
from matchstage.index.approximate.base import ApproximateIndex, Effort
from matchstage.index.approximate.clustered import walk
from matchstage.index.approximate.clustered.tree import Tree, build_tree
from matchstage.index.base import Queries, Top
from matchstage.index.cache import BoundedCache
from matchstage.index.exact import CACHED_BYTES
from matchstage.index.filters import Allowed, Filter
from matchstage.index.kernels.gradients import kernel_queries
from matchstage.storage.parts import saved

MARGINS = np.geomspace(0.25, 256, 181).round(3).tolist()
"""The margins to try for a cell's priority, in standard deviations."""
GROUP_FACTORS = (1.5, 1.0, 2.2)
"""A group's margin, in multiples of a cell's."""
DEPTHS = (1.8, 1.3, 1.05, 3.0)
"""Candidates rescored, in multiples of k."""
CONVEXITY_SLACK = 0.25
MOST_SHARE_CLOSING = 0.95
"""A filter that allows more than this empties too few nodes to look for them."""
NO_MATRIX = 1e6
"""The convexity if calibration saw no matrix. Every matrix query is then searched exactly."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusteredIndex(ApproximateIndex):
    """Searches a tree of clusters, for vector or matrix queries. `Tree` describes its arrays."""

    kind: ClassVar[str] = "clustered"

    starts: Ints = saved("starts")
    codes: Ints = saved("codes")
    scales: Floats = saved("scales")
    spreads: Floats = saved("spreads")
    rows: Ints = saved("rows")
    convexity: float = saved("convexity")
    """A matrix whose trace is less than this many times its norm is searched exactly.

    Ranking by the gradient is unreliable for a matrix more concave than any in calibration.
    """

    @classmethod
    def uncalibrated(cls, vectors: Floats, bias: Floats, sample: Queries) -> Self:
        effort = {"groups": 4.0, "cells": 4.0, "depth": 4.0}
        tree = build_tree(vectors, bias, sample)._asdict()
        return cls(vectors, bias, effort=effort, convexity=_least_convexity(sample), **tree)

    def effort_series(self) -> list[list[Effort]]:
        # Depth grows at the end of each series, so that any recall is reached in the end.
        return [
            [
                {"groups": m * factor, "cells": m, "depth": depth * max(m / 4, 1) ** 2}
                for m in MARGINS
            ]
            for factor, depth in product(GROUP_FACTORS, DEPTHS)
        ]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        (linear, matrices), effort = kernel_queries(queries), self.effort
        rows, scores = Top.unfilled(len(linear), k)
        settings = effort["groups"], effort["cells"], effort["depth"], where.share, self.convexity
        work, left_over = walk.search(
            self._arrays_under(where), settings, linear, matrices, where.arrays, rows, scores
        )
        if left_over:
            rest = np.flatnonzero(rows[:, 0] == walk.NEEDS_EXACT)
            rows[rest], scores[rest] = self.exact.search(queries.take(rest), k, where.take(rest))
        return Top(rows, scores), work + left_over * len(self.bias)

    def _arrays_under(self, where: Filter) -> tuple[np.ndarray, ...]:
        """Returns the arrays without the nodes that the filter empties.

        A category's items lie together. A query far from them would open every node in between.
        """
        if (allowed := where.allowed) is None or where.share > MOST_SHARE_CLOSING:
            return self._arrays
        if (arrays := self._closed.get(allowed)) is None:
            vectors, bias, *parts = self._arrays
            tree, spreads = Tree(*parts), self.spreads.copy()
            walk.close_empty(tree.starts, tree.rows, where.arrays, spreads)
            arrays = vectors, bias, *tree._replace(spreads=read_only(spreads))
            if allowed.reused:
                self._closed.put(allowed, arrays, spreads.nbytes + allowed.bits.nbytes)
        return arrays

    @cached_property
    def _closed(self) -> BoundedCache[Allowed, tuple[np.ndarray, ...]]:
        return BoundedCache(CACHED_BYTES)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(read_only(getattr(self, name)) for name in ("vectors", "bias", *Tree._fields))


def _least_convexity(sample: Queries) -> float:
    """Returns a bound just under the sample's lowest trace / norm.

    That ratio is 1 or more with no negative eigenvalue, and -1 or less with no positive one.
    """
    if sample.matrices is None:
        return NO_MATRIX
    matrices = sample.symmetric.astype(float)
    norms, traces = np.linalg.norm(matrices, axis=(1, 2)), matrices.trace(0, 1, 2)
    if not norms.any():
        return NO_MATRIX
    return float((traces[norms > 0] / norms[norms > 0]).min(initial=1) - CONVEXITY_SLACK)
