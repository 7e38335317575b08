"""The queries that go into an index, the results that come out, and what every index does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from matchstage.arrays import FLOAT32, INT32, Floats, Ints
from matchstage.index.filters import Filter

NO_ITEM = -1


@dataclass(eq=False, slots=True)
class Queries:
    """A batch of vector or matrix queries. Item y with bias b scores yᵀAy + q·y + b."""

    linear: Floats
    """q: (batch, n)."""
    matrices: Floats | None = None
    """A: (batch, n, n)."""

    def __len__(self) -> int:
        return len(self.linear)

    @property
    def form(self) -> str:
        return "vector" if self.matrices is None else "matrix"

    @property
    def symmetric(self) -> Floats:
        """The symmetric matrices that give the same scores."""
        assert self.matrices is not None
        return (self.matrices + self.matrices.swapaxes(1, 2)) / 2

    def take(self, rows: Ints | slice) -> Queries:
        return Queries(self.linear[rows], None if self.matrices is None else self.matrices[rows])


class Top(NamedTuple):
    """Each query's top k as (batch, k), best first. Of equal scores, the lower row comes first.

    A query with fewer than k eligible items ends in NO_ITEM at -inf. No such entry reaches a user.
    """

    rows: Ints
    scores: Floats

    @classmethod
    def unfilled(cls, batch: int, k: int) -> Top:
        return cls(np.empty((batch, k), INT32), np.empty((batch, k), FLOAT32))

    @classmethod
    def empty(cls, batch: int, k: int) -> Top:
        return cls(np.full((batch, k), NO_ITEM, np.int32), np.full((batch, k), -np.inf, np.float32))


class Index[Q](ABC):
    """Turns queries into items. A subclass is a dataclass whose fields are declared by `saved`."""

    kind: ClassVar[str]
    """Its name in a model file."""

    bias: Floats
    """Each item's score when the history is empty."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def search(self, queries: Q, k: int, where: Filter) -> Top:
        """Returns the best k items that pass the filter."""

    def search_both(self, queries: Q, k: int, wide: Filter, narrow: Filter) -> tuple[Top, Top]:
        """Searches under two filters. `wide` allows every item, and bars no more than `narrow`.

        An index that scores all items overrides this, to score them only once.
        """
        return self.search(queries, k, wide), self.search(queries, k, narrow)

    @abstractmethod
    def score(self, queries: Q, rows: Ints) -> Floats:
        """Returns the exact scores of the given items: (batch, count) -> (batch, count)."""

    @abstractmethod
    def export(self, ids: list[str]) -> dict[str, Any]:
        """Returns its plain files by name, each an array or an iterator of bytes."""

    @property
    def has_vectors(self) -> bool:
        """Whether it searches a network's item vectors, whose scores are logits."""
        return False

    @property
    def exact(self) -> Any:
        """The same items under exact search."""
        return self
