"""Explains a listed item by how far its final score falls without each item of the history."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.index.base import NO_ITEM
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.blend import Combiner
from matchstage.recommender.candidates import Candidates, retrieve
from matchstage.recommender.describing import channel_features
from matchstage.recommender.retriever import Prepared, Retriever

LEAST_TRIED, MOST_TRIED, MOST_EVENTS = 20, 1_000, 20_000_000
"""The latest distinct items are tried, each by a query over the whole history."""
EVENTS_AT_ONCE = 2**20
HISTORY = "history"
"""Stands in for a channel where the effect comes from the combiner's features of the history."""


class Effects(NamedTuple):
    score: float
    rows: Ints
    """The history's items, the largest fall first."""
    falls: Floats
    channels: list[str]


def effects(retriever: Retriever, prepared: Prepared, item: int) -> Effects:
    """Scores `item` again without each item of one history in turn."""
    (history, barred, dropping), channels = prepared, retriever.channels
    distinct, latest = np.unique(history.items[::-1], return_index=True)
    count = np.clip(MOST_EVENTS // len(history.items), LEAST_TRIED, MOST_TRIED)
    # The first leaves nothing out.
    tried = np.append(NO_ITEM, distinct[np.argsort(latest)[:count]])
    step = min(max(EVENTS_AT_ONCE // len(history.items), 1), 128)
    parts = [tried[first : first + step] for first in range(0, len(tried), step)]
    if (blend := retriever.blend) is None:
        found = in_parallel(lambda part: channels[0].score(_without(history, part), item), parts)
        scores, sources = np.concatenate(found), np.zeros(len(tried), int)
    else:

        def described(part: Ints) -> Candidates:
            copies, where = _without(history, part), Filter(None, barred and _without(barred, part))
            return blend.describe(channels, copies, retrieve(channels, copies, 1, where, item))

        candidates = Candidates.joined(in_parallel(described, parts))
        combiner = blend.drop if dropping[0] else blend.keep
        scores = combiner.score(candidates)
        moves = np.abs(_scores_by_source(retriever, combiner, candidates) - scores[0])
        # Popularity, and a table that never reaches the item, owe nothing to the history.
        silent = [not (one.reads_history and one.score(history, item)[0]) for one in channels]
        moves[np.flatnonzero(silent)] = -1
        sources = moves.argmax(0)
    falls, names = scores[0] - scores[1:], [*retriever.sources[:-1], HISTORY]
    order = np.argsort(-falls, kind="stable")
    by = [names[source] for source in sources[1:][order].tolist()]
    return Effects(float(scores[0]), tried[1:][order], falls[order], by)


def _without[R: Ragged](row: R, items: Ints) -> R:
    """Returns a copy of the one row for each of `items`, with that item left out."""
    copies = row.take(np.zeros(len(items), int))
    return copies.where(copies.values != items[copies.owners])


def _scores_by_source(retriever: Retriever, combiner: Combiner, candidates: Candidates) -> Floats:
    """Returns the scores when only one channel's features change, and last, only the history's."""
    groups = [channel_features(channel.name) for channel in retriever.channels]
    groups_of_names = [*groups, tuple(set(candidates.names).difference(*groups))]
    features, context = candidates.features, candidates.context
    changed = (
        replace(
            candidates,
            features=np.where(np.isin(candidates.names, names), features, features[0]),
            context=np.where(np.isin(candidates.context_names, names), context, context[0]),
        )
        for names in groups_of_names
    )
    return np.array([combiner.score(one) for one in changed])
