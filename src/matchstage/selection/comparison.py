"""What a comparison found, and its verdict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from matchstage.evaluation.evaluate import as_plain, describe_cases
from matchstage.evaluation.holdout import ENOUGH_USERS
from matchstage.evaluation.intervals import Estimate
from matchstage.evaluation.served import Group
from matchstage.recommender.notebook import html_table
from matchstage.recommender.request import Request, Seen

NON_REPEATS = "new items"
"""The key of the targets that are new to their user. Programs read it, so it keeps this name."""


def describe_options(request: Request) -> list[str]:
    caps = (f"at most {most} per {column}" for column, most in (request.max_per or {}).items())
    variety = [f"variety {request.variety:g}"] * bool(request.variety)
    return [*map(str, request.where), *caps, *variety]


class Sample(NamedTuple):
    """One test case to show. Items go by their names where they have any."""

    history: list[str]
    """Its latest items."""
    lists: dict[str, list[tuple[str, bool]]]
    """Each model's first items, and whether each is a target."""


@dataclass(frozen=True)
class Result:
    """What a comparison found for one model."""

    metrics: dict[str, Estimate]
    difference: Estimate
    """Its paired difference from the best model, in the deciding metric."""
    fit_seconds: float
    latency_ms: float
    """The median for one list."""
    channels: list[str]
    recall_by_k: dict[int, float]
    targets: dict[str, Group]
    """The metrics on "repeats", which are in the user's own history, and on NON_REPEATS."""
    new_items: Group | None
    """The metrics on targets that are in the catalogue and have no events in the training part."""
    lists: dict[str, Estimate]
    """The lists' `variety`, and their `new_item_share` if the catalogue has new items."""
    by_length: dict[str, Group]
    by_popularity: dict[str, Group]


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. `verdict` says it in a sentence, and `models` has the details."""

    log: str
    split: str
    targets: tuple[str, ...]
    """The kinds of event that count as hits. Empty if every event does."""
    drops_targets: bool
    """Whether an item is left out of a list once its user has a target event with it."""
    seen: Seen
    cases: int
    users: int
    k: int
    unknown_share: float
    """The share of targets that the training part and the catalogue lack. They are misses."""
    options: list[str]
    """The rules, caps and variety of every model's lists, in words."""
    models: dict[str, Result]
    """Best first."""
    samples: list[Sample]
    left_out: dict[str, str]
    """The models that could not be fitted, and why."""

    @property
    def scope(self) -> str:
        """The cases, the target and the seen rule, in words."""
        said = describe_cases(self.cases, self.targets, self.seen == "drop", self.drops_targets)
        return f"{said}, with {' and '.join(self.options)}" if self.options else said

    @property
    def metric(self) -> str:
        return f"ndcg@{self.k}"

    @property
    def best(self) -> str:
        return next(iter(self.models))

    @property
    def verdict(self) -> str:
        best, *others = self.models
        said = f"{best} gives the best lists: NDCG@{self.k} {self._mean(best):.4f}."
        if self.users < ENOUGH_USERS:
            return (
                f"{best} is ahead at NDCG@{self.k} {self._mean(best):.4f}, but the test has too "
                f"few users ({self.users}) for a verdict."
            )
        if tied := [name for name in others if self.models[name].difference.high >= 0]:
            fastest = min([best, *tied], key=lambda name: self.models[name].fit_seconds)
            return (
                f"{best} is ahead at NDCG@{self.k} {self._mean(best):.4f}, but this test cannot "
                f"tell it from {', '.join(tied)}. Of these, {fastest} is the fastest to fit."
            )
        if others:
            gap = self.models[others[0]].difference
            said += (
                f" It beats {others[0]}, the next, by {-gap.mean:.4f} "
                f"({-gap.high:.4f} to {-gap.low:.4f})."
            )
        return said

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Returns a header and a row for each model, as text."""
        rows = [self._row(name, one) for name, one in self.models.items()]
        return list(rows[0]), [[row.get(title, "") for title in rows[0]] for row in rows]

    def _repr_html_(self) -> str:
        header, rows = self.table()
        return html_table(self.verdict, dict(zip(header, zip(*rows, strict=True), strict=True)))

    def _row(self, name: str, one: Result) -> dict[str, str]:
        k, gap = self.k, "{:+.4f} ({:+.3f} to {:+.3f})".format(*one.difference)
        parts = {}
        if len(one.targets) > 1:
            parts = {"repeats": one.targets["repeats"], "non-repeats": one.targets[NON_REPEATS]}
        if one.new_items:
            parts["new items"] = one.new_items
        recalls = {f"on {part}": group.metrics[f"recall@{k}"] for part, group in parts.items()}
        estimates = {f"Recall@{k}": one.metrics[f"recall@{k}"], **recalls}
        if variety := one.lists.get(f"variety@{k}"):
            estimates["variety"] = variety
        return {
            "model": name,
            f"NDCG@{k}": "{:.4f} ({:.3f} to {:.3f})".format(*one.metrics[self.metric]),
            "against the best": "" if name == self.best else gap,
            "fit": f"{one.fit_seconds:,.1f} s",
            "one list": f"{one.latency_ms:.2f} ms",
            **{title: f"{estimate.mean:.4f}" for title, estimate in estimates.items()},
        }

    def as_dict(self) -> dict[str, Any]:
        """Returns plain data for JSON, without the samples, which are users' histories."""
        said = {"verdict": self.verdict, "best": self.best, "metric": self.metric}
        return said | {key: as_plain(part) for key, part in vars(self).items() if key != "samples"}

    def _mean(self, name: str) -> float:
        return self.models[name].metrics[self.metric].mean
