"""Searches the tree best first: it opens nodes by priority until none can improve the list.

A node's priority is its mean's score, plus a margin of some standard deviations of its items'
scores. So the work adapts to the query, k and the filter. A fixed number of probes would not.

Within a node the score is nearly linear. Its children are ranked by the gradient at its mean, with
A's mean eigenvalue for the curvature. That takes n multiply-adds each, where yᵀAy would take n².
"""

from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.approximate.clustered.tree import Tree
from matchstage.index.filters import FilterArrays, allows, barred_items, barred_set, passes
from matchstage.index.kernels.candidate_buffer import (
    NO_THRESHOLD,
    CandidateBuffer,
    add,
    find_threshold,
    new_buffer,
    split,
    trim,
)
from matchstage.index.kernels.gradients import Scorer, new_scorer, next_four, score_four, set_query
from matchstage.index.kernels.rescoring import write_list
from matchstage.index.kernels.simd import (
    WIDTH,
    above,
    count_from,
    first_mask,
    fma,
    load,
    load_bytes,
    load_splat,
    prefetch,
    splat,
    total,
)
from matchstage.kernels import inlined, kernel

LEAST_OPENED = 4
"""A round opens this many nodes, or a quarter as many as all the rounds before it."""
WIDENING_POWER, MOST_WIDENING = 0.1, 1.4
"""A filter widens the search: it may leave only clusters' edges, and scores that lie closer."""
RANDOM_FILTER_SLACK = 1.5
"""A filter counts as random if it rejects at most this many times its share of the good items."""
NEEDS_EXACT = -2
"""As a list's first row, it marks a query that the caller must search exactly."""
CLOSED = np.float32(-np.inf)
"""As a node's spread in the bias, it gives the node a priority that no search reaches."""
MOST_PREFETCHED = 4_096
GROUP_COST, NODE_COST, RESCORING_COST = 8, 64, 24
"""Costs, in units of one child scanned."""


class Workspace(NamedTuple):
    """Holds the nodes that wait, the nodes being opened, and the items found."""

    waiting: CandidateBuffer
    opening: CandidateBuffer
    found: CandidateBuffer
    weights: Floats
    """The weight of each row of the open node's codes."""


@kernel
def search(
    arrays: Any, settings: tuple[float, float, float, float, float],
    linear: Floats, matrices: Floats, filters: FilterArrays, rows: Ints, scores: Floats,
) -> tuple[int, int]:  # fmt: skip
    """Fills `rows` and `scores`. Returns the work done, and how many queries are NEEDS_EXACT."""
    group_margin, cell_margin, depth, allowed_share, least_convexity = settings
    vectors, bias, tree = arrays[0], arrays[1], Tree(*arrays[2:])
    most = min(int(rows.shape[1] * depth * MOST_WIDENING**3) + 3, len(bias))
    (nodes, _, width), found = tree.scales.shape, new_buffer(2 * most + 4 * WIDTH)
    usual = Workspace(new_buffer(nodes), new_buffer(nodes), found, np.empty(width, np.float32))
    scorer, work, left_over, k = new_scorer(width - 2, matrices), 0, 0, rows.shape[1]
    for query in range(len(linear)):
        set_query(scorer, linear, matrices, query)
        curvature, norm = shape = _curvature_and_norm(scorer)
        if curvature * scorer.n < least_convexity * norm:
            rows[query, 0], left_over = NEEDS_EXACT, left_over + 1
            continue
        slots = barred_set(filters, query)
        passed_over = (1 + len(barred_items(filters, query)) / k) / allowed_share
        widening = min(passed_over**WIDENING_POWER, MOST_WIDENING)
        wanted, space = min(int(k * depth * widening**3) + 2, most), usual
        for again in (False, True):
            margins = widening * group_margin, widening * cell_margin
            count, scanned, (passed, stopped) = _search_one(
                tree, scorer, shape, margins, wanted, filters, slots, space
            )
            work += scanned + GROUP_COST * tree.starts[0]
            # If the filter rejects the query's best items, the list comes from far down, where
            # scores lie much closer than in calibration. So search again, more widely.
            taken = int(stopped - RANDOM_FILTER_SLACK * passed * (1 / allowed_share - 1))
            if again or taken <= k:
                break
            wanted, widening = min(wanted + taken // 2, len(bias)), MOST_WIDENING
            space = Workspace(
                usual.waiting, usual.opening, new_buffer(2 * wanted + 4 * WIDTH), usual.weights
            )
        best = space.found.entries[:count]
        for at in range(count):
            best[at] = tree.rows[best[at] - nodes]
        write_list(scorer, vectors, bias, best, rows[query], scores[query])
        work += RESCORING_COST * count
    return work, left_over


@kernel
def close_empty(starts: Ints, rows: Ints, filters: FilterArrays, spreads: Floats) -> None:
    """Closes the nodes that have no allowed item, in a copy of a tree's `spreads`."""
    nodes, groups = len(starts) - 1, starts[0]
    for node in range(nodes - 1, -1, -1):
        child, end = starts[node], starts[node + 1]
        if node < groups:
            while child < end and spreads[1, child] == CLOSED:
                child += 1
        else:
            while child < end and not allows(filters, rows[child - nodes]):
                child += 1
        if child >= end:
            spreads[1, node] = CLOSED


@inlined
def _search_one(
    tree: Tree, scorer: Scorer, shape: Any, margins: tuple[float, float], wanted: int,
    filters: FilterArrays, slots: Ints, space: Workspace,
) -> tuple[int, int, tuple[int, int]]:  # fmt: skip
    """Leaves one query's best items in `space.found`.

    Returns their count, the work done, and how many items the filter passed and rejected.
    """
    (curvature, norm), groups, opening = shape, tree.starts[0], space.opening
    passed = stopped = 0
    waiting = _rank_groups(tree, scorer, norm, margins[0], space.waiting)
    held, opened, work, threshold = 0, 0, 0, NO_THRESHOLD
    while True:
        least, cut = max(LEAST_OPENED, opened // 4), NO_THRESHOLD
        if waiting > 2 * least:
            cut, _ = find_threshold(space.waiting, waiting, least, 2 * least)
        waiting, count = split(space.waiting, waiting, threshold, cut, opening)
        if not count:
            return held, work, (passed, stopped)
        for at in range(count):
            if at % 4 == 0:
                _prefetch(tree, opening.entries, at, count)
                four = next_four(opening.entries, at, count)
                values, squares = score_four(scorer, tree.scales, four, 2 * len(space.weights))
            if opening.scores[at] <= threshold:
                continue
            node = opening.entries[at]
            value = values[at % 4] + _set_weights(
                tree, node, scorer, at % 4, curvature, space.weights
            )
            if node < groups:
                slope = _slope(tree, node, squares[at % 4], norm)
                waiting = _add_cells(
                    tree, node, value, slope, margins[1], threshold, space, waiting
                )
            else:
                held, threshold, tested = _add_items(
                    tree, node, value, threshold, wanted, filters, slots, space, held
                )
                passed, stopped = passed + tested[0], stopped + tested[1]
            work += NODE_COST + tree.starts[node + 1] - tree.starts[node]
        opened += count
        if held > wanted + wanted // 16 or (held >= wanted and threshold == NO_THRESHOLD):
            held, threshold = trim(space.found, held, wanted)


@inlined
def _curvature_and_norm(scorer: Scorer) -> tuple[Any, Any]:
    """Returns A's mean eigenvalue and its Frobenius norm."""
    trace, squares = np.float32(0), splat(0.0)
    for i in range(len(scorer.matrix)):
        trace += scorer.matrix[i, i]
    for at in range(0, scorer.matrix.size, WIDTH):
        squares = fma(load(scorer.matrix, at), load(scorer.matrix, at), squares)
    return trace / np.float32(scorer.n), np.sqrt(total(squares))


@inlined
def _slope(tree: Tree, node: int, squared: Any, norm: Any) -> Any:
    """Estimates the gradient's norm at a typical item of the node, from that at its mean."""
    drift = np.float32(2) * norm * tree.spreads[0, node]
    return np.sqrt(squared + drift * drift)


@inlined
def _rank_groups(
    tree: Tree, scorer: Scorer, norm: Any, margin: float, waiting: CandidateBuffer
) -> int:
    """Puts every group that is not closed in `waiting`, with its priority, and counts them."""
    groups = 0
    for group in range(tree.starts[0]):
        waiting.entries[groups] = group
        groups += tree.spreads[1, group] != CLOSED
    for first in range(0, groups, 4):
        four = next_four(waiting.entries, first, groups)
        values, squares = score_four(scorer, tree.scales, four, 2 * (scorer.n + 2))
        for at in range(4):
            group, place = four[at], min(first + at, groups - 1)
            deviation = _slope(tree, group, squares[at], norm) * tree.spreads[0, group]
            priority = np.float32(margin) * (deviation + tree.spreads[1, group])
            waiting.scores[place] = values[at] + tree.scales[group, 0, scorer.n] + priority
    return groups


@inlined
def _prefetch(tree: Tree, nodes: Ints, at: int, count: int) -> None:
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
def _set_weights(
    tree: Tree, node: int, scorer: Scorer, point: int, curvature: Any, weights: Floats
) -> Any:
    """Sets the weights that turn the node's codes into scores, and returns its mean bias."""
    n, step, gradient = scorer.n, tree.scales[node, 1], scorer.gradients[point]
    for j in range(n):
        weights[j] = gradient[j] * step[j]
    weights[n], weights[n + 1] = step[n], curvature * step[n + 1]
    return tree.scales[node, 0, n]


@inlined
def _scan(tree: Tree, node: int, child: int, value: Any, weights: Floats) -> Any:
    """Estimates the scores of four registers of children, from `child` on."""
    first = tree.starts[node]
    count, at = tree.starts[node + 1] - first, first * (len(weights) - 1) + child
    a = b = c = d = splat(value)
    for j in range(len(weights)):
        weight, row = load_splat(weights, j), at + j * count
        a = fma(load_bytes(tree.codes, row), weight, a)
        b = fma(load_bytes(tree.codes, row + WIDTH), weight, b)
        c = fma(load_bytes(tree.codes, row + 2 * WIDTH), weight, c)
        d = fma(load_bytes(tree.codes, row + 3 * WIDTH), weight, d)
    return a, b, c, d


@inlined
def _add_cells(
    tree: Tree, group: int, value: Any, slope: Any, margin: float, threshold: Any,
    space: Workspace, waiting: int,
) -> int:  # fmt: skip
    """Adds the group's cells that may beat the threshold to `space.waiting`."""
    spreads, end = tree.spreads, tree.starts[group + 1]
    for first in range(tree.starts[group], end, 4 * WIDTH):
        scores = _scan(tree, group, first, value, space.weights)
        for part in range(4):
            cell = first + part * WIDTH
            deviation = fma(load(spreads, cell), slope, load(spreads, spreads.shape[1] + cell))
            priority = fma(deviation, margin, scores[part])
            good = above(priority, threshold) & first_mask(end - cell)
            waiting = add(space.waiting, waiting, priority, count_from(cell), good)
    return waiting


@inlined
def _add_items(
    tree: Tree, cell: int, value: Any, threshold: Any, wanted: int, filters: FilterArrays,
    slots: Ints,
    space: Workspace, held: int,
) -> tuple[int, Any, tuple[int, int]]:  # fmt: skip
    """Adds the cell's items that beat the threshold and pass the filter to `space.found`."""
    nodes, found, end = len(tree.scales), space.found, tree.starts[cell + 1]
    passed = stopped = 0
    for first in range(tree.starts[cell], end, 4 * WIDTH):
        scores, count = _scan(tree, cell, first, value, space.weights), held
        for part in range(4):
            item = first + part * WIDTH
            good = above(scores[part], threshold) & first_mask(end - item)
            count = add(found, count, scores[part], count_from(item), good)
        if len(filters[0]) == 0 and len(slots) == 1:
            held = count
        passed -= held
        for at in range(held, count):
            entry = found.entries[at]
            found.scores[held], found.entries[held] = found.scores[at], entry
            held += passes(filters, slots, tree.rows[entry - nodes])
        passed, stopped = passed + held, stopped + count - held
        if held > 2 * wanted:
            held, threshold = trim(found, held, wanted)
    return held, threshold, (passed, stopped)
