"""Builds the tree of the clustered index: groups, cells within them, and items within those.

Entries are numbered level by level, so a node's children have consecutive numbers. A node stores
each child (for a cell, its mean) as n + 2 bytes: its offset from the node's mean in the n
coordinates and the bias, and then its squared distance from that mean.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints, read_only
from matchstage.index.approximate.kmeans import cluster, partition, points
from matchstage.index.base import Queries
from matchstage.kernels import kernel
from matchstage.machine import available_memory, in_parallel, require_memory
from matchstage.ragged import offsets_of
from matchstage.storage import large

GROUPS_PER_ROOT_ITEM = 0.18
"""There are this many times √items groups."""
ITEMS_A_CELL = 100
MOST_CELLS_A_GROUP = 1_024
CELL_ROUNDS = 6
BYTES_A_PASS = 2**31
PADDING = 64
"""Spare elements after an array that is read with SIMD. This many is enough for any CPU."""


class Tree(NamedTuple):
    """Holds the tree as arrays. Its nodes are the groups and then the cells."""

    starts: Ints
    """Node v's children are the entries from starts[v] up to starts[v + 1]: (nodes + 1,)."""
    codes: Ints
    """Node v's children as (n + 2, children) signed bytes, from starts[v]·(n + 2)."""
    scales: Floats
    """A child is scales[v, 0] + scales[v, 1]·code: (nodes, 2, n + 2)."""
    spreads: Floats
    """Standard deviations of a node's items, in an average coordinate and the bias: (2, nodes)."""
    rows: Ints
    """Entry nodes + i is the item rows[i]."""


def build_tree(vectors: Floats, bias: Floats, sample: Queries) -> Tree:
    """Clusters the items. The sample shows how much the bias matters beside the vectors."""
    items, width = len(bias), vectors.shape[1] + 2
    needed = items * (width * (1 + 8 / ITEMS_A_CELL) + 12)
    require_memory(needed, "The clustered index", "Use fewer items or a larger machine.")
    groups = max(round(GROUPS_PER_ROOT_ITEM * items**0.5), 1)
    metric, _, labels = partition(vectors, bias, sample, groups)
    sizes = np.sum([np.bincount(labels[run], minlength=groups) for run in large.runs(vectors)], 0)
    cells = groups + offsets_of(np.minimum(-(-sizes // ITEMS_A_CELL), MOST_CELLS_A_GROUP))
    nodes, firsts = int(cells[-1]), offsets_of(sizes)
    tree = Tree(
        np.concatenate([cells[:-1], np.full(nodes + 1 - groups, nodes + items)]).astype(np.int32),
        np.zeros((nodes + items) * width + PADDING, np.int8),
        np.zeros((nodes, 2, width), np.float32),
        np.zeros((2, nodes + PADDING), np.float32),
        np.empty(items, np.int32),
    )

    def fill(batch: Ints) -> None:
        rows = np.flatnonzero((labels >= batch[0]) & (labels <= batch[-1]))
        source = read_only(vectors if len(rows) == items else large.take(vectors, rows))
        biases, order = read_only(bias[rows]), np.argsort(labels[rows], kind="stable")

        def fill_group(group: int) -> None:
            members = order[firsts[group] - firsts[batch[0]] :][: sizes[group]]
            found = points(source, biases, members)
            _fill_group(tree, group, found, rows[members], metric, cells, firsts[group])

        in_parallel(fill_group, batch[sizes[batch] > 0].tolist())

    # Each batch of groups reads the vectors once, in order. Reading group by group would seek.
    passes = firsts[:-1] * 4 * width // min(BYTES_A_PASS, available_memory() // 4)
    for batch in np.split(np.arange(groups), np.flatnonzero(np.diff(passes)) + 1):
        fill(batch)
    return Tree(*map(read_only, tree))


@kernel
def _fill_group(
    tree: Tree, group: int, found: Floats, rows: Ints, metric: Floats, cells: Ints, first: int
) -> None:
    """Clusters a group's items into cells, and encodes both.

    `cells` holds each group's first cell, and `first` is this group's start in `tree.rows`.
    """
    centres, labels = cluster(found, metric, cells[group + 1] - cells[group], CELL_ROUNDS)
    ends = np.zeros(len(centres) + 1, np.int64)
    for label in labels:
        ends[label + 1] += 1
    ends, ordered = np.cumsum(ends), np.empty_like(found)
    for at, label in enumerate(labels):
        for j in range(len(metric)):
            ordered[ends[label], j] = found[at, j]
        tree.rows[first + ends[label]] = rows[at]
        ends[label] += 1
    start = 0
    for at in range(len(centres)):
        cell, members = cells[group] + at, ordered[start : ends[at]]
        tree.starts[cell] = len(tree.scales) + first + start
        if len(members):
            _set_mean_and_spreads(tree, cell, members)
            _encode(tree, cell, members)
        start = ends[at]
    _set_mean_and_spreads(tree, group, ordered)
    _encode(tree, group, centres)


@register_jitable
def _set_mean_and_spreads(tree: Tree, node: int, members: Floats) -> None:
    """Stores the mean and the standard deviations of the node's items."""
    count, n = len(members), members.shape[1] - 1
    sums, squares = np.zeros(n + 1), np.zeros(n + 1)
    for at in range(count):
        for j in range(n + 1):
            away = np.float64(members[at, j] - members[0, j])
            sums[j] += away
            squares[j] += away * away
    variance = 0.0
    for j in range(n + 1):
        tree.scales[node, 0, j] = members[0, j] + sums[j] / count
        squares[j] = max(squares[j] / count - (sums[j] / count) ** 2, 0)
        variance += squares[j] * (j < n)
    tree.spreads[0, node], tree.spreads[1, node] = np.sqrt(variance / n), np.sqrt(squares[n])


@register_jitable
def _encode(tree: Tree, node: int, children: Floats) -> None:
    """Quantises the children's offsets from the node's mean to bytes."""
    (count, width), mean, step = children.shape, tree.scales[node, 0], tree.scales[node, 1]
    table = np.zeros((width + 1, count), np.float32)
    for j in range(width):
        for at in range(count):
            table[j, at] = children[at, j] - mean[j]
    for j in range(width - 1):
        for at in range(count):
            table[width, at] += table[j, at] * table[j, at]
    for j in range(width + 1):
        furthest, codes = np.float32(0), tree.codes[tree.starts[node] * (width + 1) + j * count :]
        for at in range(count):
            furthest = max(furthest, abs(table[j, at]))
        step[j] = furthest / 127
        inverse = np.float32(1 / max(step[j], 1e-36))
        for at in range(count):
            codes[at] = np.int32(np.rint(table[j, at] * inverse))
