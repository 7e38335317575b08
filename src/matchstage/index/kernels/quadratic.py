"""Computes yᵀAy, directly or as an inner product.

For symmetric A it is ⟨the triangle of A, (kᵢⱼ·yᵢyⱼ)⟩, with kᵢⱼ = 1 on the diagonal and 2 off it.
Training puts k on the item, and search on the query. A triangle lists the entries with j ≤ i,
row by row.
"""

from functools import cache
from math import isqrt

import numpy as np

from matchstage.arrays import Floats, Ints


@cache
def triangle(n: int) -> tuple[Ints, Ints, Floats]:
    """Returns i, j and kᵢⱼ for each entry of the triangle."""
    i, j = np.tril_indices(n)
    return i, j, np.where(i == j, 1, 2).astype(np.float32)


def symmetric(triangles: Floats) -> Floats:
    """Expands triangles to matrices: (batch, n(n+1)/2) -> (batch, n, n)."""
    n = isqrt(2 * triangles.shape[1])
    i, j, _ = triangle(n)
    entry = np.empty((n, n), np.int64)
    entry[i, j] = entry[j, i] = np.arange(len(i))
    return triangles.take(entry, axis=1)


def flat_queries(linear: Floats, matrices: Floats) -> Floats:
    """Flattens q and A to match `flat_items`: (batch, n), (batch, n, n) -> (batch, n(n+3)/2)."""
    i, j, k = triangle(linear.shape[1])
    return np.hstack([linear, (matrices[:, i, j] + matrices[:, j, i]) * (k / 2)])


def flat_items(items: Floats, out: Floats) -> Floats:
    """Writes y and then each yᵢyⱼ to `out`: (count, n) -> (n(n+3)/2, count)."""
    n = items.shape[1]
    out[:n] = items.T
    for i in range(n):
        first = n + i * (i + 1) // 2
        np.multiply(out[: i + 1], out[i], out=out[first : first + i + 1])
    return out


def quadratic_scores(matrices: Floats, items: Floats) -> Floats:
    """Returns yᵀAy: (batch, n, n), and (count, n) or (batch, count, n) -> (batch, count)."""
    return np.asarray(np.einsum("...n,...n->...", items @ matrices, items))
