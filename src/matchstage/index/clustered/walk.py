"""The search: open the most promising nodes until none can improve the list.

A node's promise is its mean's score plus some deviations of its items' scores. So the work follows
the query, k and the filter, where a fixed number of probes would suit only the average query.
"""

from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.clustered.pools import (
    BOTTOM,
    Pool,
    add,
    cut_for,
    first_lanes,
    new_pool,
    split,
    trim,
)
from matchstage.index.clustered.tree import Tree
from matchstage.index.filters import Sieve, barred_table, passes
from matchstage.index.lanes import (
    WIDTH,
    above,
    count_from,
    fma,
    load,
    load_bytes,
    prefetch,
    repeat,
    store,
    whole_below,
)
from matchstage.index.rescoring import write_list
from matchstage.index.tiles import COLUMNS, PITCH, Scorer, new_scorer, score_tile, set_query
from matchstage.kernels import inlined, kernel

LEAST_OPENED = 3
"""A round opens this many nodes, or a quarter as many as all the rounds before it."""
MOST_PREFETCHED = 4_096


class Space(NamedTuple):
    waiting: Pool
    opening: Pool
    found: Pool
    entries: Ints
    """Of the tile's columns."""


@kernel
def search(
    arrays: Any, group_margin: float, cell_margin: float,
    linear: Floats, matrices: Floats, sieve: Sieve, rows: Ints, scores: Floats,
) -> int:  # fmt: skip
    """Fills `rows` and `scores`, and returns the number of entries scored."""
    vectors, bias, tree = arrays[0], arrays[1], Tree(*arrays[2:])
    nodes, k = len(tree.scales), rows.shape[1]
    # The few extra cover what rounding to bytes does to the order.
    wanted = k + k // 32 + 2
    found = new_pool(3 * wanted + 2 * COLUMNS)
    space = Space(new_pool(nodes), new_pool(nodes), found, np.empty(PITCH, np.int32))
    scorer, work = new_scorer(vectors.shape[1], matrices), 0
    for query in range(len(linear)):
        set_query(scorer, linear, matrices, query)
        table = barred_table(sieve, query)
        count, scored = _walk(
            tree, scorer, (group_margin, cell_margin), wanted, sieve, table, space
        )
        for at in range(count):
            found.entries[at] = tree.rows[found.entries[at] - nodes]
        write_list(scorer, vectors, bias, found.entries[:count], rows[query], scores[query])
        work += scored + count
    return work


@inlined
def _walk(
    tree: Tree, scorer: Scorer, margins: tuple[float, float], wanted: int,
    sieve: Sieve, table: Ints, space: Space,
) -> tuple[int, int]:  # fmt: skip
    """Leaves the best items in `space.found`. Returns their count and the entries scored."""
    slopes, most, floor = _slopes(scorer), wanted + wanted // 16, BOTTOM
    opening, count = space.opening, 1
    opening.scores[0], opening.entries[0] = np.inf, 0
    waiting = held = opened = scored = 0
    while count:
        _fetch(tree, opening.entries[0])
        at = node = child = end = 0
        while at < count or child < end:
            filled = 0
            while filled <= COLUMNS - WIDTH and (at < count or child < end):
                if child < end:
                    _decode(tree, node, child, slopes, margins[min(node, 1)], scorer.tile, filled)
                    store(space.entries, filled, count_from(child))
                    filled, child = filled + min(WIDTH, end - child), child + WIDTH
                    continue
                if opening.scores[at] > floor:
                    node = opening.entries[at]
                    child, end = tree.starts[node], tree.starts[node + 1]
                at += 1
                if at < count:
                    _fetch(tree, opening.entries[at])
            score_tile(scorer, filled)
            waiting, held = _sort_out(
                tree, scorer, filled, floor, sieve, table, space, waiting, held
            )
            scored += filled
            if held > 2 * wanted:
                held, floor = trim(space.found, held, wanted, most)
        if held > most or (held >= wanted and floor == BOTTOM):
            held, floor = trim(space.found, held, wanted, most)
        opened += count
        least, cut = max(LEAST_OPENED, opened // 4), BOTTOM
        if waiting > 2 * least:
            cut, _ = cut_for(space.waiting, waiting, least, 2 * least)
        waiting, count = split(space.waiting, waiting, floor, cut, opening)
    return held, scored


@inlined
def _slopes(scorer: Scorer) -> tuple[float, float]:
    """Near an item of length r, the score's gradient is about slopes[0] + r·slopes[1] long."""
    linear = quadratic = 0.0
    for i in range(scorer.n):
        linear += np.float64(scorer.linear[i]) ** 2
    for i in range(len(scorer.folded)):
        row = np.float32(0)
        for j in range(i + 1):
            row += scorer.folded[i, j] * scorer.folded[i, j]
        quadratic += row + np.float64(scorer.folded[i, i]) ** 2
    return np.sqrt(linear), np.sqrt(quadratic)


@inlined
def _fetch(tree: Tree, node: int) -> None:
    width, first, end = tree.scales.shape[2], tree.starts[node], tree.starts[node + 1]
    for at in range(0, 2 * width + 15, 16):
        prefetch(tree.scales, node * 2 * width + at)
    for at in range(0, min((end - first) * width, MOST_PREFETCHED) + 63, 64):
        prefetch(tree.codes, first * width + at)
    if first >= len(tree.scales):
        for at in range(first, min(end, first + COLUMNS) + 15, 16):
            prefetch(tree.rows, at - len(tree.scales))


@inlined
def _decode(
    tree: Tree, node: int, child: int, slopes: tuple[float, float], margin: float,
    tile: Floats, column: int,
) -> None:  # fmt: skip
    """WIDTH of a node's children into the tile. A cluster's margin goes into its bias."""
    (nodes, _, width), first = tree.scales.shape, tree.starts[node]
    count, codes, low = tree.starts[node + 1] - first, first * (width - 1) + child, node * 2 * width
    for j in range(width):
        code, step = load_bytes(tree.codes, codes + j * count), repeat(tree.scales, low + width + j)
        store(tile, j * PITCH + column, fma(code, step, repeat(tree.scales, low + j)))
    if child < nodes:
        pitch, bias = tree.spreads.shape[1], (width - 1) * PITCH + column
        slope = fma(load(tree.spreads, pitch + child), slopes[1], slopes[0])
        deviation = fma(load(tree.spreads, child), slope, load(tree.spreads, 2 * pitch + child))
        store(tile, bias, fma(deviation, margin, load(tile, bias)))


@inlined
def _sort_out(
    tree: Tree, scorer: Scorer, filled: int, floor: Any, sieve: Sieve, table: Ints,
    space: Space, waiting: int, held: int,
) -> tuple[int, int]:  # fmt: skip
    """Of the tile's entries above the floor, clusters wait and items that pass are held."""
    nodes, found, end = len(tree.scales), space.found, held
    for at in range(0, filled, WIDTH):
        scores, entries = load(scorer.scores, at), load(space.entries, at)
        good, clusters = (
            above(scores, floor) & first_lanes(filled - at),
            whole_below(entries, nodes),
        )
        waiting = add(space.waiting, waiting, scores, entries, good & clusters)
        end = add(found, end, scores, entries, good & ~clusters)
    if len(sieve[0]) == 0 and len(table) == 1:
        return waiting, end
    for at in range(held, end):
        entry = found.entries[at]
        found.scores[held], found.entries[held] = found.scores[at], entry
        held += passes(sieve, table, tree.rows[entry - nodes])
    return waiting, held
