"""A fitted model's figures on a test part."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchstage.errors import InputError, whole_number
from matchstage.evaluation import intervals, metrics
from matchstage.evaluation.cases import held_out_cases, note_leak, session_cases
from matchstage.evaluation.intervals import Estimate
from matchstage.machine import require_memory
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.record import Seen

BYTES_A_RESULT = 64
notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    cases: int
    metrics: dict[str, Estimate]
    """By name and cut-off, such as "ndcg@100"."""

    def as_dict(self) -> dict[str, Any]:
        figures = {name: estimate._asdict() for name, estimate in self.metrics.items()}
        return {"cases": self.cases, "metrics": figures}


def evaluate(
    model: Recommender,
    histories: Any = None,
    targets: Any = None,
    *,
    sessions: Any = None,
    k: int | Iterable[int] = (20, 50, 100),
    seen: Seen | None = None,
) -> Evaluation:
    """Rank the whole catalogue from `histories` and look for `targets`.

    Or predict every next event of `sessions`. A target that the model does not know is a miss.
    """
    cutoffs = sorted({whole_number(n, "k") for n in (k if isinstance(k, Iterable) else [k])})
    if not cutoffs:
        raise InputError("Give at least one k.")
    drop_seen = model.drops(seen)
    if sessions is not None and histories is None and targets is None:
        targets = model.read(sessions)
        cases = session_cases(model.items, targets)
    elif sessions is None and histories is not None and targets is not None:
        targets = model.read(targets)
        cases = held_out_cases(model.items, model.read(histories), targets, drop_seen)
    else:
        raise InputError("Give both --histories and --targets, or --sessions alone.")
    if model.users is not None and model.histories is not None:
        note_leak(model.users, model.histories, targets.users, cases)
    if unknown := np.sum(cases.targets.items >= len(model.items)):
        notes.info(
            f"{unknown:,} of {len(cases.targets.items):,} targets are unknown items: misses."
        )

    results = len(cases) * min(cutoffs[-1], len(model.items))
    require_memory(results * BYTES_A_RESULT, "This evaluation", "Lower -k, or test on fewer users.")
    lists, hits = metrics.listed(model.retriever, cases, cutoffs[-1], drop_seen)
    values = metrics.at_cutoffs(hits, cases.targets.lengths, cutoffs)
    figures = intervals.named_means(values, cases.users)
    for cutoff in cutoffs:
        figures[f"coverage@{cutoff}"] = intervals.coverage(
            lists[:, :cutoff], cases.users, len(model.items)
        )
    return Evaluation(len(cases), figures)
