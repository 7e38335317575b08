"""The one path from histories to lists. Early stopping, evaluation and serving all take it."""

from dataclasses import dataclass

import numpy as np

from matchstage.arrays import Floats, Ints, runs
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM, Top
from matchstage.index.batches import thread_runs
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Allowed, Filter
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.blend import Blend, Lists
from matchstage.recommender.channel import Channel
from matchstage.storage.parts import saved

RESULTS_AT_ONCE = 2**19
EVENTS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Retriever:
    channels: list[Channel] = saved("channels", Channel)
    fallback: Channel = saved("fallback", Channel)
    blend: Blend | None = saved("blend", Blend, default=None)
    """Without one there is a single channel, whose scores stand."""

    @property
    def sources(self) -> list[str]:
        return [*(channel.name for channel in self.channels), self.fallback.name]

    @property
    def popularity(self) -> Floats:
        """Each item's recent share of the users."""
        assert isinstance(self.fallback.index, ExactIndex)
        return self.fallback.index.bias

    def __len__(self) -> int:
        """The size of the catalogue."""
        return len(self.fallback.index)

    def top_k(
        self, histories: Histories, k: int, *, drop_seen: bool, allowed: Allowed | None = None
    ) -> Lists:
        """The top k for each history, where every item of the histories is known."""
        k = min(k, len(self))

        def rank_part(part: Ints) -> Lists:
            batch = histories if len(part) == len(histories) else histories.take(part)
            return self._rank(batch, k, Filter(allowed, batch if drop_seen else None))

        parts = in_parallel(rank_part, thread_runs(len(histories)))
        return (
            parts[0] if len(parts) == 1 else Lists(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def _rank(self, histories: Histories, k: int, where: Filter) -> Lists:
        if self.blend is None:
            lists = self._rank_alone(histories, k, where)
        else:
            lists = self.blend.rank(self.channels, histories, k, where)
        rows, scores, sources, found = lists
        if len(short := np.flatnonzero(rows[:, -1] == NO_ITEM)):
            missing, own = rows == NO_ITEM, Top(rows[short], scores[short])
            barred = Ragged.of_table(own.rows)
            if where.barred is not None:
                barred = barred.followed_by(
                    Ragged(where.barred.offsets, where.barred.values).take(short)
                )
            blank = self.fallback.encoder.encode(histories.take(short))
            popular = self.fallback.index.search(blank, k, Filter(where.allowed, barred))
            rows[short], scores[short] = _filled(own, popular)
            sources[missing], found[missing] = len(self.channels), 1 << len(self.channels)
        return lists

    def _rank_alone(self, histories: Histories, k: int, where: Filter) -> Lists:
        (channel,), lists = self.channels, Lists.empty(len(histories), k)
        rows, queries = channel.ask(histories)
        if len(rows):
            where = where if len(rows) == len(histories) else where.take(rows)
            lists.rows[rows], lists.scores[rows] = channel.index.search(queries, k, where)
        lists.found[:] = 1
        return lists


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


def batches(lengths: Ints, k: int) -> list[Ints]:
    """Row numbers in runs whose histories and lists fit in little memory."""
    return runs(lengths / EVENTS_AT_ONCE + k / RESULTS_AT_ONCE, 1)
