"""Fits a linear softmax over groups of rows (a conditional logit), by Newton's method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats
from matchstage.ragged import offsets_of

MOST_STEPS, MOST_HALVINGS = 30, 20
LEAST_GAIN = 0.01
"""In nats. It stops when a step promises less."""


class Group(NamedTuple):
    """Rows that compete. A row's share is the softmax of features·weights + shift."""

    features: Floats
    """(rows, weights). There is at least one row."""
    shifts: Floats
    wins: Floats
    """How often each row was chosen."""


def fit_softmax(groups: Sequence[Group], prior: Floats, ridge: float) -> Floats:
    """Returns the weights that minimise -Σ wins·log(share) + ridge/2·|weights - prior|²."""
    features, shifts, wins = map(np.concatenate, zip(*groups, strict=True))
    sizes = np.array([len(group.wins) for group in groups])
    starts = offsets_of(sizes)[:-1]
    totals = np.add.reduceat(wins, starts).repeat(sizes)

    def loss_and_shares(weights: Floats) -> tuple[float, Floats]:
        logits = features @ weights.astype(features.dtype) + shifts
        logits -= np.logaddexp.reduceat(logits, starts).repeat(sizes)
        loss = ridge / 2 * np.sum((weights - prior) ** 2) - wins @ logits
        return loss, np.exp(logits).astype(features.dtype)

    weights, (loss, shares) = prior, loss_and_shares(prior)
    for _ in range(MOST_STEPS):
        expected = shares * totals.astype(features.dtype)
        gradient = (expected - wins).astype(features.dtype) @ features + ridge * (weights - prior)
        means = np.add.reduceat(features * shares[:, None], starts)
        spread = (features - means.repeat(sizes, 0)) * np.sqrt(expected)[:, None]
        step = np.linalg.solve(spread.T @ spread + ridge * np.eye(len(prior)), gradient)
        if gradient @ step / 2 < LEAST_GAIN:
            break
        for _ in range(MOST_HALVINGS):
            if (tried := loss_and_shares(weights - step))[0] < loss:
                break
            step /= 2
        weights, (loss, shares) = weights - step, tried
    return weights
