"""The one path from histories to lists. Early stopping, evaluation and serving all take it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.base import BlankEncoder, Encoder
from matchstage.index.base import NO_ITEM, Index, Top
from matchstage.index.batches import shares
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Allowed, Filter
from matchstage.machine import in_parallel

FALLBACK = "fallback"
RESULTS_AT_ONCE = 2**19
EVENTS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Channel:
    """One way of finding candidates."""

    name: str
    encoder: Encoder
    index: Index
    weights: dict[str, Floats] = field(default_factory=dict)
    """The trainable weights that the encoder and the index do not already hold."""
    taught: Mask | None = None
    """The items that training said anything about, if not all. The others' vectors are noise."""

    @property
    def form(self) -> str:
        """Of its queries, which any history shows."""
        return self.encoder.encode(Histories.of([[0]])).form

    def usable(self, histories: Histories) -> Histories:
        return histories if self.taught is None else histories.where(self.taught[histories.items])

    def search(self, histories: Histories, k: int, where: Filter) -> Top:
        return self.index.search(self.encoder.encode(histories), k, where)


def popular_channel(name: str, sets: Histories, items: int) -> Channel:
    """An item scores the share of users who touched it, whatever the history."""
    touched = np.bincount(sets.items, minlength=items) / len(sets)
    return Channel(name, BlankEncoder(), ExactIndex.build(np.empty((items, 0)), touched))


class Lists(NamedTuple):
    """Each (batch, k). A row ends in NO_ITEM only once no eligible item is left."""

    rows: Ints
    scores: Floats
    sources: Ints
    """Places in `Ranker.sources`."""


@dataclass(frozen=True, eq=False)
class Ranker:
    channel: Channel
    fallback: Channel

    @property
    def sources(self) -> list[str]:
        return [self.channel.name, self.fallback.name]

    def __len__(self) -> int:
        """The size of the catalogue."""
        return len(self.fallback.index)

    def rank(
        self, histories: Histories, k: int, *, drop_seen: bool, allowed: Allowed | None = None
    ) -> Lists:
        """The top k for each history, where every item of the histories is known."""
        k, count = min(k, len(self)), len(histories)
        lists = Lists(*Top.empty(count, k), np.zeros((count, k), np.uint8))

        def rank_part(part: Ints) -> None:
            batch = histories.take(part)
            barred = batch if drop_seen else batch.where(np.zeros(len(batch.items), bool))
            for whole, found in zip(lists, self._rank(batch, k, allowed, barred), strict=True):
                whole[part] = found

        in_parallel(rank_part, shares(count))
        return lists

    def _rank(
        self, histories: Histories, k: int, allowed: Allowed | None, barred: Histories
    ) -> Lists:
        rows, scores = Top.empty(len(histories), k)
        histories = self.channel.usable(histories)
        if len(known := np.flatnonzero(histories.lengths)):
            where = Filter(allowed, barred.take(known))
            rows[known], scores[known] = self.channel.search(histories.take(known), k, where)
        missing = rows == NO_ITEM
        if len(short := np.flatnonzero(missing[:, -1])):
            own = Top(rows[short], scores[short])
            where = Filter(allowed, barred.take(short).followed_by(Histories.of_table(own.rows)))
            rows[short], scores[short] = _filled(
                own, self.fallback.search(histories.take(short), k, where)
            )
        return Lists(rows, scores, missing.astype(np.uint8))


def _filled(own: Top, popular: Top) -> Top:
    """Each list continued with popular items, scored below its own."""
    counts = (own.rows != NO_ITEM).sum(1, keepdims=True)
    lowest = np.take_along_axis(own.scores, np.maximum(counts - 1, 0), 1)
    lowest = np.where(counts > 0, lowest, 0)
    # A popular score is at most 1. The gap grows with the scores so that float32 keeps it.
    below = lowest - np.maximum(np.abs(lowest), 1) * (2 - popular.scores)
    scores = np.where(counts > 0, below, popular.scores)
    places = np.arange(own.rows.shape[1]) - counts
    return Top(
        np.where(places < 0, own.rows, np.take_along_axis(popular.rows, places, 1)),
        np.where(places < 0, own.scores, np.take_along_axis(scores, places, 1)),
    )


def batches(lengths: Ints, k: int) -> Iterator[Ints]:
    """Row numbers in runs whose histories and lists fit in little memory."""
    load = np.cumsum(lengths / EVENTS_AT_ONCE + k / RESULTS_AT_ONCE).astype(np.int64)
    yield from np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(load)) + 1)
