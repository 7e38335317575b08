"""What the training loop needs from a model. This module imports no torch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.evaluation.cases import Cases
from matchstage.models.base import Model

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.trainer import Trainer

Share = Annotated[float, Field(ge=0, lt=1)]
Negatives = Annotated[int, Field(ge=0, le=2**20)]
Finish = Annotated[float, Field(ge=0, le=100)]
type Parts = Sequence[Histories]
"""The users to train on. A cluster's worker has several parts, and reads one at a time."""


class TrainingData(NamedTuple):
    """A log split for training with early stopping."""

    histories: Parts
    """The users to train on until the best cycle. It is `everything` if none are held out."""
    everything: Parts
    cases: Cases | None
    """The validation cases, or None if there are too few users."""
    drop_seen: bool


class TrainingSettings(Model):
    """The settings that every network has."""

    least_held_out: ClassVar[int] = 20
    """Fewer validation users cannot tell one cycle from the next."""
    update_rate_scale: ClassVar[float] = 0.3
    """The learning-rate scale at the start of an update's cycle."""

    cycles: PositiveInt = 100
    """The most training cycles (epochs) before the finish. Validation follows each."""
    patience: PositiveInt | None = 3
    """Stop after this many cycles in which validation NDCG gains less than 0.3%. None runs every
    cycle and keeps the best."""
    finish: Finish = 0.5
    """After early stopping, train on the whole log for this share of the cycles so far, while the
    learning rates fall to zero. It is at least 0.1 if users were held out for validation."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's learning rate."""
    start: Literal["spectral", "random"] = "spectral"
    """How item embeddings are initialised. spectral uses the log's leading singular vectors."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """The precision of matrix products. auto is bf16 where the processor supports it. Weights are
    always fp32."""

    @property
    def stages(self) -> list[int]:
        """The most cycles in each stage of training. A stage starts from the best cycle so far."""
        return [self.cycles]

    @abstractmethod
    def histories(self, log: Interactions) -> Histories:
        """Returns the log in the form that this model trains on."""

    @abstractmethod
    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        """Returns a trainer with a newly initialised network for `items` items."""
