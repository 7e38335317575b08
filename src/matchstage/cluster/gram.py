"""Gives EASE's solvers the sums that they need over a cluster's shards."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats
from matchstage.cluster import counting
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog
from matchstage.cluster.shards import TASKS_A_CORE
from matchstage.data.interactions import Interactions
from matchstage.index.table import TableIndex
from matchstage.models.budget import Deadline
from matchstage.models.ease import EASE
from matchstage.models.tables.gram import (
    ROWS_AT_ONCE,
    Block,
    MatrixInMemory,
    Solver,
    Weights,
    gram_of,
)
from matchstage.storage import archive
from matchstage.storage.atomic import replacing

MOST_PARTIAL_SUMS = 16
"""The driver reads each partial sum of the whole Gram matrix, which may take 400 MB."""
BLOCKS_A_TASK = 8
"""A task reads every shard once for this many blocks, and holds 4 MB for each."""


@dataclass(frozen=True, eq=False)
class ShardedMatrix:
    """The `Matrix` of a log in shards. No process holds more than one shard's users."""

    cluster: Cluster
    whole: ShardedLog
    model: EASE
    counts: Floats
    entries: int
    bytes_needed = 0

    @classmethod
    def of(cls, cluster: Cluster, whole: ShardedLog, model: EASE) -> Self:
        def count(log: Interactions) -> list[Any]:
            matrix = MatrixInMemory(model.counting(log))
            return [matrix.counts, matrix.entries]

        return cls(cluster, whole, model, *whole.summed(cluster, count))

    def gram(self, deadline: Deadline) -> Floats:
        shape = (len(self.counts),) * 2

        def add_up(files: list[Path]) -> Path:
            gram = np.zeros(shape, np.float32)
            for file in files:
                deadline.require(0, "Exact EASE")
                gram_of(self._columns(file), gram)
            with replacing(path := files[0].with_suffix(".gram"), private=True) as written:
                written.write(gram.data)
            return path

        total = np.zeros(shape, np.float32)
        groups = self.whole.groups(min(self.cluster.width(), MOST_PARTIAL_SUMS))
        for path in self.cluster.map(add_up, groups):
            with path.open("rb") as file:
                for first in range(0, len(total), ROWS_AT_ONCE):
                    rows = total[first : first + ROWS_AT_ONCE]
                    rows += np.fromfile(file, np.float32, rows.size).reshape(rows.shape)
            path.unlink()
        return total

    def nearest(self, top: int, deadline: Deadline) -> TableIndex:
        ones = np.ones(len(self.counts))
        return counting.table(self.cluster, self.whole, self.model.counting, ones, top, deadline)

    def solve_blocks(
        self, blocks: list[Block], solve: Solver, keep: Callable[[Weights], None]
    ) -> None:
        def save_columns(file: Path) -> None:
            columns = self._columns(file)
            arrays = [columns.data, columns.indices, columns.indptr]
            archive.write(file.with_suffix(".columns"), {"arrays": arrays, "shape": columns.shape})

        def solve_some(some: list[Block]) -> list[Weights]:
            items = [np.concatenate(block) for block in some]
            grams = [np.zeros((len(own),) * 2, np.float32) for own in items]
            for file in self.whole.files:
                tree = archive.read(file.with_suffix(".columns"), shared=True)
                columns = sparse.csc_array(tuple(tree["arrays"]), tuple(tree["shape"]))
                for own, gram in zip(items, grams, strict=True):
                    gram_of(columns[:, own], gram)
            return list(map(solve, some, grams, strict=True))

        self.cluster.map(save_columns, self.whole.files)
        tasks = max(-(-len(blocks) // BLOCKS_A_TASK), TASKS_A_CORE * self.cluster.width())
        # The first blocks have the most popular items, so each task takes early and late ones.
        shares = [blocks[first::tasks] for first in range(min(tasks, len(blocks)))]
        for solved in self.cluster.map(solve_some, shares) if blocks else ():
            for weights in solved:
                keep(weights)

    def _columns(self, file: Path) -> sparse.csc_array:
        return MatrixInMemory(self.model.counting(self.whole.shard(file))).columns
