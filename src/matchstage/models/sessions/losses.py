"""Cross-entropy, BPR and BPR-max over a batch's shared candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Ints
from matchstage.models.sessions.settings import SessionModel
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.softmax import Candidates, Softmax, Targets
from matchstage.ragged import Ragged


class Scored(NamedTuple):
    """A batch whose scores are queries · itemsᵀ + biasᵀ."""

    queries: Tensor
    items: Tensor
    bias: Tensor
    candidates: Candidates
    session_columns: Ragged
    """For each query, the positions among the candidates of its own session's items."""
    target_columns: Ints
    """For each query, the position of its target."""


class Loss:
    """The loss that the settings choose, as a mean over `batch_size` targets."""

    def __init__(self, settings: SessionModel, batch_size: int, hardware: Hardware) -> None:
        self._settings, self._hardware = settings, hardware
        self._softmax = Softmax(hardware)
        # A short last batch should move the weights less, not as much as a full one.
        self._weight = np.float32(1 / batch_size)

    def __call__(self, scored: Scored) -> tuple[Tensor, Sequence[Tensor]]:
        """Returns the loss, and its gradients for the queries, the items and the bias."""
        if self._settings.loss != "cross-entropy":
            return self._pairwise(scored)
        queries, items, bias, candidates, own, target_columns = scored
        weights = (own.values == target_columns[own.owners]) * self._weight
        targets = Targets(own.owners, own.values, weights, np.zeros_like(weights))
        loss = self._softmax.loss(queries, items, bias[:, 0], targets, candidates.log_q)
        return loss, [self._softmax.query_gradient(), *self._softmax.item_gradients()]

    def _pairwise(self, scored: Scored) -> tuple[Tensor, Sequence[Tensor]]:
        settings, tensor = self._settings, self._hardware.tensor
        queries, items, bias = leaves = [part.detach().requires_grad_() for part in scored[:3]]
        with self._hardware.autocast():
            scores = ((queries @ items.T).float() + bias.T)[:, : scored.candidates.size]
        negative = np.ones(scores.shape, bool)
        if not (settings.negatives or settings.lags):
            # As published, the negatives are the other sessions' items, where there are any.
            own = scored.session_columns
            negative[own.owners, own.values] = False
            negative[~negative.any(1)] = True
        negative[np.arange(len(negative)), scored.target_columns] = False
        given = (scores, scores.gather(1, tensor(scored.target_columns[:, None])), tensor(negative))
        losses = (
            _bpr(*given) if settings.loss == "bpr" else _bpr_max(*given, settings.score_penalty)
        )
        loss = losses.sum() * float(self._weight)
        return loss.detach(), torch.autograd.grad(loss, leaves)


def _bpr(scores: Tensor, target: Tensor, negative: Tensor) -> Tensor:
    """Returns the mean of -log σ(target - rⱼ) over the negatives' scores r."""
    return (functional.softplus(scores - target) * negative).sum(1) / negative.sum(1).clamp_min(1)


def _bpr_max(scores: Tensor, target: Tensor, negative: Tensor, penalty: float) -> Tensor:
    """Returns -log Σ sⱼ·σ(target - rⱼ) + penalty·Σ sⱼ·rⱼ², with s the negatives' softmax."""
    log_shares = scores.masked_fill(~negative, -1e30).log_softmax(1)
    wins = (log_shares + functional.logsigmoid(target - scores)).logsumexp(1)
    return (penalty * (log_shares.exp() * scores.square()).sum(1) - wins) * negative.any(1)
