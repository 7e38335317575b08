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
        items, places = np.unique(np.concatenate([targets, drawn]), return_inverse=True)
        expected = self._expected_draws[items] + len(targets) * self._shares[items]
        log_chances = np.log(-np.expm1(-expected)).astype(np.float32)
        return Candidates(items, log_chances, places[: len(targets)])


class Targets(NamedTuple):
    """Distinct (query, item) pairs."""

    queries: Ints
    items: Ints
    weights: Floats
    shifts: Floats
    """Added to these pairs' logits."""


class TableGradient(NamedTuple):
    rows: Tensor | None
    """Distinct. None is every row."""
    vectors: Tensor
    bias: Tensor


class Softmax:
    """-Σ weight · log softmax(queries · vectorsᵀ + bias) over the targets, and its gradients.

    The logits' gradient is n·p - x in closed form. It is built in their place, as p - x/n.
    """

    def __init__(self, vectors: Tensor, bias: Tensor, hardware: Hardware) -> None:
        """The item table, (items, n), and its bias, (items, 1), which are read at every step."""
        self._table, self._bias, self._hardware = vectors, bias, hardware
        self._scratch = Scratch(hardware.device)

    @torch.no_grad()
    def loss(self, queries: Tensor, targets: Targets, candidates: Candidates | None) -> Tensor:
        """The gradients below are those of the latest call."""
        tensor, dtype = self._hardware.tensor, self._hardware.dtype
        columns, shifts = targets.items, targets.shifts
        if candidates is not None:
            columns = candidates.places
            # A query's own targets are candidates for certain, so they take no correction.
            shifts = shifts + candidates.log_chances[columns]
        self._vectors, bias = self._gather(candidates)
        logits = self._scratch("logits", len(queries), len(bias), dtype=dtype)
        torch.addmm(bias.to(dtype), queries.to(dtype), self._vectors.T, out=logits)

        flat, cells = logits.view(-1), tensor(targets.queries * len(bias) + columns)
        flat.index_copy_(0, cells, (flat.index_select(0, cells) + tensor(shifts)).to(dtype))
        torch.softmax(logits, 1, out=logits)
        chances = flat.index_select(0, cells).float()
        totals = np.bincount(targets.queries, targets.weights, len(queries)).astype(np.float32)
        shares = targets.weights / np.maximum(totals, 1e-30)[targets.queries]
        flat.index_copy_(0, cells, (chances - tensor(shares)).to(dtype))
        self._queries, self._errors, self._totals = queries, logits, tensor(totals[:, None])
        return -(tensor(targets.weights) @ chances.clamp_min(1e-38).log())

    @torch.no_grad()
    def query_gradient(self) -> Tensor:
        return (self._errors @ self._vectors) * self._totals

    @torch.no_grad()
    def table_gradient(self) -> TableGradient:
        dtype, count = self._hardware.dtype, None if self._rows is None else len(self._rows)
        vectors = self._scratch("gradient", *self._vectors.shape, dtype=dtype)
        torch.mm(self._errors.T, (self._queries * self._totals).to(dtype), out=vectors)
        bias = (self._totals.T.to(dtype) @ self._errors).T
        return TableGradient(self._rows, vectors[:count], bias[:count])

    def _gather(self, candidates: Candidates | None) -> tuple[Tensor, Tensor]:
        """The candidates' vectors in the products' precision, and their corrected bias."""
        tensor, vectors, bias = self._hardware.tensor, self._table, self._bias[:, 0]
        self._rows = None
        if candidates is not None:
            padding = (0, -len(candidates.items) % CANDIDATE_STEP)
            rows = tensor(np.pad(candidates.items, padding))
            self._rows = rows[: len(candidates.items)]
            space = self._scratch("gathered", len(rows), vectors.shape[1])
            vectors = torch.index_select(vectors, 0, rows, out=space)
            log_chances = np.pad(candidates.log_chances, padding, constant_values=np.inf)
            bias = bias.index_select(0, rows) - tensor(log_chances)
        if (dtype := self._hardware.dtype) != vectors.dtype:
            vectors = self._scratch("rounded", *vectors.shape, dtype=dtype).copy_(vectors)
        return vectors, bias
