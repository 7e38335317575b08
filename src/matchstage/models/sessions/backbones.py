"""Backbones: the part of a session network that turns item embeddings into hidden states."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from matchstage.models.sessions.settings import SessionModel


class Backbone(nn.Module, ABC):
    """Maps (batch, length, input width) to (batch, length, `settings.state_width`).

    A step's state may not depend on later steps, which can be padding. Its operations need rules
    in training/onnx_graph.py.
    """

    def __init__(self, settings: SessionModel) -> None:
        super().__init__()
        self.input_width = settings.input_dimension or settings.dimension

    @staticmethod
    @abstractmethod
    def floats_needed(settings: SessionModel, events: int) -> int:
        """Estimates its memory in training, in floats, for batches of this many events."""


class GRUBackbone(Backbone):
    """A GRU of one or more layers."""

    def __init__(self, settings: SessionModel) -> None:
        super().__init__(settings)
        shape = self.input_width, settings.state_width, settings.layers
        between_layers = settings.dropout if settings.layers > 1 else 0
        self.gru = nn.GRU(*shape, batch_first=True, dropout=between_layers)

    @staticmethod
    def floats_needed(settings: SessionModel, events: int) -> int:
        width = settings.state_width
        return width * (30 * settings.layers * (width + settings.dimension) + 20 * events)

    def forward(self, inputs: Tensor) -> Tensor:
        states: Tensor = self.gru(inputs)[0]
        return states
