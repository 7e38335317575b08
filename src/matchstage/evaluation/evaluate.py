"""Measures a fitted model on a test part."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchstage.data.reading.logs import read
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import intervals, metrics
from matchstage.evaluation.cases import held_out_cases, note_leak, session_cases
from matchstage.evaluation.intervals import Estimate
from matchstage.machine import require_memory
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Seen

BYTES_A_RESULT = 64
notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The number of test cases, and each metric's mean, low and high."""

    cases: int
    metrics: dict[str, Estimate]
    """By name and cut-off, such as "ndcg@100"."""

    def as_dict(self) -> dict[str, Any]:
        found = {name: estimate._asdict() for name, estimate in self.metrics.items()}
        return {"cases": self.cases, "metrics": found}


def describe_cases(count: int, targets: Sequence[str], drop_seen: bool, drops_targets: bool) -> str:
    """Says how many cases a test had, which events were hits, and which seen rule applied."""
    aim, rule = " or ".join(targets), "dropped" if drop_seen else "kept"
    if drops_targets and not drop_seen:
        rule = f"dropped after a {aim}"
    return f"{count:,} cases{f' of {aim}' * bool(aim)}, seen items {rule}"


def evaluate(
    model: Recommender,
    histories: Any = None,
    targets: Any = None,
    *,
    sessions: Any = None,
    k: int | Iterable[int] = (20, 50, 100),
    seen: Seen | None = None,
) -> Evaluation:
    """Measures the lists that users would be served. A target that the model lacks is a miss.

    Args:
        model: A fitted model.
        histories: A log with what the model is shown of each user.
        targets: A log with what it should find for each of them. If it has kinds of event, only
            the model's target kinds count.
        sessions: In place of those two, a log in which every next event is predicted.
        k: One cut-off or several.
        seen: "keep" or "drop" a history's own items. By default, as the model learned.

    Returns:
        Recall, NDCG, MRR, hit rate and coverage at each k, with 95% intervals.

    Raises:
        InputError: A log is wrong, or has no case to test.
    """
    cutoffs = sorted({whole_number(n, "k") for n in (k if isinstance(k, Iterable) else [k])})
    if not cutoffs:
        raise InputError("Give at least one k.")
    drop_seen, retriever = model.drops(seen), model.retriever_for(seen)
    if sessions is not None and histories is None and targets is None:
        targets = read(sessions, like=model.record.choices)
        cases = session_cases(model.items, retriever.kinds, targets)
    elif sessions is None and histories is not None and targets is not None:
        targets = read(targets, like=model.record.choices)
        shown = model.read(histories)
        cases = held_out_cases(model.items, retriever.kinds, shown, targets, drop_seen)
        if retriever.kinds.drops_targets and len(open_ := cases.unfinished(retriever.kinds)):
            cases = open_
    else:
        raise InputError("Give both --histories and --targets, or --sessions alone.")
    if model.users is not None and model.histories is not None:
        note_leak(model.users, model.histories, targets.users, cases)
    if unknown := np.sum(cases.targets.values >= len(model.items)):
        notes.info(
            f"{unknown:,} of {len(cases.targets.values):,} targets are unknown items: misses."
        )

    results = len(cases) * min(cutoffs[-1], len(model.items))
    require_memory(results * BYTES_A_RESULT, "This evaluation", "Lower -k, or test on fewer users.")
    lists, hits = metrics.listed(retriever, cases, cutoffs[-1], drop_seen)
    values = metrics.at_cutoffs(hits, cases.targets.lengths, cutoffs)
    estimates = intervals.named_means(values, cases.users)
    for cutoff in cutoffs:
        estimates[f"coverage@{cutoff}"] = intervals.coverage(
            lists[:, :cutoff], cases.users, len(model.items)
        )
    return Evaluation(len(cases), estimates)
