"""Why an item is listed: how far its final score falls without each item of the history."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.encoders.base import BlankEncoder
from matchstage.index.base import NO_ITEM
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel
from matchstage.recommender.candidates import CHANNEL_FEATURES, gather
from matchstage.recommender.channel import Channel
from matchstage.recommender.retriever import Retriever

LEAST_TRIED, MOST_TRIED, MOST_EVENTS = 20, 1_000, 20_000_000
"""The latest distinct items are tried, each by a query over the whole history."""
EVENTS_AT_ONCE = 2**20
SEEN = "history"
"""The channel of an effect that comes from the item being in the history itself."""


class Effects(NamedTuple):
    score: float
    rows: Ints
    """The history's items, the largest fall first."""
    falls: Floats
    channels: list[str]


def effects(retriever: Retriever, history: Histories, item: int, drop_seen: bool) -> Effects:
    distinct, latest = np.unique(history.items[::-1], return_index=True)
    count = np.clip(MOST_EVENTS // len(history.items), LEAST_TRIED, MOST_TRIED)
    # The first leaves nothing out.
    tried = np.append(NO_ITEM, distinct[np.argsort(latest)[:count]])
    step = min(max(EVENTS_AT_ONCE // len(history.items), 1), 128)

    def some(first: int) -> tuple[Floats, ...]:
        left_out = tried[first : first + step]
        copies = history.take(np.zeros(len(left_out), int))
        copies = copies.where(copies.items != left_out[copies.owners])
        if retriever.blend is None:
            return (_score_alone(retriever.channels[0], copies, item),)
        where, blend = Filter(None, copies if drop_seen else None), retriever.blend
        found = gather(retriever.channels, blend.traits, blend.ordered, copies, 1, where, item)
        return found.features, found.context

    parts = zip(*in_parallel(some, range(0, len(tried), step)), strict=True)
    found = list(map(np.concatenate, parts))
    if retriever.blend is None:
        scores, sources = found[0], np.zeros(len(tried), int)
    else:
        # A table that never reaches the item, and popularity, owe nothing to the history.
        speaking = [
            not isinstance(one.encoder, BlankEncoder) and bool(_score_alone(one, history, item)[0])
            for one in retriever.channels
        ]
        scores, sources = _blended(retriever, drop_seen, speaking, *found)
    falls, names = scores[0] - scores[1:], [*retriever.sources[:-1], SEEN]
    order = np.argsort(-falls, kind="stable")
    channels = [names[source] for source in sources[1:][order].tolist()]
    return Effects(float(scores[0]), tried[1:][order], falls[order], channels)


def _score_alone(channel: Channel, histories: Histories, item: int) -> Floats:
    """With no history left, an item keeps only its bias."""
    bias = channel.index.bias[item] if isinstance(channel.index, ExactIndex) else 0
    scores, (known, queries) = np.full(len(histories), bias, np.float32), channel.ask(histories)
    if len(known):
        scores[known] = channel.index.score(queries, np.full((len(known), 1), item))[:, 0]
    return scores


def _blended(
    retriever: Retriever, drop_seen: bool, speaking: list[bool], features: Floats, context: Floats
) -> tuple[Floats, Ints]:
    """The scores, and for each the `speaking` channel whose change alone moves it furthest."""
    assert retriever.blend is not None
    combiner, count = (
        retriever.blend.drop if drop_seen else retriever.blend.keep,
        len(retriever.channels),
    )

    def scored(features: Floats, context: Floats) -> Floats:
        return combiner.layers(np.arange(len(features) + 1), features, context)[-1]

    scores, moves = scored(features, context), []
    for source in range(count + 1):
        own = np.minimum(np.arange(features.shape[1]), count) == source
        said = np.arange(context.shape[1]) // CHANNEL_FEATURES == source
        said &= source < count
        changed = np.where(own, features, features[0]), np.where(said, context, context[0])
        moves.append(np.abs(scored(*changed) - scores[0]))
    return scores, np.argmax(np.where(np.array([*speaking, True])[:, None], moves, -1), 0)
