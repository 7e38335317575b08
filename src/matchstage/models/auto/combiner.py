"""Trains a combiner with a softmax over each case's candidates, by Adam. It needs no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.models.auto.examples import TrainingExamples
from matchstage.recommender.blend import Combiner
from matchstage.recommender.describing import Describer, channel_features

HIDDEN, DEEPER = 32, 16
ROWS_A_STEP = 2_048
RATE = 0.01
DECAY = 0.05
ANCHOR = 0.02
"""A penalty on each list's total, so that scores are near log shares, which `explain` needs."""
START_SCORE = -5.0
PASSES = 20
PASSES_BY_KIND, DECAY_BY_KIND = 6, 1.0
"""With kinds there are several times as many features, and a user's cases share their targets."""
AMPLE_CASES = 2_400
"""Fewer cases are soon overfitted, so the rate and the passes shrink with them."""
FINE_TUNING_RATE, FINE_TUNING_PASSES = 0.002, 3
LEAST_SPREAD = 0.5
"""The least standard deviation that a feature is divided by."""


class Batch(NamedTuple):
    """Some of the `TrainingExamples`."""

    offsets: Ints
    features: Floats
    context: Floats
    shifts: Floats
    wanted: Floats


def fit(
    training: TrainingExamples,
    kept: list[int],
    most_steps: int,
    seed: int,
    start: Combiner | None = None,
) -> Combiner:
    """Returns a combiner over every channel's features, with zero weights for those not `kept`.

    Given a `start`, it only fine-tunes that.
    """
    rng, candidates = np.random.default_rng(seed), training.examples.candidates
    offsets, features, context = candidates.offsets, candidates.features, candidates.context
    means = features.mean(0, dtype=float), context.mean(0, dtype=float)
    scales = [
        (used & (np.ptp(part, 0) > 0) | (start is not None))
        / np.maximum(part.std(0, dtype=float), LEAST_SPREAD)
        for part, used in zip((features, context), training.examples.columns(kept), strict=True)
    ]
    features, context = (
        (part - mean.astype(np.float32)) * scale.astype(np.float32)
        for part, mean, scale in zip((features, context), means, scales, strict=True)
    )
    flat, combiner = _start(features.shape[1], context.shape[1], rng)
    size = max(ROWS_A_STEP * len(training) // len(features), 1)
    confidence = min(max(len(training) / AMPLE_CASES, 0.3), 1)
    passes, decay = (
        (PASSES_BY_KIND, DECAY_BY_KIND) if training.examples.by_kind else (PASSES, DECAY)
    )
    steps = min(round(confidence * passes) * -(-len(training) // size) + 100, most_steps)
    rate = confidence * RATE
    if start is not None:
        plain = [-mean * scale for mean, scale in zip(means, scales, strict=True)]
        flat[:] = _flat(_folded(start, plain, [1 / scale for scale in scales]))
        rate, decay, steps = (
            FINE_TUNING_RATE,
            0,
            min(FINE_TUNING_PASSES * -(-len(training) // size), most_steps),
        )
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    for step, first in enumerate(rng.integers(1 - size, len(training), size=steps), 1):
        cases = slice(max(first, 0), min(first + size, len(training)))
        ends = offsets[cases.start : cases.stop + 1]
        rows = slice(ends[0], ends[-1])
        batch = Batch(
            ends - ends[0],
            features[rows],
            context[cases],
            training.shifts[rows],
            training.wanted[rows],
        )
        slope = _flat(gradient(combiner, batch))
        mean += 0.1 * (slope - mean)
        square += 0.01 * (slope**2 - square)
        move = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
        flat -= rate * min(2 * (1 - (step - 1) / steps), 1) * (move + decay * flat)
    return _folded(combiner, means, scales)


def _flat(combiner: Combiner) -> Floats:
    return np.concatenate([part.ravel() for part in vars(combiner).values()])


def _folded(combiner: Combiner, means: Sequence[Floats], scales: Sequence[Floats]) -> Combiner:
    """Returns the combiner that scores x as this one scores (x - mean) · scale."""
    first, of_context = (
        combiner.first * scales[0][:, None],
        combiner.of_context * scales[1][:, None],
    )
    folded = replace(
        combiner,
        first=first,
        of_context=of_context,
        first_bias=combiner.first_bias - means[0] @ first - means[1] @ of_context,
        direct=combiner.direct * scales[0],
        last_bias=combiner.last_bias - means[0] @ (combiner.direct * scales[0]),
    )
    return Combiner(*(np.array(part, np.float32) for part in vars(folded).values()))


def unfitted(describer: Describer, powers: dict[str, float]) -> Combiner:
    """Returns one that multiplies an item's shares in the channels, each to its power."""
    names, context_names = describer.names([*powers])
    flat, combiner = _start(len(names), len(context_names), np.random.default_rng(0))
    flat[:] = 0
    for channel, power in powers.items():
        combiner.direct[names.index(channel_features(channel)[0])] = power
    return combiner


def narrowed(combiner: Combiner, features: Mask, context: Mask) -> Combiner:
    """Returns it without the zero weights of the channels that were dropped."""
    return replace(
        combiner,
        first=combiner.first[features],
        of_context=combiner.of_context[context],
        direct=combiner.direct[features],
    )


def gradient(combiner: Combiner, batch: Batch) -> Combiner:
    """Returns the gradient of the loss.

    That is -Σ wanted · (log softmax(s) - ANCHOR/2 · logsumexp(s)²), at s = scores + shifts.
    """
    starts, lengths = batch.offsets[:-1], np.diff(batch.offsets)
    hidden, deeper, scores = combiner.layers(batch.offsets, batch.features, batch.context)
    scores += batch.shifts
    tops = np.maximum.reduceat(scores, starts)
    odds = np.exp(scores - tops.repeat(lengths))
    totals = np.add.reduceat(odds, starts)
    weights = (
        np.add.reduceat(batch.wanted, starts) / totals * (1 + ANCHOR * (tops + np.log(totals)))
    )
    of_scores = odds * weights.repeat(lengths) - batch.wanted
    of_deeper = (deeper > 0) * combiner.last * of_scores[:, None]
    of_hidden = of_deeper @ combiner.second.T * (hidden > 0)
    of_cases = np.add.reduceat(of_hidden, starts)
    return Combiner(
        first=batch.features.T @ of_hidden,
        of_context=batch.context.T @ of_cases,
        first_bias=of_cases.sum(0),
        second=hidden.T @ of_deeper,
        second_bias=np.ones_like(scores) @ of_deeper,
        last=of_scores @ deeper,
        direct=of_scores @ batch.features,
        last_bias=of_scores.sum(keepdims=True),
    )


def _start(features: int, context: int, rng: np.random.Generator) -> tuple[Floats, Combiner]:
    """Returns one array of starting weights, and a combiner whose weights are views of it."""
    spread = (features + context) ** -0.5
    parts = [
        rng.normal(0, spread, (features, HIDDEN)),
        rng.normal(0, spread / 2, (context, HIDDEN)),
        np.zeros(HIDDEN),
        rng.normal(0, HIDDEN**-0.5, (HIDDEN, DEEPER)),
        *np.zeros((2, DEEPER)),
        np.zeros(features),
        np.full(1, START_SCORE),
    ]
    flat = np.concatenate([part.ravel() for part in parts], dtype=np.float32)
    views = np.split(flat, np.cumsum([part.size for part in parts[:-1]]))
    return flat, Combiner(*(v.reshape(part.shape) for v, part in zip(views, parts, strict=True)))
