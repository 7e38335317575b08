"""The weighted user × item matrix X, and the parts of its Gram matrix XᵀX that EASE needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from matchstage import machine
from matchstage.arrays import Floats, Ints
from matchstage.index.table import TableIndex, Triggers
from matchstage.models.budget import Deadline
from matchstage.models.tables import neighbours

ROWS_AT_ONCE = 256

type Block = tuple[Ints, Ints]
"""The items to solve for, and their nearest other items."""
type Solver = Callable[[Block, Floats], Weights]
"""It takes a block, and XᵀX over both its sets of items."""


class Weights(NamedTuple):
    """Holds a row of triggers, and of their weights, for each of some items."""

    items: Ints
    triggers: Ints
    values: Floats


class Matrix(Protocol):
    """X is either in this process's memory, or in a cluster's shards."""

    @property
    def counts(self) -> Floats:
        """The diagonal of XᵀX."""

    @property
    def entries(self) -> int:
        """The number of (user, item) pairs."""

    @property
    def bytes_needed(self) -> int:
        """The memory that the sparse solver needs for X in this process."""

    def gram(self, deadline: Deadline) -> Floats:
        """Returns all of XᵀX."""

    def nearest(self, top: int, deadline: Deadline) -> TableIndex:
        """Returns each item's `top` neighbours."""

    def solve_blocks(
        self, blocks: list[Block], solve: Solver, keep: Callable[[Weights], None]
    ) -> None:
        """Solves each block, and calls `keep` with its result in this process."""


@dataclass(frozen=True, eq=False)
class MatrixInMemory:
    """The `Matrix` of a log that this process holds."""

    counting: neighbours.Counting

    @cached_property
    def counts(self) -> Floats:
        return self.counting.counts()

    @property
    def entries(self) -> int:
        return len(self.counting.weights)

    @property
    def bytes_needed(self) -> int:
        return 32 * self.entries

    @cached_property
    def columns(self) -> sparse.csc_array:
        sets, shape = self.counting.events, (len(self.counting.events), self.counting.items)
        return sparse.csr_array((self.counting.weights, sets.items, sets.offsets), shape).tocsc()

    def gram(self, deadline: Deadline) -> Floats:
        return gram_of(self.columns)

    def nearest(self, top: int, deadline: Deadline) -> TableIndex:
        # A copy, so that what the count caches is freed before the blocks are solved.
        counting = replace(self.counting)
        return neighbours.table(counting, np.ones(counting.items), top, deadline)

    def solve_blocks(
        self, blocks: list[Block], solve: Solver, keep: Callable[[Weights], None]
    ) -> None:
        columns = self.columns
        machine.in_parallel(
            lambda block: keep(solve(block, gram_of(columns[:, np.concatenate(block)]))), blocks
        )


def gram_of(matrix: sparse.csc_array, earlier: Floats | None = None) -> Floats:
    """Returns matrixᵀ·matrix. With `earlier`, it is added to that array in place."""
    items, users = matrix.shape[1], matrix.tocsr()
    rows = TableIndex(items, users.indptr, users.indices, users.data)
    columns = Triggers(matrix.indptr, matrix.indices, matrix.data)
    gram = np.zeros((items, items), np.float32) if earlier is None else earlier

    def count(first: int) -> None:
        last = first + ROWS_AT_ONCE
        rows.add_scores(columns.between(first, last), gram[first:last])

    machine.in_parallel(count, range(0, items, ROWS_AT_ONCE))
    return gram
