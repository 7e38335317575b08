"""Computes each case's metrics from the list that a user would be served."""

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.evaluation.cases import Cases
from matchstage.index.base import NO_ITEM
from matchstage.ragged import Ragged
from matchstage.recommender.retriever import Retriever, batches

CUTOFF = 100
METRIC = f"ndcg@{CUTOFF}"


def listed(retriever: Retriever, cases: Cases, k: int, drop_seen: bool) -> tuple[Ints, Mask]:
    """Returns each case's list, and which of its positions hold a target: both (cases, k)."""
    k = min(k, len(retriever))
    rows, hits = np.empty((len(cases), k), np.int32), np.zeros((len(cases), k), bool)
    for part in batches(cases.lengths, k):
        found = retriever.top_k(cases.histories(part, len(retriever)), k, drop_seen=drop_seen).rows
        rows[part], hits[part] = found, hits_of(found, cases.targets.take(part))
    return rows, hits


def hits_of(rows: Ints, targets: Ragged) -> Mask:
    hits = np.zeros(rows.shape, bool)
    hits[rows != NO_ITEM] = targets.holds(Ragged.of_table(rows))
    return hits


def ndcg(retriever: Retriever, cases: Cases, drop_seen: bool) -> Floats:
    """Returns each case's NDCG@100, by which models, cycles and settings are chosen."""
    _, hits = listed(retriever, cases, CUTOFF, drop_seen)
    return per_case(hits, cases.targets.lengths, CUTOFF)["ndcg"]


def at_cutoffs(hits: Mask, targets: Ints, cutoffs: list[int]) -> dict[str, Floats]:
    """Returns each case's metrics by name and cut-off, such as "ndcg@100"."""
    found = {k: per_case(hits, targets, k) for k in cutoffs}
    return {f"{name}@{k}": column for k in cutoffs for name, column in found[k].items()}


def discounts(places: int, reachable: Ints) -> tuple[Floats, Floats]:
    """Returns the gain of a hit at each position, and each case's ideal DCG."""
    gains = 1 / np.log2(np.arange(max(places, int(reachable.max()))) + 2)
    return gains[:places], np.cumsum(gains)[reachable - 1]


def per_case(hits: Mask, targets: Ints, k: int) -> dict[str, Floats]:
    """Returns the metrics at k. `targets` counts each case's targets, known or not."""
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
