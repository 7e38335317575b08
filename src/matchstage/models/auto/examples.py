"""Validation cases with their candidates, which a combiner is trained and tested on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.data.kinds import Kinds
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.index.batches import split_for_threads
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.blend import Combiner
from matchstage.recommender.candidates import Candidates, retrieve
from matchstage.recommender.channel import Channel
from matchstage.recommender.describing import Describer, channel_features
from matchstage.recommender.selecting import select

VISITOR_SHARE = 0.25
VISITOR_ITEMS = 4
SAMPLED = 48
"""About this many of a case's other candidates stand for all of them, the likelier ones first."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Each case's candidates, targets and user."""

    candidates: Candidates
    targets: Ragged
    users: Ints
    channels: list[str]
    by_kind: bool
    """Whether each kind of event has features of its own."""

    def __len__(self) -> int:
        return len(self.users)

    @classmethod
    def of(
        cls,
        channels: list[Channel],
        describer: Describer,
        kinds: Kinds,
        cases: Cases,
        drop_seen: bool,
    ) -> Self:
        def described(part: Ints) -> Candidates:
            histories = cases.histories(part, max(len(channel.index) for channel in channels))
            where = Filter(None, histories if drop_seen else None)
            histories = kinds.liked(histories)
            retrieved = retrieve(channels, histories, metrics.CUTOFF, where)
            return describer.describe(channels, histories, retrieved)

        candidates = Candidates.joined(in_parallel(described, split_for_threads(len(cases))))
        names = [one.name for one in channels]
        return cls(candidates, cases.targets, cases.users, names, len(describer.kinds) > 1)

    def take(self, cases: Ints) -> Examples:
        candidates, targets = self.candidates.take(cases), self.targets.take(cases)
        return replace(self, candidates=candidates, targets=targets, users=self.users[cases])

    def where(self, keep: Mask) -> Examples:
        """Returns the same cases with only the marked candidates."""
        return replace(self, candidates=self.candidates.where(keep))

    def given_by(self, kept: list[int]) -> Examples:
        """Returns the same cases with only the candidates that these channels give."""
        return self.where(self.candidates.found & sum(1 << at for at in kept) > 0)

    def columns(self, kept: list[int]) -> tuple[Mask, Mask]:
        """Marks the features and the context that a blend of these channels has."""
        gone = [channel_features(name) for at, name in enumerate(self.channels) if at not in kept]
        names, context_names = self.candidates.names, self.candidates.context_names
        return ~np.isin(names, gone), ~np.isin(context_names, gone)

    def ndcg(self, combiner: Combiner) -> Floats:
        lists = select(self.candidates, combiner.score(self.candidates), metrics.CUTOFF)
        hits = metrics.hits_of(lists.rows, self.targets)
        return metrics.per_case(hits, self.targets.lengths, metrics.CUTOFF)["ndcg"]


@dataclass(frozen=True, eq=False)
class TrainingExamples:
    """The cases that have a target among their candidates, shuffled, with sampled negatives."""

    examples: Examples
    shifts: Floats
    """The log of how many candidates each one stands for."""
    wanted: Floats
    """A target's weight, or 0."""

    @classmethod
    def of(cls, examples: Examples, rng: np.random.Generator) -> Self:
        candidates = examples.candidates
        owners, hit = candidates.owners, examples.targets.holds(candidates)
        scores = [candidates.feature(channel_features(name)[0]) for name in examples.channels]
        likely = np.exp(np.max(scores, 0) / 2)
        totals = np.bincount(owners, likely, len(candidates))
        chances = np.where(hit, 1, np.minimum(SAMPLED * likely / totals[owners], 1))
        kept = rng.random(len(chances)) < chances
        cases = rng.permutation(np.unique(owners[hit]))
        places = Ragged(candidates.offsets, np.arange(len(hit))).where(kept).take(cases).values
        wanted = hit[places] * examples.targets.lengths[owners[places]] ** -0.5
        shifts = -np.log(chances[places])
        return cls(
            examples.where(kept).take(cases), shifts.astype(np.float32), wanted.astype(np.float32)
        )

    def __len__(self) -> int:
        return len(self.examples)

    def of_cases(self, cases: Mask) -> TrainingExamples:
        rows, examples = cases[self.examples.candidates.owners], self.examples
        return TrainingExamples(
            examples.take(np.flatnonzero(cases)), self.shifts[rows], self.wanted[rows]
        )


def with_visitors(cases: Cases, rng: np.random.Generator) -> Cases:
    """Appends cases in which a few of a user's targets are the history, and the rest the targets.

    Known users' histories are long. Without these, `similar` would get little but popular items.
    """
    able = rng.permutation(np.flatnonzero(cases.targets.lengths > 1))
    able = able[: int(VISITOR_SHARE * len(cases))]
    pool = cases.targets.take(able)
    pool = pool.gathered(pool.offsets, np.lexsort((rng.random(len(pool.values)), pool.owners)))
    shown = np.minimum(rng.geometric(0.5, len(pool)), np.minimum(pool.lengths // 2, VISITOR_ITEMS))
    rest, events = pool.where(pool.positions >= shown[pool.owners]), cases.events
    return Cases(
        Histories.joined([events, events.of_items(pool)]),
        np.concatenate([cases.starts, len(events.items) + pool.offsets[:-1]]),
        np.concatenate([cases.lengths, shown]),
        Ragged.joined([cases.targets, rest]),
        np.concatenate([cases.users, cases.users[able]]),
    )


def with_visits(cases: Cases, rng: np.random.Generator) -> Cases:
    """Appends cases that show only a history's last few events, as a live request does."""
    rows = rng.permutation(len(cases))[: int(VISITOR_SHARE * len(cases))]
    shown = np.minimum(rng.geometric(1 / VISITOR_ITEMS, len(rows)), cases.lengths[rows])
    return Cases(
        cases.events,
        np.concatenate([cases.starts, cases.starts[rows] + cases.lengths[rows] - shown]),
        np.concatenate([cases.lengths, shown]),
        Ragged.joined([cases.targets, cases.targets.take(rows)]),
        np.concatenate([cases.users, cases.users[rows]]),
    )
