"""The union of several channels' top items, with what a combiner may know of each.

Every feature is smooth in the scores and free of their scale. So it means the same after a refit
on more data, and float noise cannot move an item far.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import INT32, INT64, Floats, Ints, plain, read_only
from matchstage.data.histories import Histories
from matchstage.data.recency import DAY
from matchstage.encoders.base import BlankEncoder
from matchstage.encoders.triggers import NO_TIMES, span_of
from matchstage.index.base import NO_ITEM, Top
from matchstage.index.filters import Filter
from matchstage.index.kernels.hashing import VACANT, new_slots, slot
from matchstage.index.table import TableIndex
from matchstage.kernels import inlined, kernel
from matchstage.recommender.channel import Channel

DEPTH = 100
"""Each channel gives at least this many. Its scores are judged against these, unfiltered."""
LINEAR_SHARE = 0.01
"""A table's score counts by its logarithm down to this share of the best, and then passes zero."""
LEAST_LOGIT = -16.0
HISTORY_FEATURES = 3
CHANNEL_FEATURES = 2
"""Of a query, beside one of each candidate."""


class Candidates(NamedTuple):
    """Query q's are offsets[q]:offsets[q + 1]."""

    offsets: Ints
    items: Ints
    found: Ints
    """Bit c is set if channel c gave the item."""
    sources: Ints
    """Of those channels, the one that ranks it highest."""
    features: Floats
    """(candidates, ...): its log share in each channel, its part in the history, its traits."""
    context: Floats
    """(queries, ...): how sure each channel is, and the history's length, variety and span."""


class _Asked(NamedTuple):
    rows: Ints
    """The histories that the channel can use."""
    queries: Any
    best: Top
    """Among all the items."""
    given: Ints


def gather(
    channels: Sequence[Channel],
    traits: Floats,
    ordered: bool,
    histories: Histories,
    k: int,
    where: Filter,
    item: int | None = None,
) -> Candidates:
    """`ordered` says whether a history's order may count. An `item` is the only candidate."""
    batch, count, depth = len(histories), len(channels), min(max(k, DEPTH), len(traits))
    given = np.full((count, batch, depth), NO_ITEM, np.int32)
    asked = [_ask(channel, histories, depth, where) for channel in channels]
    for lists, one in zip(given, asked, strict=True):
        lists[one.rows] = one.given
    if item is not None:
        given = np.full((1, batch, 1), item, np.int32)
    offsets, table, found, sources = _unite(given)
    table = np.ascontiguousarray(table[:, : (offsets[1:] - offsets[:-1]).max(initial=0)])
    features = np.zeros((offsets[-1], count + HISTORY_FEATURES + traits.shape[1]), np.float32)
    context = np.zeros((batch, count * CHANNEL_FEATURES + HISTORY_FEATURES), np.float32)
    for at, (channel, one) in enumerate(zip(channels, asked, strict=True)):
        if len(one.rows):
            scores = plain(channel.index.score(one.queries, table[one.rows]), features.dtype)
            # A network's scores are logarithms already.
            logged = isinstance(channel.index, TableIndex) or isinstance(
                channel.encoder, BlankEncoder
            )
            best = plain(one.best.scores, features.dtype)
            _weigh(one.rows, offsets, scores, best, logged, at, features, context)
    times = NO_TIMES if histories.times is None else plain(histories.times, INT64)
    events = plain(histories.offsets, INT64), plain(histories.items, INT32), times
    items = _describe(*events, ordered, read_only(traits), offsets, table, features, context)
    return Candidates(offsets, items, found, sources, features, context)


def _ask(channel: Channel, histories: Histories, depth: int, where: Filter) -> _Asked:
    rows, queries = channel.ask(histories)
    if not len(rows):
        return _Asked(rows, None, nothing := Top.empty(0, depth), nothing.rows)
    where = where if len(rows) == len(histories) else where.take(rows)
    given = best = channel.index.search(queries, depth, where)
    if where.allowed is not None:
        best = channel.index.search(queries, min(depth, DEPTH), Filter(None, where.barred))
    return _Asked(rows, queries, best, given.rows)


@kernel
def _unite(given: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """From (channels, batch, depth). The items come as a row for each query, padded with item 0."""
    channels, batch, depth = given.shape
    offsets, table = np.zeros(batch + 1, np.int64), np.zeros((batch, channels * depth), np.int32)
    found, sources = np.zeros(given.size, np.uint8), np.empty(given.size, np.uint8)
    count = 0
    for query in range(batch):
        slots = new_slots(channels * depth)
        places = np.empty(len(slots), np.int64)
        for rank in range(depth):
            for channel in range(channels):
                item = given[channel, query, rank]
                if item == NO_ITEM:
                    continue
                at = slot(slots, item)
                if slots[at] == VACANT:
                    slots[at], table[query, count - offsets[query]] = item, item
                    places[at], sources[count] = count, channel
                    count += 1
                found[places[at]] |= 1 << channel
        offsets[query + 1] = count
    return offsets, table, found[:count], sources[:count]


@inlined
def _logit(score: Any, unit: Any, logged: bool) -> Any:
    if not logged:
        return score
    size = np.log(np.float32(1) + abs(score) / unit)
    return size if score > 0 else -size


@kernel
def _weigh(
    rows: Ints, offsets: Ints, scores: Floats, best: Floats, logged: bool, channel: int,
    features: Floats, context: Floats,
) -> None:  # fmt: skip
    """One channel's features. They stay 0 for a history about which it has nothing to say."""
    for at, query in enumerate(rows):
        top = best[at, 0]
        if top == -np.inf or (logged and top <= 0):
            continue
        unit = np.float32(LINEAR_SHARE) * top
        peak, total, last = _logit(top, unit, logged), 0.0, 0.0
        for score in best[at, :DEPTH]:
            if score > -np.inf:
                last = _logit(score, unit, logged) - peak
                total += np.exp(last)
        spread = np.log(total)
        for place in range(offsets[query + 1] - offsets[query]):
            share = _logit(scores[at, place], unit, logged) - peak - spread
            features[offsets[query] + place, channel] = max(share - LEAST_LOGIT, 0)
        context[query, CHANNEL_FEATURES * channel] = spread
        context[query, CHANNEL_FEATURES * channel + 1] = np.log(top) if logged else last


@kernel
def _describe(
    starts: Ints, events: Ints, times: Ints, ordered: bool, traits: Floats, offsets: Ints,
    table: Ints, features: Floats, context: Floats,
) -> Ints:  # fmt: skip
    """The features that need no channel. Returns the candidates' items."""
    items = np.empty(offsets[-1], np.int32)
    column = features.shape[1] - traits.shape[1] - HISTORY_FEATURES
    for query in range(len(table)):
        first, last = starts[query], starts[query + 1]
        slots = new_slots(last - first)
        counts, latest = np.zeros(len(slots), np.int32), np.empty(len(slots), np.int64)
        distinct = 0
        for event in range(first, last):
            at = slot(slots, events[event])
            slots[at], latest[at] = events[event], event
            counts[at], distinct = counts[at] + 1, distinct + (not counts[at])
        oldest, newest = span_of(times[first:last])
        if last > first:
            context[query, -3] = np.log(last - first)
            context[query, -2] = distinct / (last - first)
            context[query, -1] = np.log1p((newest - oldest) / DAY)
        for place in range(offsets[query], offsets[query + 1]):
            item = items[place] = table[query, place - offsets[query]]
            at = slot(slots, item)
            if counts[at]:
                features[place, column] = 1 + np.log(counts[at])
                features[place, column + 1] = (last - latest[at]) ** -0.5 if ordered else 0
                if len(times):
                    features[place, column + 2] = np.log1p((newest - times[latest[at]]) / DAY)
            for trait in range(traits.shape[1]):
                features[place, column + HISTORY_FEATURES + trait] = traits[item, trait]
    return items
