"""From fitted channels and validation cases to the channels worth keeping, and their combiners."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchstage.arrays import Floats
from matchstage.evaluation.cases import Cases, evenly
from matchstage.machine import in_parallel
from matchstage.models.auto import combiner
from matchstage.models.auto.combiner import Lessons
from matchstage.models.auto.examples import Examples, with_visitors
from matchstage.models.budget import Deadline
from matchstage.recommender.blend import Combiner
from matchstage.recommender.channel import Channel

LEAST_LESSONS = 20
"""Users with a target among their candidates."""
TRIAL_STEPS, FINAL_STEPS = 600, 4_000
STEP_SECONDS = 0.002
JUDGED_CASES = 10_000
REAL_GAIN = 0.002
"""A channel stays if the blend is worse by this share without it."""


@dataclass(frozen=True, eq=False)
class Study:
    """The validation cases under one seen rule."""

    judged: Examples
    lessons: Lessons
    seed: int

    @classmethod
    def of(
        cls, channels: list[Channel], traits: Floats, ordered: bool, cases: Cases, drop_seen: bool,
        seed: int,
    ) -> Study | None:  # fmt: skip
        """None if there is too little to learn from."""
        if len(cases) < LEAST_LESSONS:
            return None
        rng, real = np.random.default_rng(seed), len(cases)
        cases = with_visitors(cases, rng) if drop_seen else cases
        examples = Examples.of(channels, traits, ordered, cases, drop_seen)
        lessons = Lessons.of(examples, rng)
        if len(np.unique(lessons.examples.users)) < LEAST_LESSONS:
            return None
        return cls(examples.take(evenly(real, JUDGED_CASES)), lessons, seed)

    def figure(self, kept: list[int]) -> float:
        """Each half of the users is judged by a combiner that learned from the other."""

        def half(parts: tuple[Lessons, Examples]) -> Floats:
            return (
                parts[1].given_by(kept).ndcg(combiner.fit(parts[0], kept, TRIAL_STEPS, self.seed))
            )

        return float(np.concatenate(in_parallel(half, self._halves)).mean())

    def combiner(self, kept: list[int], deadline: Deadline) -> Combiner:
        steps = int(np.clip(deadline.left / STEP_SECONDS, TRIAL_STEPS // 3, FINAL_STEPS))
        fitted = combiner.fit(self.lessons, kept, steps, self.seed)
        return combiner.narrowed(fitted, *self.judged.columns(kept))

    @cached_property
    def _halves(self) -> list[tuple[Lessons, Examples]]:
        users = self.lessons.examples.users
        middle = np.median(np.unique(users))
        return [
            (
                self.lessons.of_cases((users > middle) == side),
                self.judged.take(np.flatnonzero((self.judged.users > middle) != side)),
            )
            for side in (False, True)
        ]


def worth_keeping(
    studies: list[Study], channels: int, deadline: Deadline
) -> tuple[list[int], list[float]]:
    """Try without each channel, the dearest first. The channels left, and each study's figure."""
    kept, before = list(range(channels)), deadline.left
    figures = best = [study.figure(kept) for study in studies]
    seconds = before - deadline.left if before < np.inf else 0
    for channel in reversed(range(channels)):
        if len(kept) == 1 or deadline.left <= seconds:
            break
        fewer = [at for at in kept if at != channel]
        without = [study.figure(fewer) for study in studies]
        if (np.array(without) >= (1 - REAL_GAIN) * np.array(best)).all():
            kept, figures, best = fewer, without, np.maximum(best, without).tolist()
    return kept, figures
