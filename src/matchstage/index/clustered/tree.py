"""The tree and how it is built: a root, groups under it, cells under those, and then the items.

Entries are numbered level by level, so a node's children are a run of numbers. Each node keeps its
children's points (a cluster's is its mean) as bytes, on a scale that spans just those children.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints, read_only
from matchstage.data.histories import offsets_of
from matchstage.index.kmeans import cluster, partition, points
from matchstage.index.lanes import WIDEST
from matchstage.kernels import kernel
from matchstage.machine import available_memory, in_parallel, require_memory
from matchstage.storage import large

GROUPS_PER_ROOT_ITEM = 0.5
"""There are this many times √items groups."""
ITEMS_A_CELL = 56
MOST_CELLS_A_GROUP = 2_048
CELL_ROUNDS = 5
BYTES_A_WAVE = 2**31


class Tree(NamedTuple):
    starts: Ints
    """Node v's children are the entries from starts[v] up to starts[v + 1]: (nodes + 1,)."""
    codes: Ints
    """Node v's children as a table of bytes, (n + 1, children), from starts[v]·(n + 1)."""
    scales: Floats
    """A coordinate is scales[v, 0] + scales[v, 1]·code: (nodes, 2, n + 1)."""
    spreads: Floats
    """Over a node's items: the deviation of a coordinate, the length, the deviation of the bias."""
    rows: Ints
    """Entry nodes + i is the item rows[i]."""


def grow(vectors: Floats, bias: Floats) -> Tree:
    items, width = len(bias), vectors.shape[1] + 1
    needed = items * (width * (1 + 8 / ITEMS_A_CELL) + 12)
    require_memory(needed, "The clustered index", "Use fewer items or a larger machine.")
    groups = max(round(GROUPS_PER_ROOT_ITEM * items**0.5), 1)
    metric, centres, labels = partition(vectors, bias, groups)
    sizes = np.bincount(labels, minlength=groups)
    cells = 1 + groups + offsets_of(np.minimum(-(-sizes // ITEMS_A_CELL), MOST_CELLS_A_GROUP))
    nodes, firsts = int(cells[-1]), offsets_of(sizes)
    tree = Tree(
        np.concatenate([[1], cells[:-1], np.full(nodes - groups, nodes + items)]).astype(np.int32),
        np.zeros((nodes + items) * width + WIDEST, np.uint8),
        np.zeros((nodes, 2, width), np.float32),
        np.zeros((3, nodes + WIDEST), np.float32),
        np.empty(items, np.int32),
    )

    def fill(wave: Ints) -> None:
        rows = np.flatnonzero((labels >= wave[0]) & (labels <= wave[-1]))
        source = read_only(vectors if len(rows) == items else large.take(vectors, rows))
        biases, order = read_only(bias[rows]), np.argsort(labels[rows], kind="stable")

        def fill_group(group: int) -> None:
            members = order[firsts[group] - firsts[wave[0]] :][: sizes[group]]
            found, bounds = points(source, biases, members), (*cells[group:][:2], firsts[group])
            _fill_group(tree, 1 + group, found, rows[members], metric, bounds, centres[group])

        in_parallel(fill_group, wave[sizes[wave] > 0].tolist())

    # Each wave of groups costs one pass over the vectors, where reading by group would seek.
    waves = firsts[:-1] * 4 * width // min(BYTES_A_WAVE, available_memory() // 4)
    for wave in np.split(np.arange(groups), np.flatnonzero(np.diff(waves)) + 1):
        fill(wave)
    _encode(tree, 0, 1, centres)
    return Tree(*map(read_only, tree))


@kernel
def _fill_group(
    tree: Tree, node: int, found: Floats, rows: Ints, metric: Floats,
    bounds: tuple[int, int, int], mean: Floats,
) -> None:  # fmt: skip
    """`bounds` are the group's first cell, the next group's, and its first place in `tree.rows`."""
    first_cell, end_cell, first = bounds
    centres, labels = cluster(found, metric, end_cell - first_cell, CELL_ROUNDS)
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
    for cell in range(len(centres)):
        entry = tree.starts[first_cell + cell] = len(tree.scales) + first + start
        if ends[cell] > start:
            _describe(tree, first_cell + cell, ordered[start : ends[cell]], centres[cell])
            _encode(tree, first_cell + cell, entry, ordered[start : ends[cell]])
        start = ends[cell]
    _describe(tree, node, ordered, mean)
    _encode(tree, node, first_cell, centres)


@register_jitable
def _describe(tree: Tree, node: int, members: Floats, mean: Floats) -> None:
    """Sets the node's spreads, and `mean`."""
    count, n = len(members), len(mean) - 1
    sums, squares = np.zeros(n + 1), np.zeros(n + 1)
    for at in range(count):
        for j in range(n + 1):
            away = np.float64(members[at, j] - members[0, j])
            sums[j] += away
            squares[j] += away * away
    variance = length = 0.0
    for j in range(n + 1):
        mean[j] = members[0, j] + sums[j] / count
        squares[j] = max(squares[j] / count - (sums[j] / count) ** 2, 0)
        variance += squares[j] * (j < n)
        length += np.float64(mean[j]) ** 2 * (j < n)
    tree.spreads[0, node] = np.sqrt(variance / max(n, 1))
    tree.spreads[1, node] = np.sqrt(variance + length)
    tree.spreads[2, node] = np.sqrt(squares[n])


@kernel
def _encode(tree: Tree, node: int, first: int, children: Floats) -> None:
    (count, width), low, step = children.shape, tree.scales[node, 0], tree.scales[node, 1]
    high, inverse = children[0].copy(), np.zeros(width, np.float32)
    for j in range(width):
        low[j] = high[j]
    for at in range(count):
        for j in range(width):
            low[j], high[j] = min(low[j], children[at, j]), max(high[j], children[at, j])
    for j in range(width):
        step[j] = (high[j] - low[j]) / 255
        inverse[j] = 1 / max(step[j], 1e-30)
    for j in range(width):
        codes = tree.codes[first * width + j * count :]
        for at in range(count):
            codes[at] = np.int32((children[at, j] - low[j]) * inverse[j] + np.float32(0.5))
    if first < len(tree.scales):
        # Rounding moves a cluster's mean, which is as if its items lay further out.
        moved = np.sqrt((step[:-1] ** 2).sum() / max(width - 1, 1) / 12)
        for child in range(first, first + count):
            tree.spreads[0, child] = np.hypot(tree.spreads[0, child], moved)
            tree.spreads[2, child] = np.hypot(tree.spreads[2, child], step[-1] / np.sqrt(12))
