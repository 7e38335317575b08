"""The search: open the most promising nodes until none can improve the list.

A node's promise is its mean's score plus a margin of some deviations of its items' scores. So the
work follows the query, k and the filter, where a fixed number of probes suits only the average.

Within a node the score is nearly linear. Its children are ranked by the tangent at its mean, with
A's mean eigenvalue for the curvature: n multiply-adds each, where yᵀAy would take n².
"""

from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.approximate.clustered.tree import Tree
from matchstage.index.filters import Sieve, barred_items, barred_slots, passes
from matchstage.index.kernels.candidate_buffer import (
    BOTTOM,
    Pool,
    add,
    cut_for,
    new_pool,
    split,
    trim,
)
from matchstage.index.kernels.gradients import Scorer, four_of, new_scorer, set_query, tangents
from matchstage.index.kernels.rescoring import write_list
from matchstage.index.kernels.simd import (
    WIDTH,
    above,
    count_from,
    first_lanes,
    fma,
    load,
    load_bytes,
    prefetch,
    repeat,
    splat,
    total,
)
from matchstage.kernels import inlined, kernel

LEAST_OPENED = 4
"""A round opens this many nodes, or a quarter as many as all the rounds before it."""
STRETCH, MOST_STRETCH = 0.1, 1.4
"""A filter widens the search: it may leave only clusters' edges, and scores that lie closer."""
CHANCE = 1.5
"""A filter that stops up to this many times its share of good items may be a random one."""
DECLINED = -2
MOST_PREFETCHED = 4_096
GROUP_COST, NODE_COST, RESCORING_COST = 8, 64, 24
"""As so many children scanned."""


class Workspace(NamedTuple):
    waiting: Pool
    opening: Pool
    found: Pool
    weights: Floats
    """Of each row of the open node's codes."""


@kernel
def search(
    arrays: Any, knobs: tuple[float, float, float, float, float],
    linear: Floats, matrices: Floats, sieve: Sieve, rows: Ints, scores: Floats,
) -> tuple[int, int]:  # fmt: skip
    """Fills `rows` and `scores`. Returns the work done, and how many queries were DECLINED."""
    group_margin, cell_margin, depth, allowed_share, least_convexity = knobs
    vectors, bias, tree = arrays[0], arrays[1], Tree(*arrays[2:])
    most = min(int(rows.shape[1] * depth * MOST_STRETCH**3) + 3, len(bias))
    (nodes, _, width), found = tree.scales.shape, new_pool(2 * most + 4 * WIDTH)
    usual = Workspace(new_pool(nodes), new_pool(nodes), found, np.empty(width, np.float32))
    scorer, work, declined, k = new_scorer(width - 2, matrices), 0, 0, rows.shape[1]
    for query in range(len(linear)):
        set_query(scorer, linear, matrices, query)
        curvature, norm = shape = _curvature_and_norm(scorer)
        if curvature * scorer.n < least_convexity * norm:
            rows[query, 0], declined = DECLINED, declined + 1
            continue
        slots = barred_slots(sieve, query)
        passed_over = (1 + len(barred_items(sieve, query)) / k) / allowed_share
        stretch = min(passed_over**STRETCH, MOST_STRETCH)
        wanted, space = min(int(k * depth * stretch**3) + 2, most), usual
        for again in (False, True):
            margins = stretch * group_margin, stretch * cell_margin
            count, scanned, (passed, stopped) = _walk(
                tree, scorer, shape, margins, wanted, sieve, slots, space
            )
            work += scanned + GROUP_COST * tree.starts[0]
            # A filter that takes the query's own best leaves a list from far down, where scores
            # lie much closer than in calibration.
            taken = int(stopped - CHANCE * passed * (1 / allowed_share - 1))
            if again or taken <= k:
                break
            wanted, stretch = min(wanted + taken // 2, len(bias)), MOST_STRETCH
            space = Workspace(
                usual.waiting, usual.opening, new_pool(2 * wanted + 4 * WIDTH), usual.weights
            )
        best = space.found.entries[:count]
        for at in range(count):
            best[at] = tree.rows[best[at] - nodes]
        write_list(scorer, vectors, bias, best, rows[query], scores[query])
        work += RESCORING_COST * count
    return work, declined


@inlined
def _walk(
    tree: Tree, scorer: Scorer, shape: Any, margins: tuple[float, float], wanted: int,
    sieve: Sieve, slots: Ints, space: Workspace,
) -> tuple[int, int, tuple[int, int]]:  # fmt: skip
    """Leaves the best items in `space.found`.

    Returns their count, the work done, and how many items the filter passed and stopped.
    """
    (curvature, size), groups, opening = shape, tree.starts[0], space.opening
    passed = stopped = 0
    _rank_groups(tree, scorer, size, margins[0], space.waiting)
    waiting, held, opened, work, floor = np.int64(groups), 0, 0, 0, BOTTOM
    while True:
        least, cut = max(LEAST_OPENED, opened // 4), BOTTOM
        if waiting > 2 * least:
            cut, _ = cut_for(space.waiting, waiting, least, 2 * least)
        waiting, count = split(space.waiting, waiting, floor, cut, opening)
        if not count:
            return held, work, (passed, stopped)
        for at in range(count):
            if at % 4 == 0:
                _fetch(tree, opening.entries, at, count)
                four = four_of(opening.entries, at, count)
                values, squares = tangents(scorer, tree.scales, four, 2 * len(space.weights))
            if opening.scores[at] <= floor:
                continue
            node = opening.entries[at]
            value = values[at % 4] + _weigh(tree, node, scorer, at % 4, curvature, space.weights)
            if node < groups:
                slope = _slope(tree, node, squares[at % 4], size)
                waiting = _add_cells(tree, node, value, slope, margins[1], floor, space, waiting)
            else:
                held, floor, tested = _add_items(
                    tree, node, value, floor, wanted, sieve, slots, space, held
                )
                passed, stopped = passed + tested[0], stopped + tested[1]
            work += NODE_COST + tree.starts[node + 1] - tree.starts[node]
        opened += count
        if held > wanted + wanted // 16 or (held >= wanted and floor == BOTTOM):
            held, floor = trim(space.found, held, wanted)


@inlined
def _curvature_and_norm(scorer: Scorer) -> tuple[Any, Any]:
    """A's mean eigenvalue, and its Frobenius norm."""
    trace, squares = np.float32(0), splat(0.0)
    for i in range(len(scorer.matrix)):
        trace += scorer.matrix[i, i]
    for at in range(0, scorer.matrix.size, WIDTH):
        squares = fma(load(scorer.matrix, at), load(scorer.matrix, at), squares)
    return trace / np.float32(scorer.n), np.sqrt(total(squares))


@inlined
def _slope(tree: Tree, node: int, squared: Any, size: Any) -> Any:
    """The length of the gradient at a typical item of the node, from that at its mean."""
    drift = np.float32(2) * size * tree.spreads[0, node]
    return np.sqrt(squared + drift * drift)


@inlined
def _rank_groups(tree: Tree, scorer: Scorer, size: Any, margin: float, waiting: Pool) -> None:
    groups = tree.starts[0]
    for group in range(groups):
        waiting.entries[group] = group
    for first in range(0, groups, 4):
        four = four_of(waiting.entries, first, groups)
        values, squares = tangents(scorer, tree.scales, four, 2 * (scorer.n + 2))
        for at in range(4):
            group = four[at]
            deviation = _slope(tree, group, squares[at], size) * tree.spreads[0, group]
            promise = np.float32(margin) * (deviation + tree.spreads[1, group])
            waiting.scores[group] = values[at] + tree.scales[group, 0, scorer.n] + promise


@inlined
def _fetch(tree: Tree, nodes: Ints, at: int, count: int) -> None:
    width = tree.scales.shape[2]
    for node in nodes[at + 4 * (at > 0) : min(at + 8, count)]:
        for j in range(0, 2 * width + 15, 16):
            prefetch(tree.scales, node * 2 * width + j)
        prefetch(tree.starts, node)
    for node in nodes[at : min(at + 4, count)]:
        first, end = tree.starts[node], tree.starts[node + 1]
        for j in range(0, min((end - first) * width, MOST_PREFETCHED) + 63, 64):
            prefetch(tree.codes, first * width + j)


@inlined
def _weigh(
    tree: Tree, node: int, scorer: Scorer, point: int, curvature: Any, weights: Floats
) -> Any:
    """Sets `weights`, and returns the node's mean bias."""
    n, step, gradient = scorer.n, tree.scales[node, 1], scorer.gradients[point]
    for j in range(n):
        weights[j] = gradient[j] * step[j]
    weights[n], weights[n + 1] = step[n], curvature * step[n + 1]
    return tree.scales[node, 0, n]


@inlined
def _scan(tree: Tree, node: int, child: int, value: Any, weights: Floats) -> Any:
    """The estimated scores of four registers of children."""
    first = tree.starts[node]
    count, at = tree.starts[node + 1] - first, first * (len(weights) - 1) + child
    a = b = c = d = splat(value)
    for j in range(len(weights)):
        weight, row = repeat(weights, j), at + j * count
        a = fma(load_bytes(tree.codes, row), weight, a)
        b = fma(load_bytes(tree.codes, row + WIDTH), weight, b)
        c = fma(load_bytes(tree.codes, row + 2 * WIDTH), weight, c)
        d = fma(load_bytes(tree.codes, row + 3 * WIDTH), weight, d)
    return a, b, c, d


@inlined
def _add_cells(
    tree: Tree, group: int, value: Any, slope: Any, margin: float, floor: Any,
    space: Workspace, waiting: int,
) -> int:  # fmt: skip
    spreads, end = tree.spreads, tree.starts[group + 1]
    for first in range(tree.starts[group], end, 4 * WIDTH):
        scores = _scan(tree, group, first, value, space.weights)
        for part in range(4):
            cell = first + part * WIDTH
            deviation = fma(load(spreads, cell), slope, load(spreads, spreads.shape[1] + cell))
            promise = fma(deviation, margin, scores[part])
            good = above(promise, floor) & first_lanes(end - cell)
            waiting = add(space.waiting, waiting, promise, count_from(cell), good)
    return waiting


@inlined
def _add_items(
    tree: Tree, cell: int, value: Any, floor: Any, wanted: int, sieve: Sieve, slots: Ints,
    space: Workspace, held: int,
) -> tuple[int, Any, tuple[int, int]]:  # fmt: skip
    nodes, found, end = len(tree.scales), space.found, tree.starts[cell + 1]
    passed = stopped = 0
    for first in range(tree.starts[cell], end, 4 * WIDTH):
        scores, count = _scan(tree, cell, first, value, space.weights), held
        for part in range(4):
            item = first + part * WIDTH
            good = above(scores[part], floor) & first_lanes(end - item)
            count = add(found, count, scores[part], count_from(item), good)
        if len(sieve[0]) == 0 and len(slots) == 1:
            held = count
        passed -= held
        for at in range(held, count):
            entry = found.entries[at]
            found.scores[held], found.entries[held] = found.scores[at], entry
            held += passes(sieve, slots, tree.rows[entry - nodes])
        passed, stopped = passed + held, stopped + count - held
        if held > 2 * wanted:
            held, floor = trim(found, held, wanted)
    return held, floor, (passed, stopped)
