"""Makes lists under caps and variety, which depend on the items that a list already has."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Allowed, Filter, both_barred
from matchstage.index.kernels.simd import WIDTH, fma, load, splat, total
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged
from matchstage.recommender.candidates import DEPTH
from matchstage.recommender.caps import Caps
from matchstage.recommender.likeness import DIMENSIONS, Likeness
from matchstage.recommender.selecting import Lists

PLACES = 100
"""At a variety of 0.5, an item moves down by this many places times its squared likeness."""
MOST_VARIETY = 0.9999
_NO_CAPS = Caps(Ragged.of([]), np.empty(0, np.int64))
_NO_VECTORS = np.empty((0, DIMENSIONS), np.float32), np.empty((0, 0), np.int64)

type Search = Callable[[Ints, int, Filter], Lists]
"""Takes some queries of the batch, a depth and those queries' filter, and gives their top items."""


class Shape(NamedTuple):
    """A request's caps and variety."""

    caps: Caps | None
    variety: float
    likeness: Likeness


def continued(search: Search, earlier: Ints, where: Filter, shape: Shape, items: int) -> Lists:
    """Returns the items that follow those of the lists `earlier`, up to their length of k.

    Items are picked from a pool of the best. If caps leave a list short, it is searched again
    without the groups that are full, until nothing is left. Each such round adds an item.
    """
    (batch, k), caps = earlier.shape, shape.caps
    depth = min(max(2 * k if shape.variety else k, DEPTH), items)
    listed, added = earlier.copy(), Lists.empty(batch, k)
    waiting: list[tuple[Ints, tuple[int, ...]]] = [(np.arange(batch), ())]
    while waiting:
        by_full_groups = defaultdict(list)
        for queries, full in waiting:
            allowed = caps.outside(full, where.allowed) if caps and full else where.allowed
            if allowed is not None and not allowed.count:
                continue
            pool = search(queries, depth, _without_listed(where, allowed, queries, listed))
            _extend(listed, added, queries, pool, shape)
            deeper = queries[(listed[queries, -1] == NO_ITEM) & (pool.rows[:, -1] != NO_ITEM)]
            for query in deeper.tolist() if caps and depth < items else ():
                by_full_groups[caps and caps.full(listed[query])].append(query)
        waiting = [(np.array(queries), full or ()) for full, queries in by_full_groups.items()]
    # A blend's later round can have a candidate that beats one of an earlier round.
    if (added.scores[:, 1:] > added.scores[:, :-1]).any():
        order = np.argsort(-added.scores, kind="stable")
        return Lists._make(np.take_along_axis(part, order, 1) for part in added)
    return added


def _without_listed(where: Filter, allowed: Allowed | None, queries: Ints, listed: Ints) -> Filter:
    barred = (where if len(queries) == len(listed) else where.take(queries)).barred
    if (listed[queries, 0] != NO_ITEM).any():
        barred = both_barred(barred, Ragged.of_table(listed[queries]))
    return Filter(allowed, barred)


def _extend(listed: Ints, added: Lists, queries: Ints, pool: Lists, shape: Shape) -> None:
    caps, variety = shape.caps or _NO_CAPS, min(shape.variety, MOST_VARIETY)
    entries = np.hstack([pool.rows, listed[queries]])
    vectors = shape.likeness.of_entries(entries) if variety else _NO_VECTORS
    groups = caps.groups.offsets, caps.groups.values, caps.limits
    _pick(listed, added, queries, pool, groups, *vectors, PLACES * variety / (1 - variety))


@kernel
def _pick(
    listed: Ints, added: Lists, queries: Ints, pool: Lists, groups: Any, vectors: Floats,
    vector_of: Ints, push: float,
) -> None:  # fmt: skip
    """Moves items from the pools to `listed` and `added`, by maximal marginal relevance on ranks.

    An item's place is its rank in the pool, plus `push` times its squared likeness to the most
    alike listed item. The first place that fits the caps is next, with that place's score. Ranks
    mean the same for every model, as scores do not. `vector_of` has the pool, and then the list.
    """
    k, depth = listed.shape[1], pool.rows.shape[1]
    counts, own_vectors = np.zeros(len(groups[2]), np.int32), np.empty(k, np.int64)
    for at, query in enumerate(queries):
        size, length = np.sum(pool.rows[at] != NO_ITEM), np.sum(listed[query] != NO_ITEM)
        new, first = np.sum(added.rows[query] != NO_ITEM), 0
        # Each item of the pool has been compared with the first `compared` items of the list.
        likeness, compared = np.zeros(size), np.zeros(size, np.int64)
        gone = np.zeros(size, np.bool_)
        for place in range(length):
            _count(groups, counts, listed[query, place], 1)
            own_vectors[place] = vector_of[at, depth + place] if push else 0
        while length < k:
            best, best_place = -1, np.inf
            while first < size and gone[first]:
                first += 1
            for rank in range(first, size):
                if rank >= best_place:
                    break
                if gone[rank] or rank + push * likeness[rank] ** 2 >= best_place:
                    continue
                if not _fits(groups, counts, pool.rows[at, rank]):
                    gone[rank] = True
                    continue
                for other in own_vectors[compared[rank] : length if push else 0]:
                    alike = _product(vectors, vector_of[at, rank], other)
                    likeness[rank] = max(likeness[rank], alike)
                compared[rank], moved = length, rank + push * likeness[rank] ** 2
                if moved < best_place:
                    best, best_place = rank, moved
            if best < 0:
                break
            listed[query, length] = added.rows[query, new] = pool.rows[at, best]
            added.scores[query, new] = pool.scores[at, int(min(best_place, size - 1))]
            added.sources[query, new] = pool.sources[at, best]
            added.found[query, new] = pool.found[at, best]
            own_vectors[length], gone[best] = vector_of[at, best] if push else 0, True
            _count(groups, counts, pool.rows[at, best], 1)
            length, new = length + 1, new + 1
        for place in range(length):
            _count(groups, counts, listed[query, place], -1)


@inlined
def _count(groups: Any, counts: Ints, item: int, change: int) -> None:
    offsets, of_items, _ = groups
    if len(of_items):
        for group in of_items[offsets[item] : offsets[item + 1]]:
            counts[group] += change


@inlined
def _fits(groups: Any, counts: Ints, item: int) -> bool:
    (offsets, of_items, limits), fits = groups, True
    if len(of_items):
        for group in of_items[offsets[item] : offsets[item + 1]]:
            fits &= counts[group] < limits[group]
    return fits


@inlined
def _product(vectors: Floats, one: int, other: int) -> Any:
    sums = splat(0.0)
    for at in range(0, DIMENSIONS, WIDTH):
        a, b = load(vectors, one * DIMENSIONS + at), load(vectors, other * DIMENSIONS + at)
        sums = fma(a, b, sums)
    return total(sums)
