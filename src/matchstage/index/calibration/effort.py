"""Finds the least effort at which an index reaches a recall, measured against exact search."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats
from matchstage.index.approximate.base import ApproximateIndex, Effort
from matchstage.index.base import NO_ITEM, Queries, Top
from matchstage.index.batches import in_batches
from matchstage.index.filters import Filter
from matchstage.storage import large

ROUNDING = 1e-5
"""Scores this close, as a share of the list's typical or last score, count as equal."""
MISS_BUDGET = 0.85
"""The share of the allowed misses that the sample may use. The rest is for other queries."""
HUGE_BYTES = 2**32
HUGE_SAMPLE, HUGE_AT_ONCE = 200, 32
"""Above HUGE_BYTES, an exact query takes seconds, and each candidate maps the pages around it."""


class Trial(NamedTuple):
    effort: Effort
    recall: float
    safe: bool
    """Whether the target recall should hold on other queries too."""
    work: float
    """The work as a share of exact search's."""


def recalls(found: Floats, truth: Top) -> Floats:
    """Returns the share of each query's true list that was found. An equal score counts too."""
    real = truth.rows != NO_ITEM
    lowest = np.where(real, truth.scores, np.inf).min(1, keepdims=True)
    typical = np.quantile(np.abs(np.where(real, truth.scores, 0)), 0.5, 1, method="lower")
    slack = ROUNDING * np.maximum(typical[:, None], np.abs(np.where(lowest < np.inf, lowest, 0)))
    ties = (real & (truth.scores <= lowest + slack)).sum(1)
    better = (found > lowest + slack).sum(1)
    equal = (found >= lowest - slack).sum(1) - better
    hits = np.minimum(better + np.minimum(equal, ties), real.sum(1))
    return np.asarray(np.where(real.any(1), hits / np.maximum(real.sum(1), 1), 1))


def _likely_misses(shares: Floats) -> float:
    """Returns an upper bound on the miss rate: two standard errors above the mean.

    The last term is for small samples, which say little even if they miss nothing.
    """
    return float(1 - shares.mean() + 2 * shares.std() / len(shares) ** 0.5 + 0.1 / len(shares))


def calibrate(
    index: ApproximateIndex, sample: Queries, where: Filter, k: int, recall: float
) -> tuple[ApproximateIndex, float]:
    """Returns the index at the least effort that reaches `recall`, and its share of exact work.

    If no effort is enough, it has the one with the highest recall.
    """
    exact, huge = index.exact, index.vectors.nbytes > HUGE_BYTES
    rows = np.arange(min(len(sample), HUGE_SAMPLE) if huge else len(sample))
    sample, where = sample.take(rows), where.take(rows)
    runs = np.array_split(rows, max(len(rows) // HUGE_AT_ONCE, 1) if huge else 1)
    truth, first = in_batches(exact.search, sample, k, where), np.s_[:, : -(-k // 10)]

    def attempt(effort: Effort) -> Trial:
        tried, works = replace(index, effort=effort, k=k), []

        def search(queries: Queries, k: int, where: Filter) -> Top:
            top, work = tried.probe(queries, k, where)
            works.append(work)
            return top

        found = np.empty_like(truth.scores)
        for run in runs:
            found[run] = in_batches(search, sample.take(run), k, where.take(run)).scores
            if huge:
                large.release(index.vectors)
        whole = recalls(found, truth)
        # The top of a list is what users see, and can be the harder part to find.
        head = recalls(found[first], Top(truth.rows[first], truth.scores[first]))
        safe = _likely_misses(whole) <= MISS_BUDGET * (1 - recall) and head.mean() >= recall
        return Trial(effort, float(whole.mean()), bool(safe), sum(works) / len(sample) / len(index))

    best = _best_trial(index.effort_series(), attempt)
    return replace(index, effort=best.effort, k=k, recall=best.recall), best.work


def _best_trial(every_series: list[list[Effort]], attempt: Callable[[Effort], Trial]) -> Trial:
    """Returns the cheapest safe trial, or else the one with the highest recall."""
    trials: list[Trial] = []
    for series in every_series:
        low, high = -1, len(series)
        # Step up before bisecting, since the end of a series costs as much as exact search.
        while high - low > 1:
            step = -(-len(series) // 12)
            at = min(low + step, high - 1) if high == len(series) else (low + high) // 2
            trials.append(trial := attempt(series[at]))
            too_slow = any(other.safe and other.work < trial.work for other in trials)
            low, high = (low, at) if trial.safe or too_slow else (at, high)
    return min(
        trials, key=lambda trial: (not trial.safe, 0 if trial.safe else -trial.recall, trial.work)
    )
