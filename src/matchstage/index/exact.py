"""Exact search: scores every item. Every other index is measured against it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from matchstage.arrays import FLOAT32, Floats, Ints, plain, read_only
from matchstage.index.base import NO_ITEM, Index, Queries, Top
from matchstage.index.cache import BoundedCache
from matchstage.index.filters import (
    EVERYTHING,
    Allowed,
    Filter,
    FilterArrays,
    allows,
    barred_set,
    passes,
)
from matchstage.index.kernels.quadratic import flat_items, flat_queries, quadratic_scores
from matchstage.index.kernels.simd import WIDTH, fma, load, load_first, prefetch, splat, total
from matchstage.index.kernels.topk import TopK
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged
from matchstage.storage import large
from matchstage.storage.parts import saved

SCORES_AT_ONCE = 2**23
"""Few enough to be read back from cache."""
GATHERED_AT_ONCE = 2**17
QUERIES_WORTH_FLATTENING = 4
FLATTENED_AT_ONCE = 1_024
MOST_GATHERED = 2**19
"""Allowed items up to this many may be copied out, and scored alone."""
GATHERING_COST, QUERIES_A_READ = 5, 8
"""Copying an item takes as long as reading it 5 times, and reading it as scoring it 8 times."""
CACHED_BYTES = 2**26
"""For what an index works out from the latest rules, such as a copy of the items that they pass."""
MOST_POPULAR = 8_192
"""Without vectors, this many of the highest biases are kept sorted."""
FEW_QUERIES = 12


@dataclass(frozen=True, eq=False)
class ExactIndex(Index[Queries]):
    """Item vectors and biases, searched by brute force."""

    kind: ClassVar[str] = "exact"
    query_forms: ClassVar[tuple[str, ...]] = ("vector", "matrix")
    """The forms of query that it takes."""

    vectors: Floats = saved("vectors")
    """(items, n)."""
    bias: Floats = saved("bias")
    """(items,)."""

    @classmethod
    def build(cls, vectors: Floats, bias: Floats) -> ExactIndex:
        """Makes one from vectors of (items, n) and biases of (items,)."""
        return cls(
            np.asarray(vectors, np.float32, order="C"), np.asarray(bias, np.float32, order="C")
        )

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def has_vectors(self) -> bool:
        return self.vectors.size > 0

    def export(self, ids: list[str]) -> dict[str, Any]:
        return {"item_vectors.npy": self.vectors, "item_bias.npy": self.bias}

    @property
    def exact(self) -> ExactIndex:
        """The same items under plain exact search, whatever kind of index this is."""
        return ExactIndex(self.vectors, self.bias)

    def search(self, queries: Queries, k: int, where: Filter) -> Top:
        if not self.vectors.size and k <= MOST_POPULAR:
            # The bias alone orders the items, so most lists come from the same few.
            top, (rows, bias) = Top.empty(len(queries), k), self._by_bias
            if where.allowed is not None and len(queries) > FEW_QUERIES:
                rows, bias = rows[passing := where.allowed.has(rows)], bias[passing]
            if _first_passing(rows, bias, where.arrays, *top):
                return top
        return self._search_all(queries, k, where)

    @cached_property
    def _by_bias(self) -> tuple[Ints, Floats]:
        blank = Queries(np.empty((1, 0), np.float32))
        rows, scores = self._search_all(blank, min(MOST_POPULAR, len(self)), EVERYTHING)
        return rows[rows != NO_ITEM], scores[rows != NO_ITEM]

    def search_both(
        self, queries: Queries, k: int, wide: Filter, narrow: Filter
    ) -> tuple[Top, Top]:
        # A subclass has a search of its own.
        if type(self) is not ExactIndex or not self.vectors.size:
            return super().search_both(queries, k, wide, narrow)
        if narrow.share * GATHERING_COST < 1 and self._gathers(queries, narrow.allowed):
            return self._search_all(queries, k, wide), self._search_all(queries, k, narrow)
        first, second = self._scan(queries, k, wide, narrow)
        return first, second

    def _search_all(self, queries: Queries, k: int, where: Filter) -> Top:
        if where.allowed is not None and self._gathers(queries, where.allowed):
            return self._search_among(where.allowed, queries, k, where.barred)
        return self._scan(queries, k, where)[0]

    def _gathers(self, queries: Queries, allowed: Allowed | None) -> bool:
        """Returns whether copying the allowed items out takes less time than scoring the others."""
        if allowed is None or allowed.count > min(len(self) // 2, MOST_GATHERED):
            return False
        each = 1 if queries.matrices is None else self.vectors.shape[1] / 2
        scoring = 1 + len(queries) * each / QUERIES_A_READ
        return allowed.count * (GATHERING_COST + scoring) <= len(self) * scoring

    def _scan(self, queries: Queries, k: int, *filters: Filter) -> list[Top]:
        """Scores every item once. Each filter must bar all that the one before it bars."""
        batch = len(queries)
        found = [TopK(batch, k, where.barred) for where in filters]
        step = -(-len(self) // max(round(batch * len(self) / SCORES_AT_ONCE), 1))
        space = np.empty(batch * step, np.float32)
        for block in large.runs(self.vectors, step):
            bias = read_only(self.bias[block])
            scores = space[: batch * len(bias)].reshape(batch, len(bias))
            _products(queries, self.vectors[block], scores)
            for best, where in zip(found, filters, strict=True):
                own = bias if where.allowed is None else _masked(bias, block.start, where.arrays)
                best.offer(scores, read_only(own), block.start)
        return [best.result() for best in found]

    def _search_among(
        self, allowed: Allowed, queries: Queries, k: int, barred: Ragged | None
    ) -> Top:
        if not len(rows := allowed.rows):
            return Top.empty(len(queries), k)
        if barred is not None:
            places: Ints = rows.searchsorted(barred.values)
            # An item that is not allowed has no place, and NO_ITEM bars nothing.
            places[rows.take(places, mode="clip") != barred.values] = NO_ITEM
            barred = Ragged(barred.offsets, places)
        if (few := self._gathered.get(allowed)) is None:
            few = ExactIndex(self.vectors.take(rows, 0), self.bias[rows])
            size = few.vectors.nbytes + few.bias.nbytes + rows.nbytes + allowed.bits.nbytes
            if allowed.reused:
                self._gathered.put(allowed, few, size)
        places, scores = few._scan(queries, k, Filter(None, barred))[0]
        return Top(np.where(places == NO_ITEM, NO_ITEM, rows[places]).astype(np.int32), scores)

    @cached_property
    def _gathered(self) -> BoundedCache[Allowed, ExactIndex]:
        return BoundedCache(CACHED_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves cached properties out of pickles and copies: faiss's objects cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def score(self, queries: Queries, rows: Ints) -> Floats:
        scores: Floats = self.bias[rows]
        step = max(GATHERED_AT_ONCE // max(rows.shape[1] * self.vectors.shape[1], 1), 1)
        for at in range(0, len(rows) if self.vectors.size else 0, step):
            part = slice(at, at + step)
            items = self.vectors.take(rows[part], 0)
            scores[part] += (items @ queries.linear[part, :, None])[..., 0]
            if queries.matrices is not None:
                scores[part] += quadratic_scores(queries.matrices[part], items)
        return scores


@kernel
def _first_passing(
    popular: Ints, bias: Floats, filters: FilterArrays, rows: Ints, scores: Floats
) -> bool:
    """Fills each list with the first items that pass the filter. Returns whether all are full."""
    for query in range(len(rows)):
        slots, count = barred_set(filters, query), 0
        for at, row in enumerate(popular):
            if passes(filters, slots, row):
                rows[query, count], scores[query, count] = row, bias[at]
                count += 1
                if count == rows.shape[1]:
                    break
        if count < rows.shape[1]:
            return False
    return True


@kernel
def _masked(bias: Floats, first: int, filters: FilterArrays) -> Floats:
    """Returns the biases of the items from `first` on, with -inf for those that are not allowed."""
    # A lookup has no branch to mispredict.
    masked, penalties = np.empty(len(bias), np.float32), np.array([-np.inf, 0], np.float32)
    for at in range(len(bias)):
        masked[at] = bias[at] + penalties[np.uint8(allows(filters, np.uint32(first + at)))]
    return masked


@kernel
def _few_products(queries: Floats, items: Floats, out: Floats) -> None:
    """Multiplies a few queries by the items. BLAS would spend longer on repacking the items."""
    count, n = items.shape
    for first in range(0, count, 4):
        last = min(first + 3, count - 1)
        rows = first, min(first + 1, last), min(first + 2, last), last
        for at in range((first + 8) * n, min(first + 12, count) * n, 16):
            prefetch(items, at)
        for p in range(0, len(queries), 2):
            q, zero = min(p + 1, len(queries) - 1), splat(0.0)
            of_p = of_q = zero, zero, zero, zero
            for j in range(0, n - WIDTH + 1, WIDTH):
                of_p = _add_products(of_p, load(queries, p * n + j), items, rows, j, WIDTH)
                of_q = _add_products(of_q, load(queries, q * n + j), items, rows, j, WIDTH)
            j, left = n - n % WIDTH, n % WIDTH
            if left:
                of_p = _add_products(
                    of_p, load_first(queries, p * n + j, left), items, rows, j, left
                )
                of_q = _add_products(
                    of_q, load_first(queries, q * n + j, left), items, rows, j, left
                )
            for one in range(4):
                out[p, rows[one]], out[q, rows[one]] = total(of_p[one]), total(of_q[one])


@inlined
def _add_products(sums: Any, query: Any, items: Floats, rows: Any, j: int, count: int) -> Any:
    n = items.shape[1]
    return (
        fma(query, load_first(items, rows[0] * n + j, count), sums[0]),
        fma(query, load_first(items, rows[1] * n + j, count), sums[1]),
        fma(query, load_first(items, rows[2] * n + j, count), sums[2]),
        fma(query, load_first(items, rows[3] * n + j, count), sums[3]),
    )


def _products(queries: Queries, items: Floats, out: Floats) -> None:
    """Writes yᵀAy + q·y for every pair. Items are flattened a few at a time, and never kept."""
    if queries.matrices is None and items.size and len(queries) <= FEW_QUERIES:
        rows = read_only(np.ascontiguousarray(items, FLOAT32))
        _few_products(plain(queries.linear, FLOAT32), rows, out)
        return
    if queries.matrices is None:
        np.matmul(queries.linear, items.T, out=out)
        return
    blocks = [slice(at, at + FLATTENED_AT_ONCE) for at in range(0, len(items), FLATTENED_AT_ONCE)]
    if len(queries) < QUERIES_WORTH_FLATTENING:
        for block in blocks:
            quadratic = quadratic_scores(queries.matrices, items[block])
            np.add(quadratic, queries.linear @ items[block].T, out=out[:, block])
        return
    flat = flat_queries(queries.linear, queries.matrices)
    space = np.empty((flat.shape[1], FLATTENED_AT_ONCE), np.float32)
    for block in blocks:
        some = items[block]
        np.matmul(flat, flat_items(some, space[:, : len(some)]), out=out[:, block])
