"""The settings that the training loop reads. This module imports no torch."""

from abc import abstractmethod
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.folding import carried
from matchstage.recommender.channel import Channel

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.loop import Trainer

Share = Annotated[float, Field(ge=0, lt=1)]
Negatives = Annotated[int, Field(ge=0, le=2**20)]
Finish = Annotated[float, Field(ge=0, le=100)]
HELD_OUT_SHARE = 0.1
HELD_OUT_USERS = range(20, 1_001)
"""Fewer cannot tell one cycle from the next, and more add only time."""
GET_TORCH = "In matchstage's folder, run: pip install '.[train]'"


def can_train() -> bool:
    return bool(find_spec("torch") and find_spec("onnx"))


def require_torch(job: str) -> None:
    if not can_train():
        raise InputError(f"{job} needs PyTorch. {GET_TORCH}")


class TrainingData(NamedTuple):
    histories: Histories
    """Until the best cycle. They are `everything` itself if no rows are held out."""
    everything: Histories
    cases: Cases | None
    drop_seen: bool


class Neural(Model):
    update_pace: ClassVar[float] = 0.3
    """The share of the rates at which an update's cycle starts."""

    cycles: PositiveInt = 100
    """The most cycles before the finish. Validation follows each."""
    patience: PositiveInt | None = 3
    """Stop after this many cycles with no real gain. None runs every cycle and keeps the best."""
    finish: Finish = 0.5
    """From the best cycle, go on for this share of the cycles run, on all the rows, while the rates
    fall to zero. It is at least 0.1 where users were held out for validation."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's rate."""
    start: Literal["spectral", "random"] = "spectral"
    """spectral starts the item tables from the log's leading singular vectors."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of matrix products. auto is bf16 where the processor has it. Weights are always fp32."""

    @property
    def stages(self) -> list[int]:
        """The most cycles of each way to train. Each goes on from the best cycle before it."""
        return [self.cycles]

    def check(self, *request: Any, **named: Any) -> None:
        super().check(*request, **named)
        require_torch(f"Fitting {self.name}")

    def learn(self, job: Job) -> Fitted:
        from matchstage.models.training.loop import train

        rng = np.random.default_rng(job.seed)
        return train(self, job, self.training_data(job, rng), rng)

    def updated(self, job: Job, channel: Channel, earlier: Ints, train: bool) -> Channel:
        channel = carried(channel, earlier, job.log)
        if not train:
            return channel
        from matchstage.models.training.loop import train_on

        return train_on(self, job, channel)

    def training_data(self, job: Job, rng: np.random.Generator) -> TrainingData:
        everything = histories = self.histories(job.log)
        if (usable := np.sum(everything.lengths > 1)) < 2:
            rows = "sessions of two events" if self.sequential else "users who have two items"
            raise InputError(
                f"{self.name} learns from {rows} or more, and {job.log.source} has {usable}. "
                "Check the user column, or use --model popular."
            )
        cases, drop_seen = job.validation, job.drop_seen
        if cases is not None and drop_seen:
            cases = cases.unseen()
        if cases is None and (count := self.rows_to_hold_out(everything)):
            histories, cases = self.hold_out(everything, count, rng)
            # A set's targets are never in its history, where a session's may be.
            drop_seen = drop_seen or not self.sequential
        return TrainingData(histories, everything, cases, drop_seen)

    def rows_to_hold_out(self, histories: Histories) -> int:
        count = min(int(HELD_OUT_SHARE * np.sum(histories.lengths > 1)), HELD_OUT_USERS[-1])
        return count if count in HELD_OUT_USERS else 0

    @abstractmethod
    def histories(self, log: Interactions) -> Histories:
        """The log as this model learns from it."""

    @abstractmethod
    def hold_out(
        self, histories: Histories, count: int, rng: np.random.Generator
    ) -> tuple[Histories, Cases]:
        """The rows left to train on, and cases from `count` others."""

    @abstractmethod
    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        """A network at its starting weights."""
