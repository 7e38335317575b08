"""What the approximate indexes share: an effort that calibration sets, and exact search beneath."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from matchstage.arrays import Floats
from matchstage.index.base import Queries, Top
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.storage.parts import saved

type Effort = dict[str, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class ApproximateIndex(ExactIndex, ABC):
    """It may miss an item. The scores that it gives are exact."""

    effort: Effort = saved("effort")
    k: int = saved("k", default=1)
    """The length of list that it was calibrated on. A shorter list is the start of such a one."""
    recall: float | None = saved("recall", default=None)
    """As measured by calibration."""

    def search(self, queries: Queries, k: int, where: Filter) -> Top:
        depth, items = k if k > self.k else self.k, len(self.bias)
        allowed = items if where.allowed is None else where.allowed.count
        # To find k allowed items an index must pass about k·items/allowed others.
        if allowed * allowed <= items * depth:
            return super().search(queries, k, where)
        top, _ = self.probe(queries, depth, where)
        return top if k == depth else Top(top.rows[:, :k], top.scores[:, :k])

    @classmethod
    @abstractmethod
    def around(cls, vectors: Floats, bias: Floats, sample: Queries) -> Self:
        """Not yet calibrated. The sample shows how much the bias matters beside the vectors."""

    @abstractmethod
    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        """The lists, and the work that all of them took, counted in items scored."""

    @abstractmethod
    def ladders(self) -> list[list[Effort]]:
        """Runs of efforts to try, each from the least to the most thorough."""
