"""Runs k-means on items. A point is an item's n coordinates and then its bias."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Floats, Ints, read_only
from matchstage.index.base import Queries
from matchstage.index.kernels.gradients import TILE_WIDTH, aligned_zeros, four_products
from matchstage.index.kernels.simd import (
    WIDTH,
    fma,
    load_splat,
    prefetch,
    splat,
    store,
    where_above,
)
from matchstage.kernels import inlined, kernel
from matchstage.machine import in_parallel
from matchstage.storage import large

SAMPLES_A_CENTRE = 96
ROUNDS = 12
POINTS_AT_ONCE = 2**13


class Partition(NamedTuple):
    metric: Floats
    """The weight of each coordinate in a squared distance: (n + 1,)."""
    centres: Floats
    labels: Ints
    """The nearest centre of each item."""


def partition(vectors: Floats, bias: Floats, queries: Queries, count: int) -> Partition:
    """Learns `count` centres from a sample, and labels every item in one pass."""
    size = min(len(bias), SAMPLES_A_CENTRE * count)
    rows = np.sort(np.random.default_rng(0).choice(len(bias), size, replace=False))
    sample = np.column_stack([large.take(vectors, rows), bias[rows]])
    metric = np.ones(sample.shape[1], np.float32)
    metric[-1] = _bias_weight(sample[:, :-1], queries)
    centres, _ = cluster(sample, metric, count, ROUNDS)
    labels = np.empty(len(bias), np.min_scalar_type(count))

    def label(rows: Ints) -> None:
        labels[rows] = _nearest(points(read_only(vectors), read_only(bias), rows), metric, centres)

    for run in large.runs(vectors):
        rows = np.arange(run.start, run.stop)
        in_parallel(label, np.array_split(rows, -(-len(rows) // POINTS_AT_ONCE)))
    return Partition(metric, centres, labels)


def _bias_weight(items: Floats, queries: Queries) -> float:
    """Weighs the bias so that equal distances change a typical score equally."""
    squared = np.square(queries.linear, dtype=float).sum(1).mean()
    if queries.matrices is not None:
        sizes = np.square(queries.matrices, dtype=float).sum((1, 2)).mean()
        squared += 2 * sizes * np.square(items, dtype=float).sum(1).mean()
    return float(np.clip(items.shape[1] / max(squared, 1e-30), 1e-25, 1e15))


@kernel
def points(vectors: Floats, bias: Floats, rows: Ints) -> Floats:
    """Gathers the points of these rows: (rows, n + 1)."""
    n = vectors.shape[1]
    found = np.empty((len(rows), n + 1), np.float32)
    for at, row in enumerate(rows):
        ahead = rows[min(at + 12, len(rows) - 1)]
        for j in range(0, n + 15, 16):
            prefetch(vectors, ahead * n + j)
        for j in range(n):
            found[at, j] = vectors[row, j]
        found[at, n] = bias[row]
    return found


@kernel
def cluster(points: Floats, metric: Floats, count: int, rounds: int) -> tuple[Floats, Ints]:
    """Runs Lloyd's algorithm from evenly spaced points. A centre with no points stays put."""
    centres = np.empty((count, len(metric)), np.float32)
    for centre in range(count):
        for j in range(len(metric)):
            centres[centre, j] = points[centre * len(points) // count, j]
    for _ in range(rounds):
        labels = _nearest(points, metric, centres)
        shifts, sizes = np.zeros_like(centres), np.zeros(count, np.int64)
        for at, label in enumerate(labels):
            sizes[label] += 1
            for j in range(len(metric)):
                shifts[label, j] += points[at, j] - centres[label, j]
        for centre in range(count):
            for j in range(len(metric)):
                centres[centre, j] += shifts[centre, j] / max(sizes[centre], 1)
    return centres, labels


@kernel
def _nearest(points: Floats, metric: Floats, centres: Floats) -> Ints:
    """Labels each point x with the centre c that has the largest c·x - ‖c‖²/2.

    Both are measured from the first centre, which keeps precision for points far from the origin.
    """
    weights, offsets = _planes(metric, centres)
    labels, tile = np.empty(len(points), np.int32), aligned_zeros(len(metric), TILE_WIDTH)
    _label(points, centres[0], weights, offsets, tile, labels)
    return labels


@register_jitable
def _planes(metric: Floats, centres: Floats) -> tuple[Floats, Floats]:
    rows = (len(centres) + 3) // 4 * 4
    weights, offsets = np.zeros((rows, len(metric)), np.float32), np.full(rows, np.float32(-np.inf))
    for centre in range(len(centres)):
        offsets[centre] = 0
        for j in range(len(metric)):
            away = centres[centre, j] - centres[0, j]
            weights[centre, j] = metric[j] * away
            offsets[centre] -= metric[j] * away * away / 2
    return weights, offsets


@inlined
def _label(
    points: Floats, origin: Floats, weights: Floats, offsets: Floats, tile: Floats, labels: Ints
) -> None:
    width = len(origin)
    for first in range(0, len(points), TILE_WIDTH):
        count = min(TILE_WIDTH, len(points) - first)
        for at in range(count):
            point = points[first + at]
            for j in range(width):
                tile[j, at] = point[j] - origin[j]
        best0 = best1 = splat(-np.inf)
        label0 = label1 = splat(0.0)
        for row in range(0, len(weights), 4):
            starts = row * width, (row + 1) * width, (row + 2) * width, (row + 3) * width
            sums = four_products(weights, starts, tile, 0)
            for r in range(4):
                offset, label = load_splat(offsets, row + r), splat(np.float32(row + r))
                left, right = fma(sums[r][0], 1.0, offset), fma(sums[r][1], 1.0, offset)
                label0 = where_above(left, best0, label, label0)
                label1 = where_above(right, best1, label, label1)
                best0 = where_above(left, best0, left, best0)
                best1 = where_above(right, best1, right, best1)
        store(tile, 0, label0)
        store(tile, WIDTH, label1)
        for at in range(count):
            labels[first + at] = tile[0, at]
