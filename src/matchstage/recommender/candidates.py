"""Retrieve: the union of each channel's top items. This is the first step to a blended list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.hashing import VACANT, new_hash_set, slot
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.kernels import kernel
from matchstage.ragged import Ragged, offsets_of
from matchstage.recommender.channel import Channel, Searched
from matchstage.storage.parts import saved

DEPTH = 100
"""Each channel gives at least this many candidates."""
MOST_CHANNELS = 62
"""Each has a bit of an int64, and so does the fallback."""


class Retrieved(NamedTuple):
    """A batch's candidates before they are described. Query q has offsets[q]:offsets[q + 1]."""

    offsets: Ints
    items: Ints
    found: Ints
    """Bit c is set if channel c gave the item."""
    sources: Ints
    """The channel that ranks the item highest."""
    padded: Ints
    """The items again, as (queries, most candidates), padded with item 0."""
    searches: list[Searched]


@dataclass(frozen=True, eq=False)
class Candidates(Ragged):
    """For each query, its candidate items with named features. `Retrieved` describes the rest."""

    found: Ints = saved(None)
    sources: Ints = saved(None)
    features: Floats = saved(None)
    """(candidates, len(names))."""
    names: list[str] = saved(None)
    context: Floats = saved(None)
    """The features of each query: (queries, len(context_names))."""
    context_names: list[str] = saved(None)

    @classmethod
    def joined(cls, parts: Sequence[Candidates]) -> Candidates:
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("values", "found", "sources", "features", "context")
        }
        lengths = np.concatenate([part.lengths for part in parts])
        return replace(parts[0], offsets=offsets_of(lengths), **arrays)

    def take(self, rows: Ints) -> Candidates:
        return replace(super().take(rows), context=self.context[rows])

    def gathered(self, offsets: Ints, at: Ints | Mask) -> Candidates:
        at = np.flatnonzero(at) if at.dtype == bool else at.astype(np.int64, copy=False)
        values, found, sources, features = (column.take(at, 0) for column in self.columns[:4])
        return replace(
            self, offsets=offsets, values=values, found=found, sources=sources, features=features
        )

    def feature(self, name: str) -> Floats:
        return self.features[:, self.names.index(name)]


def retrieve(
    channels: Sequence[Channel], histories: Histories, k: int, where: Filter,
    item: Ints | int | None = None, unfiltered: Filter | None = None,
) -> Retrieved:  # fmt: skip
    """Searches every channel and unites the results.

    If `item` is given, it is the only result: one item for all, or (histories, count) of them.

    Features compare a score with its channel's best scores, and a request's filters must change
    none. So `searches` are those under `unfiltered`, if it is given. It bars only the seen items.
    """
    depth = min(max(k, DEPTH), max(len(channel.index) for channel in channels))
    searches, tops = [], np.full((len(channels), len(histories), depth), NO_ITEM, np.int32)
    for top, channel in zip(tops, channels, strict=True):
        if unfiltered is None:
            passing = (search := channel.search(histories, depth, where)).top
        else:
            search, passing = channel.search_both(histories, depth, unfiltered, where)
        top[search.rows] = passing.rows
        searches.append(search)
    if item is not None:
        tops = np.full((1, len(histories), np.atleast_2d(item).shape[1]), item, np.int32)
    offsets, items, found, sources, padded = _unite(tops)
    padded = np.ascontiguousarray(padded[:, : (offsets[1:] - offsets[:-1]).max(initial=0)])
    return Retrieved(offsets, items, found, sources, padded, searches)


@kernel
def _unite(tops: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Takes (channels, batch, depth), and returns the arrays of `Retrieved`."""
    channels, batch, depth = tops.shape
    offsets, padded = np.zeros(batch + 1, np.int64), np.zeros((batch, channels * depth), np.int32)
    found, sources = np.zeros(tops.size, np.int64), np.empty(tops.size, np.uint8)
    items, count = np.empty(tops.size, np.int32), 0
    for query in range(batch):
        slots = new_hash_set(channels * depth)
        places = np.empty(len(slots), np.int64)
        for rank in range(depth):
            for channel in range(channels):
                item = tops[channel, query, rank]
                if item == NO_ITEM:
                    continue
                at = slot(slots, item)
                if slots[at] == VACANT:
                    slots[at] = items[count] = padded[query, count - offsets[query]] = item
                    places[at], sources[count] = count, channel
                    count += 1
                found[places[at]] |= 1 << channel
        offsets[query + 1] = count
    return offsets, items[:count], found[:count], sources[:count], padded
