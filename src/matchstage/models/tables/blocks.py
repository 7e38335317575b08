"""Groups similar items into blocks for sparse EASE, each with its nearest items outside it."""

import heapq

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.kernels import kernel
from matchstage.ragged import Ragged


def partition(near: TableIndex, counts: Floats, size: int, outside: int) -> list[tuple[Ints, Ints]]:
    """Returns each block's `size` items, and the `outside` items that are nearest to it.

    `near` holds each item's neighbours, and `counts` its popularity. An item with no neighbour is
    in no block.
    """
    graph = sparse.csr_array((near.values, near.targets, near.offsets), (len(near),) * 2)
    # A rare item lists popular ones that do not list it, and must still be drawn to their block.
    graph = graph + graph.T
    seeds = np.argsort(-counts, kind="stable")
    seeds = seeds[np.diff(near.offsets)[seeds] > 0]
    order = _order_by_block(graph.indptr, graph.indices, graph.data, seeds, size)
    members = Ragged(np.append(np.arange(0, len(order), size), len(order)), order)
    queries = Triggers(members.offsets, order, np.ones(len(order)))
    nearest = near.search(queries, outside, Filter(None, members)).rows
    return [(members[at], rows[rows != NO_ITEM]) for at, rows in enumerate(nearest)]


@kernel
def _order_by_block(offsets: Ints, others: Ints, weights: Floats, seeds: Ints, size: int) -> Ints:
    """Orders the items so that every `size` in a row are a block.

    A block starts at the first free seed, and keeps adding the free item most linked to it so far.
    """
    order, links = np.empty(len(seeds), np.int32), np.zeros(len(offsets) - 1)
    free, seed = np.ones(len(links), np.bool_), 0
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
                    links[other] += weights[edge]
                    heapq.heappush(waiting, (-links[other], other))
        for entry in waiting:
            links[entry[1]] = 0
    return order
