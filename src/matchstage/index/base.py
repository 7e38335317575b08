"""What goes into every index, and what comes out."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from matchstage.arrays import FLOAT32, INT32, Floats, Ints
from matchstage.index.filters import Filter

NO_ITEM = -1


@dataclass(eq=False, slots=True)
class Queries:
    """Item y with bias b scores yᵀAy + q·y + b."""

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
        """The matrices that score as these do, and equal their transposes."""
        assert self.matrices is not None
        return (self.matrices + self.matrices.swapaxes(1, 2)) / 2

    def take(self, rows: Ints | slice) -> Queries:
        return Queries(self.linear[rows], None if self.matrices is None else self.matrices[rows])


class Top(NamedTuple):
    """(batch, k), best first, ties by the lower row among those found.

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


class Index[Q](Protocol):
    """A dataclass whose fields are all that the model file keeps of it."""

    kind: ClassVar[str]

    def __len__(self) -> int: ...

    def search(self, queries: Q, k: int, where: Filter) -> Top:
        """The best k items that pass the filter."""
        ...

    def score(self, queries: Q, rows: Ints) -> Floats:
        """The exact scores of named items: (batch, count) -> (batch, count)."""
        ...
