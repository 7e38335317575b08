"""The interface between the training loop and a network."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from matchstage.data.histories import Histories
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.weights import Named
from matchstage.recommender.channel import Channel

type Step = Callable[[float], Tensor]
"""One optimizer step. It takes a learning-rate scale, and returns the mean loss per target."""


class Trainer(Protocol):
    """A network with its item tables and optimizers."""

    hardware: Hardware

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        """Returns the steps of one cycle over these histories, to be taken in order."""

    def weights(self) -> Named:
        """Returns every tensor that the steps change and the channel reads."""

    def optimizer_state(self) -> Named:
        """Returns the other tensors that a checkpoint needs."""

    def resume(self, histories: Histories, cycles: int) -> None:
        """Prepares to continue after `cycles`, the last over `histories`. Tensors load next."""

    def restore(self, channel: Channel) -> None:
        """Loads the weights of an exported channel."""

    def channel(self, *, export: bool) -> Channel:
        """Returns the current model. It runs the torch module, or with `export` an ONNX copy."""
