"""The base class of approximate indexes. Calibration sets their effort."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from matchstage.arrays import Floats
from matchstage.index.base import Queries, Top
from matchstage.index.exact import CACHED_BYTES, ExactIndex
from matchstage.index.filters import Filter
from matchstage.storage.parts import saved

type Effort = dict[str, float]
"""The search parameters that trade speed for recall, such as the number of probes."""

CACHED_REACH = {"vector": 4, "matrix": 2}
"""Exact search pays for this many times more allowed items if it keeps its copy of them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ApproximateIndex(ExactIndex, ABC):
    """An index that may miss an item. The scores that it returns are exact."""

    effort: Effort = saved("effort")
    k: int = saved("k", default=1)
    """The list length that it was calibrated on. A shorter list is cut from one of this length."""
    recall: float | None = saved("recall", default=None)
    """The recall that calibration measured."""

    def search(self, queries: Queries, k: int, where: Filter) -> Top:
        depth, items = k if k > self.k else self.k, len(self.bias)
        allowed = items if where.allowed is None else where.allowed.count
        # To find k allowed items an index must pass about k·items/allowed others.
        most_exact = (items * depth) ** 0.5
        if where.allowed is not None and where.allowed.reused:
            cached = CACHED_BYTES / 2 / (4 * self.vectors.shape[1] + 12)
            most_exact = max(most_exact, min(most_exact * CACHED_REACH[queries.form], cached))
        if allowed <= most_exact:
            return super().search(queries, k, where)
        top, _ = self.probe(queries, depth, where)
        return top if k == depth else Top(top.rows[:, :k], top.scores[:, :k])

    @classmethod
    @abstractmethod
    def uncalibrated(cls, vectors: Floats, bias: Floats, sample: Queries) -> Self:
        """Builds the index. The sample shows how much the bias matters beside the vectors."""

    @abstractmethod
    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        """Searches at this effort. Returns the lists, and their total work in items scored."""

    @abstractmethod
    def effort_series(self) -> list[list[Effort]]:
        """Returns series of efforts to try, each from the fastest to the most thorough."""
