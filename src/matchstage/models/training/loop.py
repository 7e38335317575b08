"""The one training loop: cycles, validation, early stopping, and a finish on all the rows."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.metrics import CUTOFF
from matchstage.models.base import Fitted, Job
from matchstage.models.budget import Deadline
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.progress import Progress
from matchstage.models.training.settings import Neural
from matchstage.recommender.channel import FALLBACK, Channel, popular_channel
from matchstage.recommender.ranker import Ranker

REAL_GAIN = 1.003
REAL_LOSS = 0.98
UNVALIDATED_CYCLES = 12
LEAST_FINISH = 0.1
"""Held-out users need some cycles to count as much as the others."""
EXPORT_SECONDS = 0.5
DIVERGED_LOSS = 10
"""Times the first step's loss, which is about that of guessing."""

Step: TypeAlias = Callable[[float], Tensor]
"""Takes the share of the learning rates to use, and returns the loss for each target."""


class Trainer(Protocol):
    def cycle(self, histories: Histories) -> Sequence[Step]:
        """The steps of one cycle over these histories, to be taken in order."""
        ...

    def weights(self) -> list[Tensor]:
        """Everything that the steps change and the channel reads."""
        ...

    def channel(self, *, export: bool) -> Channel:
        """The model as it stands: through the live network, or exported to need no torch."""
        ...


@dataclass(frozen=True)
class Validation:
    cases: Cases
    drop_seen: bool
    fallback: Channel

    def ndcg(self, channel: Channel) -> float:
        ranker = Ranker([channel], self.fallback)
        return float(metrics.ndcg(ranker, self.cases, self.drop_seen).mean())


def train(settings: Neural, job: Job) -> Fitted:
    hardware = Hardware.choose(job.device, settings.precision)
    rng, items = np.random.default_rng(job.seed), len(job.log.items)
    everything = histories = settings.histories(job)
    cases, drop_seen = job.validation, job.drop_seen
    if cases is not None and drop_seen:
        cases = cases.unseen()
    if cases is None and (count := settings.rows_to_hold_out(everything)):
        histories, cases = settings.hold_out(everything, count, rng)
        # A set's targets are never in its history, where a session's may be.
        drop_seen = drop_seen or not settings.sequential

    with hardware.seeded(job.seed):
        run = Run(settings, settings.trainer(histories, items, hardware, rng), job)
        share = max(settings.finish, 0 if histories is everything else LEAST_FINISH)
        end = job.deadline.earlier(EXPORT_SECONDS)
        run.deadline = end.share(1 / (1 + share))
        if cases is None:
            cycles = min(
                settings.cycles, UNVALIDATED_CYCLES if settings.patience else settings.cycles
            )
            job.note(f"Too few users to validate on, so training runs {cycles} cycles.")
            for cycle in range(cycles):
                run.cycle(f"Cycle {cycle + 1}", histories)
                if not run.deadline.left:
                    break
            figures: dict[str, float] = {}
        else:
            touched = np.bincount(histories.sets().items, minlength=items)
            fallback = popular_channel(FALLBACK, touched / len(histories))
            cycles, figures = run.until_best(histories, Validation(cases, drop_seen, fallback))
        run.deadline = end
        last = math.ceil(min(share * cycles, max(end.left / run.cycle_seconds - 1, 1)))
        for cycle in range(last):
            paces = 1 - cycle / last, 1 - (cycle + 1) / last
            run.cycle(f"Finish {cycle + 1} of {last}", everything, *paces)
        if last:
            job.note(f"Finished on all the rows, at falling rates (cycles: {last}).")
        channel = run.trainer.channel(export=True)
    with_others = everything.items[(everything.lengths > 1)[everything.owners]]
    taught = np.bincount(with_others, minlength=items) > 0
    return Fitted([channel if taught.all() else replace(channel, taught=taught)], figures)


class Run:
    def __init__(self, settings: Neural, trainer: Trainer, job: Job) -> None:
        self.settings, self.trainer, self.job = settings, trainer, job
        self.deadline = Deadline()
        """A cycle that reaches it stops there."""
        self.cycle_seconds = 0.0
        self._progress = Progress(job)
        self._first_loss: float | None = None

    def cycle(
        self, label: str, histories: Histories, first_pace: float = 1, last_pace: float = 1
    ) -> None:
        started, steps = time.monotonic(), self.trainer.cycle(histories)
        paces = np.linspace(first_pace, last_pace, len(steps), endpoint=False).tolist()
        taken, allowed = [], self.deadline.left
        for step, pace in zip(self._progress.track(label, steps), paces, strict=True):
            if not last_pace and 0 < allowed < math.inf:
                # The rates must reach zero in time, even if the steps cannot all be taken.
                pace = min(pace, first_pace * self.deadline.left / allowed)
            taken.append(step(pace))
            if not self.deadline.left:
                break
        self.cycle_seconds = (time.monotonic() - started) * len(steps) / len(taken)
        losses = torch.stack(taken)
        self._first_loss = self._first_loss or float(losses[0])
        # A sum is finite only if every term is, and takes no memory.
        finite = all(weight.sum().isfinite() for weight in self.trainer.weights())
        if not (finite and losses.mean() <= DIVERGED_LOSS * max(self._first_loss, 1)):
            raise InputError(
                f"Training diverged in {label.lower()}: the loss went from {self._first_loss:.3g} "
                f"to {float(losses[-1]):.3g}. Lower learning_rate or whichever rate was raised."
            )

    def until_best(
        self, histories: Histories, validation: Validation
    ) -> tuple[int, dict[str, float]]:
        """Leave the trainer at its best cycle. Returns the cycles of use, and its figures.

        Cycles after the best are of use until the figure really falls, which is overfitting.
        """
        weights = [weight.detach() for weight in self.trainer.weights()]
        saved = [torch.empty_like(weight) for weight in weights]
        best, best_cycle, near_best, bar, stale = -1.0, 0, 0, -1.0, 0
        for cycle in range(1, self.settings.cycles + 1):
            self.cycle(f"Cycle {cycle}", histories)
            figure = validation.ndcg(self.trainer.channel(export=False))
            if figure > best:
                best, best_cycle = figure, cycle
                torch._foreach_copy_(saved, weights)
            near_best = cycle if figure >= best * REAL_LOSS else near_best
            bar, stale = (figure * REAL_GAIN, 0) if figure > bar else (bar, stale + 1)
            self._progress.report(
                f"Cycle {cycle}", f"validation NDCG@{CUTOFF} {figure:.4f}, best {best:.4f}"
            )
            if self.job.watch:
                self.job.watch(cycle, figure)
            if stale == self.settings.patience or not self.deadline.left:
                break
        torch._foreach_copy_(weights, saved)

        popular = validation.ndcg(validation.fallback)
        self.job.note(
            f"Best at cycle {best_cycle} of {cycle}: validation NDCG@{CUTOFF} {best:.4f} on "
            f"{len(validation.cases):,} cases, where popular items get {popular:.4f}."
        )
        if best < popular:
            warning = f"{self.settings.name} did worse than popular items. Try --model popular."
            self.job.note(warning, logging.WARNING)
        figures = {f"ndcg@{CUTOFF}": best, f"popular ndcg@{CUTOFF}": popular}
        figures |= {"cases": len(validation.cases), "cycle": best_cycle}
        return min(near_best + 1, cycle), figures
