"""A session network: any backbone joined to any head. The item tables stay outside it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from matchstage.models.sessions.backbones import Backbone
from matchstage.models.sessions.settings import SessionModel
from matchstage.models.training.weights import Named

# With item vectors of length 1, these keep the backbone's inputs and outputs at a useful size.
INPUT_STD = 0.5
OUTPUT_LENGTH = 2.0


class HistoryWeights(nn.Module):
    """Computes the weight of each earlier item in a step's query.

    It depends on the distance back (the lag), as judged from that step's state, and on the state
    just after the item itself. Beyond the last of the `lags` it falls as one over the distance.
    """

    def __init__(self, width: int, lags: int) -> None:
        super().__init__()
        self.by_lag, self.by_item = nn.Linear(width, lags), nn.Linear(width, 1, bias=False)
        with torch.no_grad():
            self.by_lag.bias.add_(0.5 - 0.3 * torch.arange(lags))

    def forward(self, states: Tensor, steps: slice) -> Tensor:
        """(batch, length, width) -> (batch, steps, length)."""
        positions = torch.arange(states.size(1), device=states.device)
        lags, last = positions[steps, None] - positions, self.by_lag.out_features - 1
        buckets = lags.clamp(0, last).expand(states.size(0), -1, -1)
        logits = self.by_lag(states[:, steps]).float().gather(2, buckets)
        logits = logits + self.by_item(states).transpose(1, 2)
        distance = (lags - last + 1).clamp(min=1).float()
        return functional.softplus(logits - distance.log()) * (lags >= 0)


class _UnitRows(torch.autograd.Function):
    """L2-normalises rows, in a third of the passes over memory that autograd would make."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        inverse = lengths.clamp_min_(1e-12).reciprocal_()
        units: Tensor = rows * inverse
        ctx.save_for_backward(units, inverse)
        return units

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (gradient,), (units, inverse) = gradients, ctx.saved_tensors
        along = (gradient * units).sum(1, keepdim=True)
        return torch.addcmul(gradient, units, along, value=-1).mul_(inverse)


class Network(nn.Module):
    """Turns a session's item embeddings into queries, and the item table into item vectors."""

    def __init__(self, settings: SessionModel, backbone: Backbone) -> None:
        super().__init__()
        self.settings, self.backbone, width = settings, backbone, settings.state_width
        self.head = settings.build_head(width)
        self.memory = HistoryWeights(width, settings.lags) if settings.lags else None

    def weights(self) -> Named:
        """Returns the parameters under their names in a model file, such as gru.weight_ih_l0."""
        memory = self.memory.named_parameters("memory") if self.memory else []
        return dict([*self.backbone.named_parameters(), *self.head.named_parameters(), *memory])

    def item_vectors(self, rows: Tensor) -> Tensor:
        """Returns rows of the item table as they are searched."""
        vectors = self.head.constrained(rows)
        return _UnitRows.apply(vectors) if self.settings.scale else vectors

    def forward(self, items: Tensor) -> Tensor:
        """Returns the last step's query: (batch, length, input) -> (batch, query)."""
        return self.queries(items, slice(-1, None))[:, 0]

    def queries(self, items: Tensor, steps: slice = slice(None)) -> Tensor:
        """Returns the queries at these steps: (batch, length, input) -> (batch, steps, query)."""
        settings, scale = self.settings, self.settings.scale
        items = self._dropout(items, settings.item_dropout)
        inputs = items * (INPUT_STD * self.backbone.input_width**0.5) if scale else items
        states = self._dropout(self.backbone(inputs).float(), settings.dropout)
        outputs = self.head.dense(states[:, steps])
        if scale:
            outputs = outputs * (OUTPUT_LENGTH * settings.dimension**-0.5)
        query = self.head.query(outputs)
        if self.memory is not None:
            query = query + self.memory(states, steps) @ self.head.query_for(items)
        return query * scale if scale else query

    def _dropout(self, values: Tensor, rate: float) -> Tensor:
        """Torch's random draws are slow on a CPU, so each 64-bit draw here serves four values."""
        if not (self.training and rate):
            return values
        words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64, device=values.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: values.numel()]
        kept = draws.view(values.shape).float().ge_(rate * 2**16 - 2**15)
        return values * kept.div_(1 - rate)
