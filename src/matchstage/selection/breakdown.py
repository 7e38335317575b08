"""Breaks one model's results down by target, history length, popularity and k."""

import time
from itertools import pairwise

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.interactions import Interactions
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.served import Group, on_targets, served
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Request

DEPTHS = (10, 20, 50, 100, 200, 500, 1_000)
DEEP_CASES, TIMED_CASES = 2_000, 200
POPULARITIES = ("popular", "middling", "rare")
"""Each holds a third of the training part's pairs of a user and an item."""


def by_targets(rows: Ints, cases: Cases, k: int, parts: dict[str, Mask]) -> dict[str, Group]:
    """Scores the same lists against each part's targets alone. Empty parts are left out."""
    groups = {name: on_targets({k: rows}, cases, targets) for name, targets in parts.items()}
    return {name: group for name, group in groups.items() if group is not None}


def length_parts(cases: Cases) -> dict[str, Mask]:
    """Groups the targets by the quartile of their history's length."""
    lengths = cases.lengths[cases.targets.owners]
    tops = np.unique(np.quantile(cases.lengths, [0.25, 0.5, 0.75, 1], method="lower")).tolist()
    return {
        f"{low + 1:,} to {high:,}" if high > low + 1 else f"{high:,}": (lengths > low)
        & (lengths <= high)
        for low, high in pairwise([int(cases.lengths.min()) - 1, *tops])
    }


def popularity_parts(cases: Cases, train: Interactions) -> dict[str, Mask]:
    counts = train.popularity()
    order, thirds = np.argsort(-counts, kind="stable"), np.full(len(counts) + 1, -1)
    thirds[order] = 3 * (np.cumsum(counts[order]) - counts[order]) // counts.sum()
    third = thirds[np.minimum(cases.targets.values, len(counts))]
    return {name: third == at for at, name in enumerate(POPULARITIES)}


def recall_by_k(model: Recommender, cases: Cases, request: Request) -> dict[int, float]:
    """Returns the share of all targets found at each k, so that the curve never falls."""
    cases = cases.spread(DEEP_CASES)
    # Caps and variety shape a short list, and say nothing about what a ranker could be given.
    (rows,) = served(model, cases, Request(where=request.where), [DEPTHS[-1]]).values()
    hits = metrics.hits_of(rows, cases.targets)
    return {k: float(np.mean(hits[:, :k].sum(1) / cases.targets.lengths)) for k in DEPTHS}


def latency_ms(model: Recommender, cases: Cases, request: Request) -> float:
    cases, times = cases.spread(TIMED_CASES), []
    for case in range(len(cases)):
        history, started = cases.histories(np.array([case]), len(model.items)), time.perf_counter()
        model.top_k(history, request)
        times.append(time.perf_counter() - started)
    return 1e3 * float(np.median(times))
