"""From a session's item vectors to its queries, and from a table's rows to item vectors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from matchstage.index.kernels.quadratic import triangle
from matchstage.models.gru4rec import GRU4Rec, GRU4RecMatrix

# With items of length 1, these keep the GRU's inputs and its part of the query at a useful size.
INPUT_SPREAD = 0.5
STATE_LENGTH = 2.0
FACTOR_SHARE = 0.3
"""The factors of A start small, so that its eigenvectors are the session's and not noise."""


class Triangles(nn.Module):
    """Symmetric matrices as their n(n+1)/2 distinct entries."""

    left: Tensor
    right: Tensor
    doubled: Tensor
    places: Tensor

    def __init__(self, n: int) -> None:
        super().__init__()
        i, j, k = map(torch.from_numpy, triangle(n))
        # Picking entries by a product with a 0/1 matrix differentiates far faster than indexing.
        left, right = torch.eye(n)[:, i], torch.eye(n)[:, j]
        buffers = {"left": left, "right": right, "doubled": right * k, "places": i * n + j}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.contiguous(), persistent=False)

    def outer(self, vectors: Tensor, *, doubled: bool = False) -> Tensor:
        """yyᵀ, or with `doubled` the kᵢⱼ·yᵢyⱼ that score it: (..., n) -> (..., entries)."""
        return (vectors @ self.left) * (vectors @ (self.doubled if doubled else self.right))

    def outer_sum(self, factors: Tensor) -> Tensor:
        """Σ vvᵀ: (batch, steps, rank, n) -> (batch, steps, entries)."""
        whole = (factors.transpose(2, 3) @ factors).reshape(-1, len(self.left) ** 2)
        return whole.index_select(1, self.places).reshape(factors.size(0), factors.size(1), -1)


class Memory(nn.Module):
    """The weight that a step gives to each item so far.

    It depends on the distance back, as the asking step's state sees it, and on the state that the
    item itself left. Past the last of the `lags` it falls as one over the distance.
    """

    def __init__(self, hidden: int, lags: int) -> None:
        super().__init__()
        self.by_lag, self.by_item = nn.Linear(hidden, lags), nn.Linear(hidden, 1, bias=False)
        with torch.no_grad():
            self.by_lag.bias.add_(0.5 - 0.3 * torch.arange(lags))

    def forward(self, states: Tensor, asked: slice) -> Tensor:
        """(batch, length, hidden) -> (batch, asked steps, length)."""
        steps, last = (
            torch.arange(states.size(1), device=states.device),
            self.by_lag.out_features - 1,
        )
        lags = steps[asked, None] - steps
        buckets = lags.clamp(0, last).expand(states.size(0), -1, -1)
        logits = self.by_lag(states[:, asked]).float().gather(2, buckets)
        logits = logits + self.by_item(states).transpose(1, 2)
        distance = (lags - last + 1).clamp(min=1).float()
        return functional.softplus(logits - distance.log()) * (lags >= 0)


class _UnitRows(torch.autograd.Function):
    """Rows over their lengths, in a third of the passes that autograd would make."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        inverse = (
            torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min_(1e-12).reciprocal_()
        )
        units: Tensor = rows * inverse
        ctx.save_for_backward(units, inverse)
        return units

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Tensor:
        (slope,), (units, inverse) = outer, ctx.saved_tensors
        along = (slope * units).sum(1, keepdim=True)
        return torch.addcmul(slope, units, along, value=-1).mul_(inverse)


class Network(nn.Module):
    """The item tables stay outside. A query is q and then, for the matrix head, A's triangle."""

    def __init__(self, settings: GRU4Rec) -> None:
        super().__init__()
        self.settings, n = settings, settings.dimension
        matrix = settings if isinstance(settings, GRU4RecMatrix) else None
        self.rank = matrix.rank if matrix else 0
        self.half_space = bool(matrix and matrix.half_space)
        hidden = settings.gru_width
        between = settings.dropout if settings.layers > 1 else 0
        self.gru = nn.GRU(
            settings.input_dimension or n,
            hidden,
            settings.layers,
            batch_first=True,
            dropout=between,
        )
        self.dense = (
            nn.Identity() if settings.state_width else nn.Linear(hidden, n * (1 + (self.rank or 0)))
        )
        self.triangles = Triangles(n) if matrix else None
        self.memory = Memory(hidden, settings.lags) if settings.lags else None

    def item_vectors(self, rows: Tensor) -> Tensor:
        """A table's rows as they are searched."""
        if self.half_space:
            rows = torch.cat([rows[:, :-1], rows[:, -1:].exp()], 1)
        return _UnitRows.apply(rows) if self.settings.scale else rows

    def flat(self, vectors: Tensor) -> Tensor:
        """Item vectors in the queries' space, where a score is an inner product."""
        if self.triangles is None:
            return vectors
        products = self.triangles.outer(vectors, doubled=True)
        return torch.cat([vectors.to(products.dtype), products], 1)

    def forward(self, items: Tensor) -> Tensor:
        """Returns the last step's query: (batch, length, input) -> (batch, query)."""
        return self.queries(items, slice(-1, None))[:, 0]

    def queries(self, items: Tensor, asked: slice = slice(None)) -> Tensor:
        """(batch, length, input) -> (batch, asked steps, query)."""
        settings, n = self.settings, self.settings.dimension
        items = self._dropout(items, settings.item_dropout)
        inputs = items * (INPUT_SPREAD * self.gru.input_size**0.5) if settings.scale else items
        states = self._dropout(self.gru(inputs)[0].float(), settings.dropout)
        output = self.dense(states[:, asked])
        if settings.scale:
            output = output * (STATE_LENGTH * n**-0.5)

        query: Tensor = output
        if self.triangles is not None:
            if self.rank is None:
                query = functional.pad(output, (n, 0))
            else:
                factors = output[:, :, n:].reshape(output.size(0), -1, self.rank, n)
                linear, matrix = output[:, :, :n], self.triangles.outer_sum(FACTOR_SHARE * factors)
                query = torch.cat([linear, matrix], 2)
        if self.memory is not None:
            if self.triangles is not None:
                # Item t then adds w·(c² + c/2) at cosine c. One weight for both terms keeps the
                # session's tastes in A, where the linear term alone could have carried them.
                items = torch.cat([items / 2, self.triangles.outer(items)], 2)
            query = query + self.memory(states, asked) @ items
        return query * settings.scale if settings.scale else query

    def _dropout(self, values: Tensor, share: float) -> Tensor:
        """Torch's draws are slow on a CPU, so each one here serves four values."""
        if not (self.training and share):
            return values
        words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64, device=values.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: values.numel()]
        kept = draws.view(values.shape).float().ge_(share * 2**16 - 2**15)
        return values * kept.div_(1 - share)
