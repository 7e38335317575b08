"""Items in blocks of close ones, each with a halo of the closest items outside it."""

import heapq

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.kernels import kernel


def around(near: TableIndex, counts: Floats, core: int, halo: int) -> list[tuple[Ints, Ints]]:
    """Each block's own items, and its halo. An item with no neighbour is in none."""
    graph = sparse.csr_array((near.values, near.targets, near.offsets), (len(near),) * 2)
    # A rare item lists popular ones that do not list it, and must still be drawn to their block.
    graph = graph + graph.T
    seeds = np.argsort(-counts, kind="stable")
    seeds = seeds[np.diff(near.offsets)[seeds] > 0]
    order = _grow(graph.indptr, graph.indices, graph.data, seeds, core)
    cores = Histories(np.append(np.arange(0, len(order), core), len(order)), order)
    asked = Triggers(cores.offsets, order, np.ones(len(order)))
    halos = near.search(asked, halo, Filter(None, cores)).rows
    return [(cores[at], rows[rows != NO_ITEM]) for at, rows in enumerate(halos)]


@kernel
def _grow(offsets: Ints, others: Ints, weights: Floats, seeds: Ints, size: int) -> Ints:
    """A block starts from the first free seed, and takes the free item most tied to it so far."""
    order, ties = np.empty(len(seeds), np.int32), np.zeros(len(offsets) - 1)
    free, seed = np.ones(len(ties), np.bool_), 0
    for first in range(0, len(order), size):
        waiting = [(0.0, np.int64(0)) for _ in range(0)]
        for at in range(first, min(first + size, len(order))):
            while len(waiting) and not free[waiting[0][1]]:
                heapq.heappop(waiting)
            while not free[seeds[seed]]:
                seed += 1
            order[at] = item = waiting[0][1] if len(waiting) else seeds[seed]
            free[item] = False
            for edge in range(offsets[item], offsets[item + 1]):
                other = np.int64(others[edge])
                if free[other]:
                    ties[other] += weights[edge]
                    heapq.heappush(waiting, (-ties[other], other))
        for entry in waiting:
            ties[entry[1]] = 0
    return order
