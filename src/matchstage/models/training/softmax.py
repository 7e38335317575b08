"""The multinomial loss over all items, or over a sample of them with the log-Q correction."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Floats, Ints
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.scratch import Scratch

CANDIDATE_STEP = 256
"""Candidates are padded to a multiple of this, since each new shape of product is compiled anew."""


class Candidates(NamedTuple):
    items: Ints
    """`size` distinct items, and then padding."""
    size: int
    log_chances: Floats
    """Of each being among them. Infinite for the padding, which then counts for nothing."""
    places: Ints
    """Of each target in `items`."""


class Sampler:
    """A batch's candidates: its own targets, and negatives that all its queries share.

    Dividing each candidate's exp(logit) by its chance of being drawn makes their sum an unbiased
    estimate of the whole catalogue's.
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
        items, places = np.unique(np.concatenate([targets, drawn]), return_inverse=True)
        expected = self._expected_draws[items] + len(targets) * self._shares[items]
        log_chances = np.log(-np.expm1(-expected)).astype(np.float32)
        padding = (0, -len(items) % CANDIDATE_STEP)
        log_chances = np.pad(log_chances, padding, constant_values=np.inf)
        return Candidates(
            np.pad(items.astype(np.int64), padding), len(items), log_chances, places[: len(targets)]
        )


class Targets(NamedTuple):
    """Distinct cells of the logits."""

    queries: Ints
    columns: Ints
    weights: Floats
    shifts: Floats
    """Added to them."""


class Softmax:
    """-Σ weight · log softmax(queries · vectorsᵀ + bias) over the targets, and its gradients.

    The logits' gradient is n·p - x in closed form. It is built in their place, as p - x/n.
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
        log_chances: Floats | None,
    ) -> Tensor:
        """(batch, n), (candidates, n), (candidates,) -> (). The gradients are the latest call's."""
        tensor, dtype = self._hardware.tensor, self._hardware.dtype
        columns, shifts = targets.columns, targets.shifts
        if log_chances is not None:
            bias = bias - tensor(log_chances)
            # A query's own targets are candidates for certain, so they take no correction.
            shifts = shifts + log_chances[columns]
        if vectors.dtype != dtype:
            vectors = self._scratch("rounded", *vectors.shape, dtype=dtype).copy_(vectors)
        self._vectors = vectors
        logits = self._scratch("logits", len(queries), len(bias), dtype=dtype)
        self._hardware.product(queries.to(dtype), vectors.T, logits, bias.to(dtype).contiguous())

        flat, cells = logits.view(-1), tensor(targets.queries * len(bias) + columns)
        flat.index_copy_(0, cells, (flat.index_select(0, cells) + tensor(shifts)).to(dtype))
        torch.softmax(logits, 1, out=logits)
        chances = flat.index_select(0, cells).float()
        totals = np.bincount(targets.queries, targets.weights, len(queries)).astype(np.float32)
        shares = targets.weights / np.maximum(totals, 1e-30)[targets.queries]
        flat.index_copy_(0, cells, (chances - tensor(shares)).to(dtype))
        self._queries, self._errors, self._totals = queries, logits, tensor(totals[:, None])
        self._targets, self._cells, self._chances = targets, cells, chances
        self._terms = -tensor(targets.weights) * chances.clamp_min(1e-38).log()
        return self._terms.sum()

    def query_losses(self) -> Tensor:
        queries = self._hardware.tensor(self._targets.queries)
        return self._terms.new_zeros(len(self._errors)).index_add_(0, queries, self._terms)

    def top_hits(self, barred: Tensor, k: int) -> Tensor:
        """Which of each query's top k are targets, leaving out those `barred`: (batch, k)."""
        scores = self._scratch("ranked", *self._errors.shape).copy_(self._errors)
        flat = scores.view(-1).index_copy_(0, self._cells, self._chances.masked_fill(barred, -1))
        top = scores.topk(min(k, scores.shape[1])).indices
        flat.zero_().index_copy_(0, self._cells, (~barred).float())
        return scores.gather(1, top)

    def reweigh(self, factors: Tensor) -> None:
        """Each query's part in the gradients."""
        self._totals = self._totals * factors[:, None]

    @torch.no_grad()
    def query_gradient(self) -> Tensor:
        space = self._errors.new_empty(self._queries.shape)
        return self._hardware.product(self._errors, self._vectors, space) * self._totals

    @torch.no_grad()
    def item_gradients(self) -> tuple[Tensor, Tensor]:
        """Of the vectors, and of the bias as a column."""
        dtype = self._hardware.dtype
        vectors = self._scratch("gradient", *self._vectors.shape, dtype=dtype)
        self._hardware.product(self._errors.T, (self._queries * self._totals).to(dtype), vectors)
        return vectors, (self._totals.T.to(dtype) @ self._errors).T
