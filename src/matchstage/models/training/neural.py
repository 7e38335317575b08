"""The base class of models that train a network. This module imports torch only to train."""

from abc import abstractmethod
from importlib.util import find_spec
from typing import Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases
from matchstage.models.base import Fitted, Job
from matchstage.models.folding import carry_over
from matchstage.models.training.settings import TrainingData, TrainingSettings
from matchstage.recommender.channel import Channel

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 1_000
"""More users only add time."""
INSTALL_TORCH_HINT = "In matchstage's folder, run: pip install '.[train]'"


def can_train() -> bool:
    """Returns whether the packages that train and export a network are installed."""
    return bool(find_spec("torch") and find_spec("onnx"))


def require_torch(job: str) -> None:
    """Raises InputError, which names `job`, unless networks can be trained."""
    if not can_train():
        raise InputError(f"{job} needs PyTorch. {INSTALL_TORCH_HINT}")


class Neural(TrainingSettings):
    """A model that the shared loop trains. It supplies `histories`, `hold_out` and `trainer`."""

    def check(self, *request: Any, **named: Any) -> None:
        super().check(*request, **named)
        require_torch(f"Fitting {self.name}")

    def learn(self, job: Job) -> Fitted:
        from matchstage.models.training.loop import train

        rng = np.random.default_rng(job.seed)
        return train(self, job, self.training_data(job, rng), rng)

    def updated(self, job: Job, channel: Channel, earlier: Ints, train: bool) -> Channel:
        channel = carry_over(channel, earlier, job.log)
        if not train:
            return channel
        from matchstage.models.training.loop import fine_tune

        return fine_tune(self, job, channel)

    def training_data(self, job: Job, rng: np.random.Generator) -> TrainingData:
        """Holds users out of the job's log, unless the job has its own validation cases.

        Raises InputError if fewer than two users have two events.
        """
        everything = histories = [self.histories(job.log)]
        if (usable := np.sum(everything[0].lengths > 1)) < 2:
            rows = "sessions of two events" if self.sequential else "users who have two items"
            raise InputError(
                f"{self.name} learns from {rows} or more, and {job.log.source} has {usable}. "
                "Check the user column, or use --model popular."
            )
        cases, drop_seen = job.validation, job.drop_seen
        if cases is not None and drop_seen:
            cases = cases.unseen()
        count = min(int(HELD_OUT_SHARE * usable), MOST_HELD_OUT)
        if cases is None and count >= self.least_held_out:
            rest, cases = self.hold_out(everything[0], count, rng)
            histories = [rest]
            # A set's targets are never in its history, but a session's may be.
            drop_seen = drop_seen or not self.sequential
        return TrainingData(histories, everything, cases, drop_seen)

    @abstractmethod
    def hold_out(
        self, histories: Histories, count: int, rng: np.random.Generator
    ) -> tuple[Histories, Cases]:
        """Returns the users left to train on, and validation cases from `count` others."""
