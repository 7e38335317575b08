"""Validation cases with their candidates: what a combiner learns from and is judged on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.index.batches import thread_runs
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel
from matchstage.ragged import offsets_of
from matchstage.recommender.blend import Combiner
from matchstage.recommender.candidates import CHANNEL_FEATURES, Candidates, gather
from matchstage.recommender.channel import Channel

REPEAT_PRIOR = 5
"""Users at the log's own rate, added to each item's."""
VISITOR_SHARE = 0.25
VISITOR_ITEMS = 4


def traits(log: Interactions) -> Floats:
    """Each item's popularity, trend and events a user, as logarithms beside the log's own."""
    users = log.popularity()
    each = len(log) / users.sum()
    events = np.bincount(log.histories.items, minlength=len(users))
    again = (events + REPEAT_PRIOR * each) / (users + REPEAT_PRIOR) / each
    columns = users / users.mean(), log.recent.trend, again
    return np.log(np.column_stack(columns)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Examples:
    candidates: Candidates
    targets: Histories
    users: Ints
    channels: int

    def __len__(self) -> int:
        return len(self.users)

    @classmethod
    def of(
        cls, channels: list[Channel], traits: Floats, ordered: bool, cases: Cases, drop_seen: bool
    ) -> Self:
        def some(part: Ints) -> Candidates:
            histories = cases.histories(part, len(traits))
            where = Filter(None, histories if drop_seen else None)
            return gather(channels, traits, ordered, histories, metrics.CUTOFF, where)

        offsets, *rest = zip(*in_parallel(some, thread_runs(len(cases))), strict=True)
        lengths = np.concatenate([np.diff(part) for part in offsets])
        candidates = Candidates(offsets_of(lengths), *map(np.concatenate, rest))
        return cls(candidates, cases.targets, cases.users, len(channels))

    @property
    def lists(self) -> Histories:
        return Histories(self.candidates.offsets, self.candidates.items)

    def take(self, cases: Ints) -> Examples:
        places = Histories(self.lists.offsets, np.arange(len(self.lists.items))).take(cases)
        candidates = self._picked(places.offsets, places.items, cases)
        return Examples(candidates, self.targets.take(cases), self.users[cases], self.channels)

    def where(self, keep: Mask) -> Examples:
        """With only the candidates marked."""
        offsets = offsets_of(keep)[self.lists.offsets]
        candidates = self._picked(offsets, np.flatnonzero(keep), slice(None))
        return Examples(candidates, self.targets, self.users, self.channels)

    def _picked(self, offsets: Ints, places: Ints, cases: Any) -> Candidates:
        each: list[Any] = [part.take(places, 0) for part in self.candidates[1:-1]]
        return Candidates._make([offsets, *each, self.candidates.context[cases]])

    def given_by(self, kept: list[int]) -> Examples:
        """With the candidates that these channels give."""
        return self.where(self.candidates.found & sum(1 << at for at in kept) > 0)

    def columns(self, kept: list[int]) -> tuple[Mask, Mask]:
        """Which of the features and of the context a blend of these channels has."""
        own = np.isin(np.arange(self.channels), kept)
        widths = self.candidates.features.shape[1], self.candidates.context.shape[1]
        features, context = (
            np.pad(marks, (0, width - len(marks)), constant_values=True)
            for marks, width in zip((own, own.repeat(CHANNEL_FEATURES)), widths, strict=True)
        )
        return features, context

    def ndcg(self, combiner: Combiner) -> Floats:
        hits = metrics.hits_of(combiner.order(self.candidates, metrics.CUTOFF).rows, self.targets)
        return metrics.per_case(hits, self.targets.lengths, metrics.CUTOFF)["ndcg"]


def with_visitors(cases: Cases, rng: np.random.Generator) -> Cases:
    """More cases after these: a few of a user's targets as the history, and the rest to find.

    Known users' histories are long. Without these, `similar` would get little but popular items.
    """
    able = rng.permutation(np.flatnonzero(cases.targets.lengths > 1))
    able = able[: int(VISITOR_SHARE * len(cases))]
    pool = cases.targets.take(able)
    pool = Histories(
        pool.offsets, pool.items[np.lexsort((rng.random(len(pool.items)), pool.owners))]
    )
    shown = np.minimum(rng.geometric(0.5, len(pool)), np.minimum(pool.lengths // 2, VISITOR_ITEMS))
    rest, events = pool.where(pool.positions >= shown[pool.owners]), cases.events
    times = None if events.times is None else np.pad(events.times, (0, len(pool.items)))
    return Cases(
        Histories(events.offsets, np.concatenate([events.items, pool.items]), times),
        np.concatenate([cases.starts, len(events.items) + pool.offsets[:-1]]),
        np.concatenate([cases.lengths, shown]),
        Histories(
            offsets_of(np.concatenate([cases.targets.lengths, rest.lengths])),
            np.concatenate([cases.targets.items, rest.items]),
        ),
        np.concatenate([cases.users, cases.users[able]]),
    )
