"""Answers a log's counting questions for a whole sharded log, with none of its events here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog
from matchstage.data import recency
from matchstage.data.interactions import Interactions


class Totals(NamedTuple):
    """Holds counts that add up over shards, since a user is in only one."""

    users: int
    touches: Floats
    event_counts: Ints
    kind_outcomes: Floats
    target_events: int

    @classmethod
    def of(cls, log: Interactions) -> Self:
        kinds, counts = log.kinds, log.kind_counts()
        outcomes = log.kind_outcomes() if kinds.positive[1:] else np.zeros((2, 1))
        targets = int(counts[kinds.is_target].sum()) if kinds.has_signals else len(log)
        touches = log.touches(log.character.half_life)
        return cls(len(log.users), touches, log.event_counts(), outcomes, targets)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CountedLog(Interactions):
    """A log that has every item and no histories. Its counts are those of the whole log.

    The fallback, the combiner's item features, `popular` and `repeat` need nothing else. The first
    count that is asked for takes one pass over the shards.
    """

    cluster: Cluster
    stored: ShardedLog
    only_kinds: Mask | None = None
    """The kinds that count, if not all."""

    @classmethod
    def of(cls, cluster: Cluster, whole: ShardedLog, target: str | Iterable[str] | None) -> Self:
        """Returns the log with its target kinds chosen, and the seen rule for them learned."""
        given = {field.name: getattr(whole.blank, field.name) for field in fields(Interactions)}
        return cast(Self, cls(**given, cluster=cluster, stored=whole).aimed_at(target))

    @property
    def whole(self) -> ShardedLog:
        """The shards, with this log's targets."""
        return self.stored.changed(kinds=self.kinds)

    def __len__(self) -> int:
        return int(self.event_counts().sum())

    def kind_counts(self) -> Ints:
        """Counts the events as they were read, the negative ones too."""
        return self.stored.kind_counts

    def kind_outcomes(self) -> Floats:
        return self._totals.kind_outcomes

    def of_kinds(self, wanted: Mask) -> Interactions:
        return replace(self, only_kinds=wanted)

    @cached_property
    def repeat_share(self) -> float:
        events, pairs = self._totals.target_events, self._totals.touches[2].sum()
        return float(1 - pairs / events) if events else 0.0

    def touches(self, half_life: float | None) -> Floats:
        if half_life == self.character.half_life:
            return self._totals.touches
        return np.asarray(self._summed(lambda log: [log.touches(half_life)])[0])

    def recent_at(self, half_life: float | None) -> recency.Popularity:
        return recency.popularity(self.touches(half_life), self._totals.users)

    def popularity(self) -> Ints:
        return np.asarray(self._totals.touches[0], np.int64)

    def event_counts(self) -> Ints:
        return self._totals.event_counts

    @cached_property
    def _totals(self) -> Totals:
        return Totals(*self._summed(Totals.of))

    def _summed(self, work: Callable[[Interactions], Any]) -> list[Any]:
        wanted = self.only_kinds
        return self.whole.summed(
            self.cluster, lambda log: work(log if wanted is None else log.of_kinds(wanted))
        )
