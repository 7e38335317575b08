"""The multinomial loss over all items, or over a sample of them with the log-Q correction."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Floats, Ints
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.scratch import Scratch

CANDIDATE_MULTIPLE = 256
"""Candidates are padded to a multiple of this, since each new shape of product is compiled."""


class Candidates(NamedTuple):
    """The items that a batch's softmax is taken over."""

    items: Ints
    """`size` distinct items, and then padding."""
    size: int
    log_q: Floats
    """The log probability that each is a candidate. It is infinite for padding, which masks it."""
    target_columns: Ints
    """The position in `items` of each of the batch's targets."""


class Sampler:
    """Draws a batch's candidates: its own targets, and negatives that all its queries share.

    Dividing each candidate's exp(logit) by its probability of being drawn makes their sum an
    unbiased estimate of the whole catalogue's.
    """

    def __init__(self, counts: Ints, negatives: int, power: float) -> None:
        """`counts` is how often each item is a target. Negatives follow counts ** power."""
        weights = np.maximum(counts, 1) ** power
        self._negatives, self._cumulative = negatives, np.cumsum(weights)
        self._expected_draws = negatives * weights / self._cumulative[-1]
        self._shares = counts / counts.sum()

    def draw(self, targets: Ints, rng: np.random.Generator) -> Candidates:
        points = np.sort(rng.random(self._negatives)) * self._cumulative[-1]
        drawn = np.searchsorted(self._cumulative, points)
        items, columns = np.unique(np.concatenate([targets, drawn]), return_inverse=True)
        expected = self._expected_draws[items] + len(targets) * self._shares[items]
        log_q = np.log(-np.expm1(-expected)).astype(np.float32)
        padding = (0, -len(items) % CANDIDATE_MULTIPLE)
        log_q = np.pad(log_q, padding, constant_values=np.inf)
        return Candidates(
            np.pad(items.astype(np.int64), padding), len(items), log_q, columns[: len(targets)]
        )


class Targets(NamedTuple):
    """The distinct cells of the logits matrix that the loss rewards."""

    queries: Ints
    columns: Ints
    weights: Floats
    shifts: Floats
    """These are added to the cells' logits."""


class Softmax:
    """Computes -Σ weight · log softmax(queries · vectorsᵀ + bias) over the targets.

    The other methods describe the latest call of `loss`. With probabilities p, and target weights
    x that sum to n, the logits' gradient is n·p - x. It overwrites the logits, as p - x/n.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._scratch = hardware, Scratch(hardware.device)

    @torch.no_grad()
    def loss(
        self,
        queries: Tensor,
        vectors: Tensor,
        bias: Tensor,
        targets: Targets,
        log_q: Floats | None,
    ) -> Tensor:
        """Returns the summed loss: (batch, n), (candidates, n), (candidates,) -> ()."""
        tensor, dtype = self._hardware.tensor, self._hardware.dtype
        columns, shifts = targets.columns, targets.shifts
        if log_q is not None:
            bias = bias - tensor(log_q)
            # A query's own targets are candidates for certain, so they take no correction.
            shifts = shifts + log_q[columns]
        if vectors.dtype != dtype:
            vectors = self._scratch("rounded", *vectors.shape, dtype=dtype).copy_(vectors)
        self._vectors = vectors
        logits = self._scratch("logits", len(queries), len(bias), dtype=dtype)
        self._hardware.matmul(queries.to(dtype), vectors.T, logits, bias.to(dtype).contiguous())

        flat, cells = logits.view(-1), tensor(targets.queries * len(bias) + columns)
        flat.index_copy_(0, cells, (flat.index_select(0, cells) + tensor(shifts)).to(dtype))
        torch.softmax(logits, 1, out=logits)
        predicted = flat.index_select(0, cells).float()
        totals = np.bincount(targets.queries, targets.weights, len(queries)).astype(np.float32)
        shares = targets.weights / np.maximum(totals, 1e-30)[targets.queries]
        flat.index_copy_(0, cells, (predicted - tensor(shares)).to(dtype))
        self._queries, self._errors, self._totals = queries, logits, tensor(totals[:, None])
        self._targets, self._cells, self._predicted = targets, cells, predicted
        self._terms = -tensor(targets.weights) * predicted.clamp_min(1e-38).log()
        return self._terms.sum()

    def query_losses(self) -> Tensor:
        """Returns each query's part of the loss: (batch,)."""
        queries = self._hardware.tensor(self._targets.queries)
        return self._terms.new_zeros(len(self._errors)).index_add_(0, queries, self._terms)

    def top_hits(self, excluded: Tensor, k: int) -> Tensor:
        """Marks the targets in each query's top k, without the `excluded` ones: (batch, k)."""
        scores = self._scratch("ranked", *self._errors.shape).copy_(self._errors)
        flat = scores.view(-1).index_copy_(
            0, self._cells, self._predicted.masked_fill(excluded, -1)
        )
        top = scores.topk(min(k, scores.shape[1])).indices
        flat.zero_().index_copy_(0, self._cells, (~excluded).float())
        return scores.gather(1, top)

    def reweigh(self, factors: Tensor) -> None:
        """Multiplies each query's part in the gradients by its factor."""
        self._totals = self._totals * factors[:, None]

    @torch.no_grad()
    def query_gradient(self) -> Tensor:
        """Returns the gradient of the queries."""
        out = self._errors.new_empty(self._queries.shape)
        return self._hardware.matmul(self._errors, self._vectors, out) * self._totals

    @torch.no_grad()
    def item_gradients(self) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the vectors, and of the bias as a column."""
        dtype = self._hardware.dtype
        vectors = self._scratch("gradient", *self._vectors.shape, dtype=dtype)
        self._hardware.matmul(self._errors.T, (self._queries * self._totals).to(dtype), vectors)
        return vectors, (self._totals.T.to(dtype) @ self._errors).T
