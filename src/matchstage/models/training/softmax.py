"""The multinomial loss over all items, or over a sample of them with the log-Q correction."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Floats, Ints


class Targets(NamedTuple):
    """Distinct cells of the (queries, candidates) matrix of logits."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    shifts: Tensor
    """Added to these cells' logits."""


def multinomial_loss(queries: Tensor, vectors: Tensor, bias: Tensor, targets: Targets) -> Tensor:
    """-Σ weight · log softmax(queries · vectorsᵀ + bias) over the targets.

    (batch, n), (candidates, n), (candidates,) -> (). Products are in the precision of `vectors`.
    """
    loss: Tensor = _MultinomialLoss.apply(queries, vectors, bias, targets)  # type: ignore[no-untyped-call]
    return loss


class _MultinomialLoss(torch.autograd.Function):
    """The logits' gradient is n·p - x. It is built in place of them, as p - x/n."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, vectors: Tensor, bias: Tensor, targets: Targets
    ) -> Tensor:
        dtype = vectors.dtype
        logits = torch.addmm(bias.to(dtype), queries.to(dtype), vectors.T)
        cells, flat = targets.rows * len(vectors) + targets.columns, logits.view(-1)
        flat.index_add_(0, cells, targets.shifts.to(dtype))
        torch.softmax(logits, 1, out=logits)
        chances = flat[cells].float()
        totals = targets.weights.new_zeros(len(queries)).index_add_(
            0, targets.rows, targets.weights
        )
        flat[cells] = (chances - targets.weights / totals[targets.rows].clamp_min(1e-30)).to(dtype)
        ctx.save_for_backward(queries, vectors, logits, totals)
        return -(targets.weights * chances.clamp_min(1e-38).log()).sum()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        queries, vectors, errors, totals = ctx.saved_tensors
        totals = (totals * outer[0])[:, None]
        for_queries, for_vectors, for_bias, _ = ctx.needs_input_grad
        return (
            (errors @ vectors).float() * totals if for_queries else None,
            errors.T @ (queries * totals).to(errors.dtype) if for_vectors else None,
            (totals.T.to(errors.dtype) @ errors)[0].float() if for_bias else None,
            None,
        )


class Candidates(NamedTuple):
    items: Ints
    """Distinct."""
    log_chances: Floats
    """Of each being among them."""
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
        candidates, places = np.unique(np.concatenate([targets, drawn]), return_inverse=True)
        expected = self._expected_draws[candidates] + len(targets) * self._shares[candidates]
        log_chances = np.log(-np.expm1(-expected)).astype(np.float32)
        return Candidates(candidates, log_chances, places[: len(targets)])
