"""Each case's figures, from the list that a user would be served."""

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.evaluation.cases import Cases
from matchstage.index.base import NO_ITEM
from matchstage.recommender.retriever import Retriever, batches

CUTOFF = 100
METRIC = f"ndcg@{CUTOFF}"


def listed(retriever: Retriever, cases: Cases, k: int, drop_seen: bool) -> tuple[Ints, Mask]:
    """Each case's list, and which places hold a target: both (cases, k)."""
    k = min(k, len(retriever))
    rows, hits = np.empty((len(cases), k), np.int32), np.zeros((len(cases), k), bool)
    for part in batches(cases.lengths, k):
        found = retriever.top_k(cases.histories(part, len(retriever)), k, drop_seen=drop_seen).rows
        rows[part], hits[part] = found, hits_of(found, cases.targets.take(part))
    return rows, hits


def hits_of(rows: Ints, targets: Histories) -> Mask:
    hits = np.zeros(rows.shape, bool)
    hits[rows != NO_ITEM] = targets.holds(Histories.of_table(rows))
    return hits


def ndcg(retriever: Retriever, cases: Cases, drop_seen: bool) -> Floats:
    """Each case's figure for choosing between models, cycles and settings."""
    _, hits = listed(retriever, cases, CUTOFF, drop_seen)
    return per_case(hits, cases.targets.lengths, CUTOFF)["ndcg"]


def at_cutoffs(hits: Mask, targets: Ints, cutoffs: list[int]) -> dict[str, Floats]:
    """By name and cut-off, such as "ndcg@100"."""
    figures = {k: per_case(hits, targets, k) for k in cutoffs}
    return {f"{name}@{k}": column for k in cutoffs for name, column in figures[k].items()}


def discounts(places: int, reachable: Ints) -> tuple[Floats, Floats]:
    """A hit's gain at each place, and each case's total if it hit all the targets that it can."""
    gains = 1 / np.log2(np.arange(max(places, int(reachable.max()))) + 2)
    return gains[:places], np.cumsum(gains)[reachable - 1]


def per_case(hits: Mask, targets: Ints, k: int) -> dict[str, Floats]:
    """The figures at k, from the hits and each case's number of targets, known or not."""
    hits = hits[:, :k]
    reachable = np.minimum(targets, min(k, int(targets.max())))
    gains, ideal = discounts(hits.shape[1], reachable)
    found = hits.sum(1)
    return {
        "recall": found / reachable,
        "ndcg": hits @ gains / ideal,
        "mrr": (found > 0) / (hits.argmax(1) + 1),
        "hit_rate": (found > 0).astype(np.float64),
    }
