"""The training loop of every network: cycles with early stopping, then a finish on all users."""

import logging
import math
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from matchstage.errors import InputError
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.metrics import CUTOFF
from matchstage.models.base import Fitted, Job
from matchstage.models.budget import Deadline
from matchstage.models.training.device_index import searched_on
from matchstage.models.training.hardware import Hardware, explaining_out_of_memory
from matchstage.models.training.process_group import SINGLE_PROCESS, ProcessGroup
from matchstage.models.training.progress_bar import ProgressBar
from matchstage.models.training.settings import Parts, TrainingData, TrainingSettings
from matchstage.models.training.trainer import Step, Trainer
from matchstage.models.training.weights import Named, arrays, load, prefixed
from matchstage.recommender.channel import FALLBACK, Channel, popular_channel
from matchstage.recommender.retriever import Retriever

MIN_GAIN = 1.003
"""A cycle counts as progress if it multiplies the validation metric by more than this."""
OVERFIT_RATIO = 0.98
"""A cycle is overfitting if its validation metric is below this share of the best."""
UNVALIDATED_CYCLES = 12
MIN_FINISH = 0.1
"""Held-out users need some cycles to count as much as the others."""
EXPORT_SECONDS = 0.5
DIVERGED_RATIO = 10
"""Training has diverged at this multiple of the first loss, which is about that of guessing."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    """Measures a channel on held-out cases. Each process takes its own part of them."""

    cases: Cases
    drop_seen: bool
    fallback: Channel
    hardware: Hardware

    def ndcg(self, channel: Channel) -> float:
        group, device = self.hardware.group, self.hardware.device
        channel = channel if device.type == "cpu" else searched_on(channel, device)
        retriever = Retriever([channel], self.fallback)
        own = self.cases.take(np.arange(group.rank, len(self.cases), group.size))
        total = float(metrics.ndcg(retriever, own, self.drop_seen).sum()) if len(own) else 0.0
        return group.total(total) / len(self.cases)


@dataclass
class TrainingProgress:
    """How far a run has come. A checkpoint stores it."""

    cycle: int = 0
    best: float = -1.0
    best_cycle: int = 0
    last_good_cycle: int = 0
    """The latest cycle that was not overfitting."""
    metric_to_beat: float = -1.0
    cycles_without_gain: int = 0
    stage: int = 0
    stage_start: int = 0
    best_stage: int = 0
    finish_cycles: int | None = None
    """How many cycles the finish takes. It is None until early stopping is over."""
    finish_done: int = 0
    validation: dict[str, float] = field(default_factory=dict)


def train(
    settings: TrainingSettings,
    job: Job,
    data: TrainingData,
    rng: np.random.Generator,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Fitted:
    """Trains a new network. Each process in `group` has its own users, and the same cases."""
    (histories, everything, cases, drop_seen), items = data, len(job.log.items)
    with _training_on(settings, job, group) as hardware:
        run = Run(settings, settings.trainer(histories[0], items, hardware, rng), job, rng)
        run.resume(histories, everything)
        share = max(settings.finish, 0 if histories is everything else MIN_FINISH)
        progress, end = run.progress, job.deadline.earlier(EXPORT_SECONDS)
        if progress.finish_cycles is None:
            run.deadline = end.share(1 / (1 + share))
            if cases is None:
                cycles = run.without_validation(histories)
            else:
                fallback = _popular(histories, items, group)
                cycles = run.until_best(histories, Validation(cases, drop_seen, fallback, hardware))
            affordable = max(run.time_left(end) / max(run.cycle_seconds, 1e-9) - 1, 1)
            progress.finish_cycles = math.ceil(min(share * cycles, affordable))
        run.deadline, count = end, progress.finish_cycles
        for cycle in range(progress.finish_done, count):
            rate_scales = 1 - cycle / count, 1 - (cycle + 1) / count
            run.cycle(f"Finish {cycle + 1} of {count}", everything, *rate_scales)
            progress.finish_done += 1
            run.save_checkpoint()
        if count:
            job.note(f"Trained {count} more cycle{'s' * (count > 1)} on the whole log.")
        return Fitted([_export(run.trainer, everything, items)], progress.validation)


def fine_tune(settings: TrainingSettings, job: Job, channel: Channel) -> Channel:
    """Trains a fitted channel for one cycle on the whole log, while the rates fall to zero."""
    items = len(job.log.items)
    rng, histories = np.random.default_rng(job.seed), settings.histories(job.log)
    # The weights are about to be overwritten, so the cheaper initialisation will do.
    settings = settings.model_copy(update={"start": "random"})
    with _training_on(settings, job, SINGLE_PROCESS) as hardware:
        trainer = settings.trainer(histories, items, hardware, rng)
        trainer.resume(histories, settings.cycles)
        trainer.restore(channel)
        Run(settings, trainer, job, rng).cycle("Update", [histories], settings.update_rate_scale, 0)
        return _export(trainer, [histories], items)


@contextmanager
def _training_on(settings: TrainingSettings, job: Job, group: ProcessGroup) -> Iterator[Hardware]:
    """Sets up the job's device. Raises InputError if it is missing, or runs out of memory."""
    hardware = Hardware.choose(job.device, settings.precision, group)
    what = f"Training {settings.name} on {len(job.log.items):,} items"
    fix = "Stop other jobs there, fit a narrower network or smaller batches with --set"
    with hardware.seeded(job.seed), explaining_out_of_memory(what, job.device, fix):
        yield hardware


def _popular(parts: Parts, items: int, group: ProcessGroup) -> Channel:
    counts, users = np.zeros(items), 0
    for part in parts:
        counts += group.counts(part.sets().items, items)
        users += group.total(len(part))
    return popular_channel(FALLBACK, counts / users)


def _export(trainer: Trainer, parts: Parts, items: int) -> Channel:
    """An item counts as trained if it shares a history with another event."""
    trained = np.zeros(items, bool)
    for part in parts:
        with_others = part.items[(part.lengths > 1)[part.owners]]
        trained |= trainer.hardware.group.counts(with_others, items) > 0
    return replace(trainer.channel(export=True), trained_items=None if trained.all() else trained)


class Run:
    """Runs a trainer's cycles, and keeps its best weights and its checkpoint."""

    def __init__(
        self, settings: TrainingSettings, trainer: Trainer, job: Job, rng: np.random.Generator
    ) -> None:
        self.settings, self.trainer, self.job, self.rng = settings, trainer, job, rng
        self.progress = TrainingProgress()
        self.deadline = Deadline()
        """A cycle that reaches it stops there."""
        self.cycle_seconds = 0.0
        self._best: Named = {}
        """The weights of the best cycle, kept until the finish."""
        self._key = f"{settings.name} on {len(job.log)} events"
        self._bar = ProgressBar(job)
        self._first_loss: float | None = None
        self._parts_begun = 0

    def time_left(self, deadline: Deadline) -> float:
        """Returns the least that any process has left, since all must stop at the same step."""
        left = float(deadline.left)
        return left if left == math.inf else min(self.trainer.hardware.group.each(left))

    def save_checkpoint(self) -> None:
        """Writes the checkpoint, if one is due."""

        def state() -> dict[str, Any]:
            return {
                "progress": asdict(self.progress),
                "tensors": arrays(self._tensors()),
                "best": arrays(self._best),
                "numpy": self.rng.bit_generator.state,
                "torch": torch.get_rng_state().numpy(),
            }

        if self.job.checkpoint and self.trainer.hardware.group.rank == 0:
            done = self.progress.finish_done == self.progress.finish_cycles
            self.job.checkpoint.save(self._key, state, now=done)

    def resume(self, histories: Parts, everything: Parts) -> None:
        """Loads this network's state from the checkpoint, if it is there."""
        if not (state := self.job.checkpoint and self.job.checkpoint.states.get(self._key)):
            return
        self.progress = progress = TrainingProgress(**state["progress"])
        cycles, device = progress.cycle + progress.finish_done, self.trainer.hardware.device
        for part in everything if progress.finish_done else histories:
            self.trainer.resume(part, cycles)
        load(self._tensors(), state["tensors"])
        self._best = {name: torch.tensor(one, device=device) for name, one in state["best"].items()}
        self.rng.bit_generator.state = state["numpy"]
        torch.set_rng_state(torch.tensor(state["torch"]))
        notes.info(f"{self.settings.name} goes on from cycle {cycles}.")

    def _tensors(self) -> Named:
        return prefixed(weights=self.trainer.weights(), optimizers=self.trainer.optimizer_state())

    def cycle(
        self, label: str, histories: Parts, first_scale: float = 1, last_scale: float = 1
    ) -> None:
        """Trains for one cycle, with the learning-rate scale going from the first to the last.

        Raises InputError if training diverges.
        """
        started, own_losses, done = time.monotonic(), [], 0.0
        allowed = left = self.time_left(self.deadline)
        for step, share in self._steps(label, histories):
            scale = first_scale + (last_scale - first_scale) * done
            if not last_scale and 0 < allowed < math.inf:
                # The rates must reach zero in time, even if the steps cannot all be taken.
                scale = min(scale, first_scale * left / allowed)
            own_losses.append(step(scale))
            done += share
            if not (left := self.time_left(self.deadline)):
                break
        group, weights = self.trainer.hardware.group, self.trainer.weights().values()
        self.cycle_seconds = max(group.each((time.monotonic() - started) / done))
        losses = group.summed([torch.stack(own_losses)])[0] / group.size
        group.broadcast(weights)
        self._first_loss = self._first_loss or float(losses[0])
        # A sum is finite only if every term is, and takes no memory.
        finite = all(weight.sum().isfinite() for weight in weights)
        if not (finite and losses.mean() <= DIVERGED_RATIO * max(self._first_loss, 1)):
            raise InputError(
                f"Training diverged in {label.lower()}: the loss went from {self._first_loss:.3g} "
                f"to {float(losses[-1]):.3g}. Lower learning_rate or whichever rate was raised."
            )

    def _steps(self, label: str, parts: Parts) -> Iterator[tuple[Step, float]]:
        """Yields a cycle's steps, each with its share of the cycle."""
        for _ in range(len(parts)):
            # After a cycle that was cut short, the next starts with the users that it missed.
            part = parts[self._parts_begun % len(parts)]
            self._parts_begun += 1
            steps = self.trainer.cycle(part, self.progress.stage)
            for step in self._bar.track(label, steps):
                yield step, 1 / (len(parts) * len(steps))

    def without_validation(self, histories: Parts) -> int:
        """Trains each stage for a fixed number of cycles, and returns their total."""
        progress, limit = self.progress, UNVALIDATED_CYCLES if self.settings.patience else None
        ends = list(accumulate(min(cycles, limit or cycles) for cycles in self.settings.stages))
        self.job.note(f"Too few users to validate on, so training runs {ends[-1]} cycles.")
        while progress.cycle < ends[-1] and (self.time_left(self.deadline) or not progress.cycle):
            progress.stage = bisect_right(ends, progress.cycle)
            progress.cycle += 1
            self.cycle(f"Cycle {progress.cycle}", histories)
            self.save_checkpoint()
        return ends[-1]

    def until_best(self, histories: Parts, validation: Validation) -> int:
        """Trains with early stopping, and goes back to the best cycle's weights.

        Returns the number of useful cycles, which are those until overfitting began.
        """
        weights, progress, stages = self.trainer.weights(), self.progress, self.settings.stages
        self._best = self._best or {name: torch.empty_like(one) for name, one in weights.items()}
        while not progress.cycle or self.time_left(self.deadline):
            used_up = progress.cycle - progress.stage_start == stages[progress.stage]
            if used_up or progress.cycles_without_gain == self.settings.patience:
                if progress.stage + 1 == len(stages):
                    break
                load(weights, self._best)
                progress.stage += 1
                progress.stage_start, progress.cycles_without_gain = progress.cycle, 0
            progress.cycle += 1
            self.cycle(label := f"Cycle {progress.cycle}", histories)
            self._record(metric := validation.ndcg(self.trainer.channel(export=False)))
            self.save_checkpoint()
            status = f"validation NDCG@{CUTOFF} {metric:.4f}, best {progress.best:.4f}"
            self._bar.report(label, status)
            if self.job.watch:
                self.job.watch(progress.cycle, metric)
        load(weights, self._best)
        self._best = {}
        if progress.stage != progress.best_stage:
            self.job.note(f"The cycles after {progress.stage_start} did not help, and are undone.")
            progress.stage = progress.best_stage
            progress.last_good_cycle = min(progress.last_good_cycle, progress.stage_start)
        self._report_best(validation)
        return min(progress.last_good_cycle + 1, progress.cycle)

    def _record(self, metric: float) -> None:
        """Updates the early-stopping state with the latest cycle's validation metric."""
        progress = self.progress
        if metric > progress.best:
            progress.best = metric
            progress.best_cycle, progress.best_stage = progress.cycle, progress.stage
            load(self._best, self.trainer.weights())
        if metric >= progress.best * OVERFIT_RATIO:
            progress.last_good_cycle = progress.cycle
        progress.cycles_without_gain += 1
        if metric > progress.metric_to_beat:
            progress.metric_to_beat, progress.cycles_without_gain = metric * MIN_GAIN, 0

    def _report_best(self, validation: Validation) -> None:
        progress, popular = self.progress, validation.ndcg(validation.fallback)
        best, cases = progress.best, len(validation.cases)
        self.job.note(
            f"Best at cycle {progress.best_cycle} of {progress.cycle}: validation NDCG@{CUTOFF} "
            f"{best:.4f} on {cases:,} cases, where popular items get {popular:.4f}."
        )
        if best < popular:
            warning = f"{self.settings.name} did worse than popular items. Try --model popular."
            self.job.note(warning, logging.WARNING)
        progress.validation = {metrics.METRIC: best, f"popular {metrics.METRIC}": popular}
        progress.validation |= {"cases": cases, "cycle": progress.best_cycle}
