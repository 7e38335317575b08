"""Makes the lists that test cases would be served, and measures parts and properties of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.evaluation import intervals, metrics
from matchstage.evaluation.cases import Cases, evenly
from matchstage.evaluation.intervals import Estimate
from matchstage.index.base import NO_ITEM
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Request
from matchstage.recommender.retriever import batches

VARIETY_CASES = 1_000
"""Variety compares every pair of a list's items, so it is measured on at most this many lists."""
type ListsByCutoff = Mapping[int, Ints]
"""For each k, the items of every case's list: (cases, k)."""


class Group(NamedTuple):
    """The metrics on some of the cases or of the targets."""

    cases: int
    metrics: dict[str, Estimate]


def served(model: Recommender, cases: Cases, request: Request, cutoffs: list[int]) -> ListsByCutoff:
    """Returns the lists under the request's options and the model's stored rules."""

    def at(k: int) -> Ints:
        asked, items = replace(request, k=k), len(model.items)
        parts = batches(cases.lengths, min(k, items))
        return np.concatenate([model.top_k(cases.histories(p, items), asked).rows for p in parts])

    # Variety chooses from a pool that grows with k, so a short list is not a long one's start.
    if request.variety:
        return {k: at(k) for k in cutoffs}
    longest = at(max(cutoffs))
    return {k: longest[:, :k] for k in cutoffs}


def per_case(lists: ListsByCutoff, cases: Cases) -> dict[str, Floats]:
    """Returns each case's metrics by name and cut-off, such as "ndcg@100"."""
    values: dict[str, Floats] = {}
    for k, rows in lists.items():
        found = metrics.per_case(metrics.hits_of(rows, cases.targets), cases.targets.lengths, k)
        values |= {f"{name}@{k}": column for name, column in found.items()}
    return values


def on_targets(lists: ListsByCutoff, cases: Cases, targets: Mask) -> Group | None:
    """Scores the same lists against the marked targets alone. Returns None if there are none."""
    if not len(some := cases.only(targets)):
        return None
    kept = np.unique(cases.targets.owners[targets])
    values = per_case({k: rows[kept] for k, rows in lists.items()}, some)
    wanted = {name: one for name, one in values.items() if name.startswith(("ndcg", "recall"))}
    return Group(len(some), intervals.named_means(wanted, some.users))


def on_new_items(model: Recommender, lists: ListsByCutoff, cases: Cases) -> Group | None:
    """Scores the lists against the targets that are in the catalogue and not in the fitted log."""
    targets = cases.targets.values
    return on_targets(lists, cases, model.catalog.is_new(targets) & (targets < len(model.items)))


def makeup(model: Recommender, lists: ListsByCutoff, cases: Cases) -> dict[str, Estimate]:
    """Estimates how varied the lists are, and their share of new items if the model has any."""
    values, some = {}, evenly(len(cases), VARIETY_CASES)
    for k, rows in lists.items():
        values[f"variety@{k}"] = 1 - model.mean_likeness(rows[some]), cases.users[some]
        if model.items.new:
            lengths = np.maximum((rows != NO_ITEM).sum(1), 1)
            values[f"new_item_share@{k}"] = model.catalog.is_new(rows).sum(1) / lengths, cases.users
    return {
        name: intervals.means(column[known, None], users[known])[0]
        for name, (column, users) in values.items()
        if (known := ~np.isnan(column)).any()
    }
