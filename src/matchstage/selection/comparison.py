"""What a comparison found, and its verdict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from matchstage.evaluation.evaluate import describe_cases
from matchstage.evaluation.holdout import ENOUGH_USERS
from matchstage.evaluation.intervals import Estimate
from matchstage.recommender.request import Seen


class Group(NamedTuple):
    """The metrics on some of the cases or of the targets."""

    cases: int
    metrics: dict[str, Estimate]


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
    """The metrics on repeats and on new items, apart."""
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
    """The share of targets that the training part lacks. They are misses for every model."""
    models: dict[str, Result]
    """Best first."""
    samples: list[Sample]
    left_out: dict[str, str]
    """The models that could not be fitted, and why."""

    @property
    def scope(self) -> str:
        """The cases, the target and the seen rule, in words."""
        return describe_cases(self.cases, self.targets, self.seen == "drop", self.drops_targets)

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
        k, parts = self.k, list(self.models[self.best].targets)
        parts = parts if len(parts) > 1 else []
        header = ["model", f"NDCG@{k}", "against the best", f"Recall@{k}"]
        header += [*(f"on {part}" for part in parts), "fit", "one list"]
        return header, [
            [
                name,
                "{:.4f} ({:.3f} to {:.3f})".format(*one.metrics[self.metric]),
                "" if name == self.best else "{:+.4f} ({:+.3f} to {:+.3f})".format(*one.difference),
                *(
                    f"{metrics[f'recall@{k}'].mean:.4f}"
                    for metrics in (one.metrics, *(one.targets[part].metrics for part in parts))
                ),
                f"{one.fit_seconds:,.1f} s",
                f"{one.latency_ms:.2f} ms",
            ]
            for name, one in self.models.items()
        ]

    def as_dict(self) -> dict[str, Any]:
        """Returns plain data for JSON, without the samples, which are users' histories."""
        said = {"verdict": self.verdict, "best": self.best, "metric": self.metric}
        return said | {key: _plain(part) for key, part in vars(self).items() if key != "samples"}

    def _mean(self, name: str) -> float:
        return self.models[name].metrics[self.metric].mean


def _plain(part: Any) -> Any:
    if isinstance(part, Result) or hasattr(part, "_asdict"):
        part = vars(part) if isinstance(part, Result) else part._asdict()
    return {key: _plain(value) for key, value in part.items()} if isinstance(part, dict) else part
