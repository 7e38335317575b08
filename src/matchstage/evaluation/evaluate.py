"""Measures a fitted model on a test part, alone or against another model."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Unpack

import numpy as np

from matchstage.arrays import Floats
from matchstage.data.reading.logs import read
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import intervals, pairing, served
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.holdout import ENOUGH_USERS
from matchstage.evaluation.intervals import Estimate
from matchstage.evaluation.served import Group
from matchstage.machine import require_memory
from matchstage.recommender.notebook import html_table
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Options, Request, documents_options

BYTES_A_RESULT = 64
notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Against:
    """How a model did against another on the same cases."""

    metric: str
    """The one that decides: NDCG at the largest k."""
    users: int
    metrics: dict[str, Estimate]
    """The other model's."""
    differences: dict[str, Estimate]
    """For each metric, the model's minus the other's, with a paired interval."""
    significant: bool
    """Whether the deciding metric differs with 95% confidence."""

    @property
    def worse(self) -> bool:
        """Whether the model is worse with 95% confidence."""
        return self.significant and self.differences[self.metric].mean < 0

    @property
    def verdict(self) -> str:
        gap = self.differences[self.metric]
        if self.significant:
            said = f"The model is {'worse' if self.worse else 'better'} than the other"
        elif self.users < ENOUGH_USERS:
            said = f"The test has too few users ({self.users}) for a verdict"
        else:
            said = "This test cannot tell the model from the other"
        return "{}: {} differs by {:+.4f} ({:+.4f} to {:+.4f}).".format(
            said, self.metric.upper(), *gap
        )


@dataclass(frozen=True)
class Evaluation:
    """The number of test cases, and each metric's mean, low and high."""

    cases: int
    metrics: dict[str, Estimate]
    """By name and cut-off, such as "ndcg@100"."""
    lists: dict[str, Estimate] = field(default_factory=dict)
    """`variety` at each cut-off, and `new_item_share` if the model has new items."""
    new_items: Group | None = None
    """Recall and NDCG on the targets that are new items: in the catalogue, with no events."""
    against: Against | None = None

    def as_dict(self) -> dict[str, Any]:
        """Returns plain data for JSON."""
        found: dict[str, Any] = as_plain(self)
        if self.against is not None:
            found["against"] |= {"worse": self.against.worse, "verdict": self.against.verdict}
        return found

    def _repr_html_(self) -> str:
        shown, rival = self.metrics | self.lists, self.against
        columns: dict[str, Any] = {"metric": [*shown]}
        columns |= dict(zip(Estimate._fields, zip(*shown.values(), strict=True), strict=True))
        if rival is None:
            return html_table(f"{self.cases:,} cases.", columns)
        others = {name: estimate.mean for name, estimate in rival.metrics.items()}
        columns["other"] = [others.get(name, "") for name in shown]
        return html_table(f"{self.cases:,} cases. {rival.verdict}", columns)


def as_plain(part: Any) -> Any:
    """Converts results to dicts, at any depth."""
    if is_dataclass(part) or hasattr(part, "_asdict"):
        part = vars(part) if is_dataclass(part) else part._asdict()
    return {key: as_plain(value) for key, value in part.items()} if isinstance(part, dict) else part


def describe_cases(count: int, targets: Sequence[str], drop_seen: bool, drops_targets: bool) -> str:
    """Says how many cases a test had, which events were hits, and which seen rule applied."""
    aim, rule = " or ".join(targets), "dropped" if drop_seen else "kept"
    if drops_targets and not drop_seen:
        rule = f"dropped after a {aim}"
    return f"{count:,} cases{f' of {aim}' * bool(aim)}, seen items {rule}"


@documents_options
def evaluate(
    model: Recommender,
    histories: Any = None,
    targets: Any = None,
    *,
    sessions: Any = None,
    k: int | Iterable[int] = (20, 50, 100),
    against: Recommender | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Measures the lists that users would be served. A target that is not on offer is a miss.

    Args:
        model: A fitted model. Its stored rules apply.
        histories: A log with what the model is shown of each user. By default, its stored ones.
        targets: A log with what it should find for each of them. If it has kinds of event, only
            the model's target kinds count.
        sessions: In place of those two, a log in which every next event is predicted.
        against: Another model, to test on the same cases. The result's `against.worse` then says
            whether `model` is worse. Targets that only one was fitted on are left out.
        {options}

    Returns:
        Recall, NDCG, MRR, hit rate, coverage and variety at each k, with 95% intervals.

    Raises:
        InputError: A log or an option is wrong, or there is no case to test.
    """
    cutoffs = sorted({whole_number(n, "k") for n in (k if isinstance(k, Iterable) else [k])})
    if not cutoffs:
        raise InputError("Give at least one k.")
    if not isinstance(against, Recommender | None):
        raise InputError("against takes a fitted model. Open its file with ms.load.")
    models = [model] if against is None else [model, against]
    request, *_ = requests = [one.request(cutoffs[-1], options) for one in models]
    if request.per_user is not None:
        raise InputError("evaluate takes one exclude list for everyone, not one for each user.")
    cases, *others = _cases(models, histories, targets, sessions, request)
    _note_misses(model, cases, request)
    results = len(cases) * min(cutoffs[-1], len(model.items))
    require_memory(results * BYTES_A_RESULT, "This evaluation", "Lower -k, or test on fewer users.")

    lists = served.served(model, cases, request, cutoffs)
    values, rival = served.per_case(lists, cases), None
    estimates = intervals.named_means(values, cases.users)
    for cutoff, rows in lists.items():
        estimates[f"coverage@{cutoff}"] = intervals.coverage(rows, cases.users, len(model.items))
    if against is not None:
        theirs = served.per_case(served.served(against, others[0], requests[1], cutoffs), others[0])
        rival = _against(f"ndcg@{cutoffs[-1]}", values, theirs, cases)
    makeup, new_items = served.makeup(model, lists, cases), served.on_new_items(model, lists, cases)
    return Evaluation(len(cases), estimates, makeup, new_items, rival)


def _against(
    metric: str, own: dict[str, Floats], theirs: dict[str, Floats], cases: Cases
) -> Against:
    gaps: dict[str, Floats] = {name: own[name] - theirs[name] for name in own}
    others, differences = (intervals.named_means(one, cases.users) for one in (theirs, gaps))
    significant = not differences[metric].low <= 0 <= differences[metric].high
    if significant and cases.user_count < ENOUGH_USERS:
        significant = intervals.beyond_chance(gaps[metric], cases.users)
    return Against(metric, cases.user_count, others, differences, significant)


def _cases(
    models: list[Recommender], histories: Any, targets: Any, sessions: Any, request: Request
) -> list[Cases]:
    like = pairing.shared_choices(models)
    if sessions is not None and histories is None and targets is None:
        return pairing.of_sessions(models, read(sessions, like=like))
    if sessions is not None or targets is None:
        raise InputError("Give --targets, with or without --histories, or --sessions alone.")
    shown = None if histories is None else read(histories, like=like)
    return pairing.of_targets(models, shown, read(targets, like=like), request.seen)


def _note_misses(model: Recommender, cases: Cases, request: Request) -> None:
    """Counts the targets that no list can have."""
    targets, items = cases.targets.values, len(model.items)
    if unknown := np.sum(targets >= items):
        notes.info(f"{unknown:,} of {len(targets):,} targets are unknown items: misses.")
    if (allowed := model.catalog.allowed(request)) is not None and (
        barred := np.sum(~allowed.mask(0, items)[targets[targets < items]])
    ):
        notes.info(f"{barred:,} of {len(targets):,} targets are not on offer: misses.")
