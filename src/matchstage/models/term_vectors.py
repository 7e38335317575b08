"""Learns a weight and a vector for each term, such that a user's items predict one another."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from matchstage import machine
from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.attributes import ItemTable
from matchstage.data.interactions import Interactions
from matchstage.data.terms import Terms, unit_rows
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.bag import weighted_row_sums
from matchstage.encoders.content import (
    SCALE,
    Embedder,
    centred,
    embedding_columns,
    random_vectors,
    unit_vectors,
)
from matchstage.kernels import kernel
from matchstage.models.budget import Deadline
from matchstage.ragged import Ragged

EVENTS_A_STEP = 2_000
"""A step's softmax is over its own items, so its cost does not grow with the catalogue."""
LEAST_STEPS_A_CYCLE, MOST_STEPS_A_CYCLE = 10, 200
LONGEST_RUN = 64
"""Histories are cut into runs of this many items, so that a long one says no more for its size."""
SHOWN_SHARE = 0.5
MOST_TERMS = 2**16
"""Only this many of the commonest terms are learned."""
MOST_WEIGHED_EVENTS = 2**20
LIFT_PRIOR = 0.03
"""Expected pairs at its group's lift, added to each term's."""
LEAST_WEIGHT = 0.02
"""Times a term's idf. Where the log says nothing, the weights are tf-idf."""


class Schedule(NamedTuple):
    dimension: int
    cycles: int
    rate: float
    deadline: Deadline
    seed: int


def learn_embedder(
    log: Interactions, catalog: ItemTable, terms: Terms, schedule: Schedule
) -> Embedder:
    """`terms` are those of the catalogue, which starts with the log's items."""
    rng, width = np.random.default_rng(schedule.seed), schedule.dimension
    of_items = terms.of_items[: len(log.items)]
    weights, group_weights = _lift_weights(_runs(log, rng), of_items, terms)
    users = log.popularity() @ of_items
    learned = np.sort(np.argsort(-users, kind="stable")[: min(MOST_TERMS, np.sum(users > 0))])
    features = unit_rows(of_items, weights)[:, learned]
    columns = embedding_columns(catalog)
    means = [np.nan_to_num(one.values).sum(0) / max(int(one.given.sum()), 1) for one in columns]

    def dense(items: Ints) -> Floats:
        parts = [centred(one.values[items], mean) for one, mean in zip(columns, means, strict=True)]
        return np.hstack([np.empty((len(items), 0)), *parts], dtype=np.float32)

    vectors = random_vectors(len(learned) + sum(map(len, means)), width, rng)
    squares = np.zeros(len(vectors), np.float32)
    with machine.blas_threads():
        for batch, rate in _batches(log, schedule, rng):
            items, places = np.unique(batch.values, return_inverse=True)
            their_terms, own = features[items], dense(items)
            sums = _sums(their_terms, own, vectors)
            slopes = gradient(sums, Ragged(batch.offsets, places), _shown(batch, rng))
            by_term = their_terms.T.tocsr()
            _adagrad(by_term.indptr, by_term.indices, by_term.data, slopes, rate, vectors, squares)
            of_dense = own.T @ slopes
            squares[len(learned) :] += np.square(of_dense).sum()
            vectors[len(learned) :] -= of_dense * (
                rate / np.sqrt(squares[len(learned) :, None] + 1e-8)
            )
    names, rows = Vocabulary.number([terms.names[at] for at in learned.tolist()])
    order, ends = np.argsort(rows), len(learned) + np.cumsum([0, *map(len, means)])
    return Embedder(
        names,
        vectors[order].astype(np.float16),
        weights[learned[order]].astype(np.float32),
        dict(zip(terms.group_names, group_weights.tolist(), strict=True)),
        [column.name for column in columns],
        [mean.astype(np.float32) for mean in means],
        [vectors[ends[at] : ends[at + 1]].copy() for at in range(len(means))],
    )


def gradient(sums: Floats, runs: Ragged, shown: Mask) -> Floats:
    """Returns the loss's gradient by each item's sum of term vectors.

    The loss is -Σ log softmax(SCALE · u·v) over each run's hidden items. v is an item's unit
    vector, and u the direction of the sum of the run's `shown` items, which the softmax leaves out.
    """
    owners, hidden = runs.owners, ~shown
    inputs = owners[shown], runs.values[shown]
    pooling = sparse.csr_array((np.ones(shown.sum(), np.float32), inputs), (len(runs), len(sums)))
    items, item_lengths = unit_vectors(sums)
    users, user_lengths = unit_vectors(pooling @ items)
    odds = (users * np.float32(SCALE)) @ items.T
    np.exp(odds, out=odds)
    odds[inputs] = 0
    odds *= (runs.where(hidden).lengths / (odds.sum(1) + 1e-9)).astype(np.float32)[:, None]
    np.subtract.at(odds, (owners[hidden], runs.values[hidden]), 1)
    of_items = odds.T @ users + pooling.T @ _along_sphere(odds @ items, users, user_lengths)
    return _along_sphere(of_items * np.float32(SCALE), items, item_lengths)


def _along_sphere(slopes: Floats, units: Floats, lengths: Floats) -> Floats:
    """Takes a gradient back through normalisation. A sum of zero has no direction to learn."""
    across = slopes - units * np.einsum("ij,ij->i", slopes, units)[:, None]
    return np.asarray(across * np.where(lengths > 1e-6, 1 / lengths, 0))


def _sums(features: sparse.csr_array, dense: Floats, vectors: Floats) -> Floats:
    sums = weighted_row_sums(vectors, features.indptr, features.indices, features.data)
    return sums + dense @ vectors[features.shape[1] :] if dense.size else sums


def _runs(log: Interactions, rng: np.random.Generator) -> Ragged:
    """Cuts histories into sets of two or more items: neighbours, if order matters."""
    events = log.histories.bare
    if not (log.timed or log.sequential):
        events = _shuffled(events.sets(), rng)
    shifts = rng.integers(LONGEST_RUN, size=len(events)) * (events.lengths > LONGEST_RUN)
    positions = events.positions
    starts = (positions == 0) | ((positions + shifts[events.owners]) % LONGEST_RUN == 0)
    runs = Ragged(np.append(np.flatnonzero(starts), len(positions)), events.values).sets()
    return runs.take(rng.permutation(np.flatnonzero(runs.lengths > 1)))


def _shuffled(rows: Ragged, rng: np.random.Generator) -> Ragged:
    return rows.gathered(rows.offsets, np.argsort(rows.owners + rng.random(len(rows.values))))


def _batches(
    log: Interactions, schedule: Schedule, rng: np.random.Generator
) -> Iterator[tuple[Ragged, float]]:
    """Yields each step's runs, in random order within each, and its learning rate."""
    for cycle in range(schedule.cycles):
        runs = _runs(log, rng)
        steps = min(max(len(runs.values) // EVENTS_A_STEP, LEAST_STEPS_A_CYCLE), len(runs))
        for step, rows in enumerate(np.array_split(np.arange(len(runs)), max(steps, 1))):
            if not (len(rows) and schedule.deadline.left) or step == MOST_STEPS_A_CYCLE:
                break
            done = (cycle + step / min(steps, MOST_STEPS_A_CYCLE)) / schedule.cycles
            yield _shuffled(runs.take(rows), rng), schedule.rate * min(2 * (1 - done), 1)


def _shown(runs: Ragged, rng: np.random.Generator) -> Mask:
    counts = np.clip(SHOWN_SHARE * runs.lengths + rng.random(len(runs)), 1, runs.lengths - 1)
    return np.asarray(runs.positions < counts.astype(int)[runs.owners])


def _lift_weights(runs: Ragged, of_items: sparse.csr_array, terms: Terms) -> tuple[Floats, Floats]:
    """Weighs a term by the log of how much likelier than chance a run has two items that share it.

    Returns the terms' weights, and for each group the weight of a term with no events.
    """
    runs = runs.take(np.flatnonzero(runs.offsets[:-1] < MOST_WEIGHED_EVENTS))
    damped = (runs.lengths**-0.5)[runs.owners]
    events = sparse.csr_array((damped, runs.values, runs.offsets), (len(runs), of_items.shape[0]))
    alone, counts = (events * events).sum(0), events @ of_items
    pairs = np.maximum((counts * counts).sum(0) - alone @ of_items, 0)
    partners = events.sum(1) @ events - alone
    expected = ((partners @ of_items) ** 2 - partners**2 @ of_items) / (partners.sum() + 1e-9)
    trust, groups = 1 / (expected + LIFT_PRIOR), len(terms.group_names)
    seen, due = (np.bincount(terms.groups, trust * one, groups) + 1 for one in (pairs, expected))
    lifts = (pairs + LIFT_PRIOR * (seen / due)[terms.groups]) * trust
    least = LEAST_WEIGHT * np.log(terms.of_items.shape[0])
    return np.log(np.maximum(lifts, 1)) + LEAST_WEIGHT * terms.idf, np.log(
        np.maximum(seen / due, 1)
    ) + least


@kernel
def _adagrad(
    offsets: Ints, items: Ints, weights: Floats, slopes: Floats, rate: float, vectors: Floats,
    squares: Floats,
) -> None:  # fmt: skip
    """Moves each term's vector against its items' gradients, with one step size for each term."""
    slope = np.empty(vectors.shape[1], np.float32)
    for term in range(len(offsets) - 1):
        if offsets[term] == offsets[term + 1]:
            continue
        slope[:] = 0
        for entry in range(offsets[term], offsets[term + 1]):
            row, weight = slopes[items[entry]], weights[entry]
            for at in range(len(slope)):
                slope[at] += weight * row[at]
        square = np.float32(0)
        for at in range(len(slope)):
            square += slope[at] * slope[at]
        squares[term] += square
        size, vector = np.float32(rate / np.sqrt(squares[term] + 1e-8)), vectors[term]
        for at in range(len(slope)):
            vector[at] -= size * slope[at]
