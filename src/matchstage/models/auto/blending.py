"""Trains combiners on the validation cases, and finds which channels are worth keeping."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchstage.arrays import Floats
from matchstage.data.kinds import Kinds
from matchstage.evaluation.cases import Cases, evenly
from matchstage.machine import in_parallel
from matchstage.models.auto import combiner
from matchstage.models.auto.examples import Examples, TrainingExamples, with_visitors, with_visits
from matchstage.models.budget import Deadline
from matchstage.recommender.blend import Combiner
from matchstage.recommender.channel import Channel
from matchstage.recommender.describing import Describer

LEAST_USERS = 20
"""A combiner needs this many users with a target among their candidates."""
TRIAL_STEPS, FINAL_STEPS = 600, 4_000
STEP_SECONDS = 0.002
TESTED_CASES = 10_000
LEAST_GAIN = 0.002
"""A channel stays if the blend is worse by this share without it."""


@dataclass(frozen=True, eq=False)
class BlendData:
    """The validation cases under one seen rule, ready to train and test combiners on."""

    test: Examples
    training: TrainingExamples
    seed: int

    @classmethod
    def of(
        cls, channels: list[Channel], describer: Describer, kinds: Kinds, cases: Cases,
        drop_seen: bool, seed: int,
    ) -> BlendData | None:  # fmt: skip
        """Returns None if there is too little to learn from."""
        if len(cases) < LEAST_USERS:
            return None
        rng, real = np.random.default_rng(seed), len(cases)
        if drop_seen or kinds.has_signals:
            cases = (with_visitors if drop_seen else with_visits)(cases, rng)
        examples = Examples.of(channels, describer, kinds, cases, drop_seen)
        training = TrainingExamples.of(examples, rng)
        if len(np.unique(training.examples.users)) < LEAST_USERS:
            return None
        return cls(examples.take(evenly(real, TESTED_CASES)), training, seed)

    def ndcg(self, kept: list[int]) -> float:
        """Cross-validates a blend of these channels over two halves of the users."""

        def of_fold(fold: tuple[TrainingExamples, Examples]) -> Floats:
            return fold[1].given_by(kept).ndcg(combiner.fit(fold[0], kept, TRIAL_STEPS, self.seed))

        return float(np.concatenate(in_parallel(of_fold, self._folds)).mean())

    def combiner(self, kept: list[int], deadline: Deadline) -> Combiner:
        steps = int(np.clip(deadline.left / STEP_SECONDS, TRIAL_STEPS // 3, FINAL_STEPS))
        fitted = combiner.fit(self.training, kept, steps, self.seed)
        return combiner.narrowed(fitted, *self.test.columns(kept))

    @cached_property
    def _folds(self) -> list[tuple[TrainingExamples, Examples]]:
        users = self.training.examples.users
        middle = np.median(np.unique(users))
        return [
            (
                self.training.of_cases((users > middle) == side),
                self.test.take(np.flatnonzero((self.test.users > middle) != side)),
            )
            for side in (False, True)
        ]


def worth_keeping(
    data: list[BlendData], stay: list[bool], deadline: Deadline
) -> tuple[list[int], list[float]]:
    """Tries without each channel that need not `stay`, the slowest first.

    Returns those left, and their NDCGs.
    """
    kept, before = list(range(len(stay))), deadline.left
    ndcgs = best = [one.ndcg(kept) for one in data]
    seconds = before - deadline.left if before < np.inf else 0
    for channel in reversed([at for at in kept if not stay[at]]):
        if len(kept) == 1 or deadline.left <= seconds:
            break
        fewer = [at for at in kept if at != channel]
        without = [one.ndcg(fewer) for one in data]
        if (np.array(without) >= (1 - LEAST_GAIN) * np.array(best)).all():
            kept, ndcgs, best = fewer, without, np.maximum(best, without).tolist()
    return kept, ndcgs
