"""Describe: gives each candidate its features. This is the second step to a blended list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np

from matchstage.arrays import FLOAT32, Floats, Ints, plain
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.kernels import inlined, kernel
from matchstage.recommender.candidates import DEPTH, Candidates, Retrieved
from matchstage.recommender.channel import Channel
from matchstage.recommender.features import BY_KIND, IS_NEW, OF_CANDIDATE, OF_ITEM, OF_QUERY, Batch
from matchstage.storage.parts import saved

LINEAR_SHARE = 0.01
"""A table's score counts by its logarithm down to this share of the best, and then passes zero."""
LEAST_LOGIT = -16.0
MOST_KINDS = 8
"""This many kinds get features of their own."""
FIRST_FEATURES = (
    "seen_count", "seen_recency", "seen_days_ago", "item_popularity", "item_trend",
    "item_repeat_rate", "history_length", "history_variety", "history_days",
)  # fmt: skip
"""The features of a format 1 file, which does not list them."""
type Group = dict[str, tuple[Callable[[Any], Floats], int | None]]
"""For each feature's name: its function, and the number of its kind, if it has one."""


@lru_cache(maxsize=128)
def channel_features(channel: str) -> tuple[str, str, str]:
    """Names a channel's features. The first is of a candidate, and the others of the query.

    They are: the log of the candidate's share of the channel's top 100, how evenly those 100
    share, and the size of the best score (a table) or its lead over the last (a network).
    """
    return f"score_{channel}", f"flatness_{channel}", f"confidence_{channel}"


def _known(names: list[str]) -> tuple[str, ...]:
    if unknown := {name.partition(":")[0] for name in names}.difference(
        OF_CANDIDATE, OF_ITEM, OF_QUERY
    ):
        raise ValueError(f"this release has no feature {min(unknown)!r}, which a newer one may")
    return tuple(names)


@dataclass(frozen=True, eq=False)
class Describer:
    """Computes the features that one blend uses."""

    traits: Floats = saved("traits")
    """The features that depend on the item alone: (items, features). Where the blend knows
    about new items, one more row stands for all of them."""
    ordered: bool = saved("ordered")
    """Whether the order of a history means anything."""
    features: tuple[str, ...] = saved("features", _known, default=FIRST_FEATURES)
    """Their names, apart from each channel's own."""
    kinds: tuple[str, ...] = saved("kinds", tuple, default=())
    """The positive kinds, by number."""

    @classmethod
    def of(cls, log: Interactions, ordered: bool, new_items: bool = False) -> Self:
        """Returns one with every feature, by kind too for the targets and the commonest kinds."""
        kinds, counts = log.kinds, log.kind_counts()
        numbers = np.lexsort((-counts, ~kinds.is_target))[:MOST_KINDS]
        names = [kinds.positive[n] for n in numbers if counts[n]] if kinds.positive[1:] else []
        by_kind = (f"{feature}:{name}" for name in names for feature in BY_KIND)
        of_item = (name for name in OF_ITEM if new_items or name != IS_NEW)
        features = *OF_CANDIDATE, *of_item, *OF_QUERY, *by_kind
        return cls(np.empty(0), ordered, features).refreshed(log)

    def refreshed(self, log: Interactions) -> Self:
        """Returns a copy whose item features and kind numbers come from this log."""
        fresh = replace(self, kinds=log.kinds.positive)
        columns = _computed(
            fresh._groups[1], log, cache(lambda n: log.of_kinds(np.arange(256) == n))
        )
        traits = np.column_stack(columns).astype(np.float32)
        if IS_NEW in self.features:
            of_new = np.array([name == IS_NEW for name in fresh._groups[1]], np.float32)
            traits = np.vstack([traits, of_new])
        return replace(fresh, traits=traits)

    def names(self, channels: Sequence[str]) -> tuple[list[str], list[str]]:
        """Returns the names of a candidate's features, and of a query's."""
        own, (of_candidate, of_item, of_query) = [*map(channel_features, channels)], self._groups
        return (
            [*(one[0] for one in own), *of_candidate, *of_item],
            [*(name for one in own for name in one[1:]), *of_query],
        )

    def describe(
        self, channels: Sequence[Channel], histories: Histories, retrieved: Retrieved
    ) -> Candidates:
        offsets, items, found, sources, padded, searches = retrieved
        names, context_names = self.names([channel.name for channel in channels])
        features = np.zeros((len(items), len(names)), np.float32)
        context = np.zeros((len(histories), len(context_names)), np.float32)
        for at, (channel, (rows, queries, _, best)) in enumerate(
            zip(channels, searches, strict=True)
        ):
            if not len(rows):
                continue
            scores = plain(channel.scores_of(queries, padded[rows]), FLOAT32)
            columns = at, 2 * at, 2 * at + 1
            given = rows, offsets, scores, plain(best.scores, FLOAT32), channel.index.has_vectors
            _add_channel(*given, columns, features, context)
        batch = Batch.of(histories, self.ordered, offsets, items)
        of_kind = cache(batch.of_kind) if self.kinds[1:] else batch.of_kind
        of_candidate, _, of_query = self._groups
        for at, column in enumerate(_computed(of_candidate, batch, of_kind), len(channels)):
            features[:, at] = column
        features[:, -self.traits.shape[1] :] = self.traits.take(items, 0, mode="clip")
        for at, column in enumerate(_computed(of_query, batch, of_kind), 2 * len(channels)):
            context[:, at] = column
        return Candidates(offsets, items, found, sources, features, names, context, context_names)

    @cached_property
    def _groups(self) -> list[Group]:
        """This blend's features of a candidate, of an item and of a query."""
        parts = [(name, *name.partition(":")[::2]) for name in self.features]
        groups: list[dict[str, Any]] = [OF_CANDIDATE, OF_ITEM, OF_QUERY]
        return [
            {
                name: (group[feature], self.kinds.index(kind) if kind else None)
                for name, feature, kind in parts
                if feature in group
            }
            for group in groups
        ]


def _computed[T](group: Group, whole: T, of_kind: Callable[[int], T]) -> list[Floats]:
    """Computes each feature on all events, or on those of its own kind."""
    return [compute(whole if kind is None else of_kind(kind)) for compute, kind in group.values()]


@inlined
def _logit(score: Any, unit: Any, is_logit: bool) -> Any:
    if is_logit:
        return score
    size = np.log(np.float32(1) + abs(score) / unit)
    return size if score > 0 else -size


@kernel
def _add_channel(
    rows: Ints, offsets: Ints, scores: Floats, best: Floats, are_logits: bool,
    columns: tuple[int, int, int], features: Floats, context: Floats,
) -> None:  # fmt: skip
    """Writes one channel's features. They stay 0 for a history for which it finds nothing."""
    score_column, flatness_column, confidence_column = columns
    for at, query in enumerate(rows):
        top = best[at, 0]
        if top == -np.inf or (top <= 0 and not are_logits):
            continue
        unit = np.float32(LINEAR_SHARE) * top
        peak, total, last = _logit(top, unit, are_logits), 0.0, 0.0
        for score in best[at, :DEPTH]:
            if score > -np.inf:
                last = _logit(score, unit, are_logits) - peak
                total += np.exp(last)
        flatness = np.log(total)
        for place in range(offsets[query + 1] - offsets[query]):
            share = _logit(scores[at, place], unit, are_logits) - peak - flatness
            features[offsets[query] + place, score_column] = max(share - LEAST_LOGIT, 0)
        context[query, flatness_column] = flatness
        context[query, confidence_column] = last if are_logits else np.log(top)
