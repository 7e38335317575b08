"""The one training loop: cycles, validation, early stopping, and a finish on all the rows."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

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
from matchstage.models.training.device_index import placed
from matchstage.models.training.export import array, load
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.neural import Neural, TrainingData
from matchstage.models.training.optimizers import Optimizer
from matchstage.models.training.process_group import ALONE, Team
from matchstage.models.training.progress import Progress
from matchstage.recommender.channel import FALLBACK, Channel, popular_channel
from matchstage.recommender.retriever import Retriever

REAL_GAIN = 1.003
REAL_LOSS = 0.98
UNVALIDATED_CYCLES = 12
LEAST_FINISH = 0.1
"""Held-out users need some cycles to count as much as the others."""
EXPORT_SECONDS = 0.5
DIVERGED_LOSS = 10
"""Times the first step's loss, which is about that of guessing."""

type Step = Callable[[float], Tensor]
"""Takes the share of the learning rates to use, and returns the loss for each target."""

notes = logging.getLogger(__name__)


class Trainer(Protocol):
    hardware: Hardware

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        """The steps of one cycle over these histories, to be taken in order."""
        ...

    def weights(self) -> list[Tensor]:
        """Everything that the steps change and the channel reads."""
        ...

    def optimizers(self) -> list[Optimizer]: ...

    def resume(self, histories: Histories, cycles: int) -> None:
        """Stand as after that many cycles, the last over these histories. Tensors load next."""
        ...

    def restore(self, channel: Channel) -> None:
        """Take an exported channel's weights."""
        ...

    def channel(self, *, export: bool) -> Channel:
        """The model as it stands: through the live network, or exported to need no torch."""
        ...


@dataclass(frozen=True)
class Validation:
    cases: Cases
    drop_seen: bool
    fallback: Channel
    hardware: Hardware

    def ndcg(self, channel: Channel) -> float:
        team, device = self.hardware.team, self.hardware.device
        retriever = Retriever(
            [channel if device.type == "cpu" else placed(channel, device)], self.fallback
        )
        own = self.cases.take(np.arange(team.rank, len(self.cases), team.size))
        total = float(metrics.ndcg(retriever, own, self.drop_seen).sum()) if len(own) else 0.0
        return team.total(total) / len(self.cases)


@dataclass
class Place:
    """How far a run has come."""

    cycle: int = 0
    best: float = -1.0
    best_cycle: int = 0
    near_best: int = 0
    bar: float = -1.0
    """The figure that would be a real gain."""
    stale: int = 0
    stage: int = 0
    stage_start: int = 0
    best_stage: int = 0
    finishing: int | None = None
    """How many cycles the finish takes, once the cycles before it are over."""
    finished: int = 0
    figures: dict[str, float] = field(default_factory=dict)


def train(
    settings: Neural, job: Job, data: TrainingData, rng: np.random.Generator, team: Team = ALONE
) -> Fitted:
    """In a team, each has its own rows in `data`, and the same cases."""
    hardware, items = Hardware.choose(job.device, settings.precision, team), len(job.log.items)
    histories, everything, cases, drop_seen = data
    with hardware.seeded(job.seed):
        run = Run(settings, settings.trainer(histories, items, hardware, rng), job, rng)
        run.resume(histories, everything)
        share = max(settings.finish, 0 if histories is everything else LEAST_FINISH)
        place, end = run.place, job.deadline.earlier(EXPORT_SECONDS)
        if place.finishing is None:
            run.deadline = end.share(1 / (1 + share))
            if cases is None:
                cycles = run.unvalidated(histories)
            else:
                touched = team.counts(histories.sets().items, items)
                fallback = popular_channel(FALLBACK, touched / team.total(len(histories)))
                cycles = run.until_best(histories, Validation(cases, drop_seen, fallback, hardware))
            in_time = max(end.left / max(run.cycle_seconds, 1e-9) - 1, 1)
            place.finishing = math.ceil(min(share * cycles, in_time))
        run.deadline, last = end, place.finishing
        for cycle in range(place.finished, last):
            paces = 1 - cycle / last, 1 - (cycle + 1) / last
            run.cycle(f"Finish {cycle + 1} of {last}", everything, *paces)
            place.finished += 1
            run.keep()
        if last:
            job.note(f"Finished on all the rows, at falling rates (cycles: {last}).")
        return Fitted([_exported(run.trainer, everything, items)], place.figures)


def train_on(settings: Neural, job: Job, channel: Channel) -> Channel:
    """One more cycle over the whole log, at falling rates."""
    hardware, items = Hardware.choose(job.device, settings.precision), len(job.log.items)
    rng, histories = np.random.default_rng(job.seed), settings.histories(job.log)
    with hardware.seeded(job.seed):
        trainer = settings.model_copy(update={"start": "random"}).trainer(
            histories, items, hardware, rng
        )
        trainer.resume(histories, settings.cycles)
        trainer.restore(channel)
        Run(settings, trainer, job, rng).cycle("Update", histories, settings.update_pace, 0)
        return _exported(trainer, histories, items)


def _exported(trainer: Trainer, histories: Histories, items: int) -> Channel:
    with_others = histories.items[(histories.lengths > 1)[histories.owners]]
    trained_items = trainer.hardware.team.counts(with_others, items) > 0
    return replace(
        trainer.channel(export=True), trained_items=None if trained_items.all() else trained_items
    )


class Run:
    def __init__(
        self, settings: Neural, trainer: Trainer, job: Job, rng: np.random.Generator
    ) -> None:
        self.settings, self.trainer, self.job, self.rng = settings, trainer, job, rng
        self.place = Place()
        self.deadline = Deadline()
        """A cycle that reaches it stops there."""
        self.cycle_seconds = 0.0
        self._best: list[Tensor] = []
        """The weights of the best cycle, until the finish."""
        self._key = f"{settings.name} on {len(job.log)} events"
        self._progress = Progress(job)
        self._first_loss: float | None = None

    def keep(self) -> None:
        """Write the checkpoint, if one is due."""

        def state() -> dict[str, Any]:
            return {
                "place": asdict(self.place),
                "tensors": [np.atleast_1d(array(tensor)) for tensor in self._tensors()],
                "best": [array(weight) for weight in self._best],
                "numpy": self.rng.bit_generator.state,
                "torch": torch.get_rng_state().numpy(),
            }

        if self.job.checkpoint and not self.trainer.hardware.team.rank:
            self.job.checkpoint.keep(
                self._key, state, now=self.place.finished == self.place.finishing
            )

    def resume(self, histories: Histories, everything: Histories) -> None:
        """Go on from the checkpoint, if it has this network."""
        if not (state := self.job.checkpoint and self.job.checkpoint.states.get(self._key)):
            return
        self.place = place = Place(**state["place"])
        self.trainer.resume(
            everything if place.finished else histories, place.cycle + place.finished
        )
        load(self._tensors(), state["tensors"])
        self._best = [torch.tensor(weight).to(self._tensors()[0]) for weight in state["best"]]
        self.rng.bit_generator.state = state["numpy"]
        torch.set_rng_state(torch.tensor(state["torch"]))
        notes.info(f"{self.settings.name} goes on from cycle {place.cycle + place.finished}.")

    def _tensors(self) -> list[Tensor]:
        states = (optimizer.state() for optimizer in self.trainer.optimizers())
        return [*self.trainer.weights(), *(tensor for state in states for tensor in state)]

    def cycle(
        self, label: str, histories: Histories, first_pace: float = 1, last_pace: float = 1
    ) -> None:
        started, steps = time.monotonic(), self.trainer.cycle(histories, self.place.stage)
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
        team = self.trainer.hardware.team
        losses = team.summed([torch.stack(taken)])[0] / team.size
        team.agree(self.trainer.weights())
        self._first_loss = self._first_loss or float(losses[0])
        # A sum is finite only if every term is, and takes no memory.
        finite = all(weight.sum().isfinite() for weight in self.trainer.weights())
        if not (finite and losses.mean() <= DIVERGED_LOSS * max(self._first_loss, 1)):
            raise InputError(
                f"Training diverged in {label.lower()}: the loss went from {self._first_loss:.3g} "
                f"to {float(losses[-1]):.3g}. Lower learning_rate or whichever rate was raised."
            )

    def unvalidated(self, histories: Histories) -> int:
        settings, place = self.settings, self.place
        cycles = min(settings.cycles, UNVALIDATED_CYCLES if settings.patience else settings.cycles)
        self.job.note(f"Too few users to validate on, so training runs {cycles} cycles.")
        while place.cycle < cycles and (self.deadline.left or not place.cycle):
            place.cycle += 1
            self.cycle(f"Cycle {place.cycle}", histories)
            self.keep()
        return cycles

    def until_best(self, histories: Histories, validation: Validation) -> int:
        """Leave the trainer at its best cycle. Returns the cycles of use.

        Cycles after the best are of use until the figure really falls, which is overfitting.
        """
        weights, place = [weight.detach() for weight in self.trainer.weights()], self.place
        self._best = self._best or [torch.empty_like(weight) for weight in weights]
        while not place.cycle or self.deadline.left:
            stages, used = self.settings.stages, place.cycle - place.stage_start
            if used == stages[place.stage] or place.stale == self.settings.patience:
                if place.stage + 1 == len(stages):
                    break
                torch._foreach_copy_(weights, self._best)
                place.stage, place.stage_start, place.stale = place.stage + 1, place.cycle, 0
            place.cycle += 1
            self.cycle(label := f"Cycle {place.cycle}", histories)
            figure = validation.ndcg(self.trainer.channel(export=False))
            if figure > place.best:
                place.best, place.best_cycle, place.best_stage = figure, place.cycle, place.stage
                torch._foreach_copy_(self._best, weights)
            if figure >= place.best * REAL_LOSS:
                place.near_best = place.cycle
            gained = figure > place.bar
            place.bar = figure * REAL_GAIN if gained else place.bar
            place.stale = 0 if gained else place.stale + 1
            self.keep()
            self._progress.report(
                label, f"validation NDCG@{CUTOFF} {figure:.4f}, best {place.best:.4f}"
            )
            if self.job.watch:
                self.job.watch(place.cycle, figure)
        torch._foreach_copy_(weights, self._best)
        if place.stage != place.best_stage:
            self.job.note(f"The cycles after {place.stage_start} gained nothing, and are undone.")
            place.stage, place.near_best = place.best_stage, min(place.near_best, place.stage_start)
        self._best, best, best_cycle, cycle = [], place.best, place.best_cycle, place.cycle

        popular = validation.ndcg(validation.fallback)
        self.job.note(
            f"Best at cycle {best_cycle} of {cycle}: validation NDCG@{CUTOFF} {best:.4f} on "
            f"{len(validation.cases):,} cases, where popular items get {popular:.4f}."
        )
        if best < popular:
            warning = f"{self.settings.name} did worse than popular items. Try --model popular."
            self.job.note(warning, logging.WARNING)
        place.figures = {metrics.METRIC: best, f"popular {metrics.METRIC}": popular}
        place.figures |= {"cases": len(validation.cases), "cycle": best_cycle}
        return min(place.near_best + 1, cycle)
