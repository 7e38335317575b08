"""The combiner's features, by name. To add one, write a function here under its decorator.

A feature should be smooth in the scores and free of their scale. It then means the same after a
refit on more data, and float noise cannot move an item far. A saved blend lists the features that
it was fitted with, so never rename or change one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matchstage.arrays import INT32, INT64, Floats, Ints, mean_of_positive, plain
from matchstage.data.histories import DAY, Histories
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import NO_TIMES, span_of
from matchstage.hashing import new_hash_set, slot
from matchstage.kernels import kernel

REPEAT_PRIOR = 5
"""Users at the log's own rate, added to each item's."""


class Batch(NamedTuple):
    """What a feature of a candidate or a query is computed from."""

    histories: Histories
    ordered: bool
    """Whether the order of a history means anything."""
    offsets: Ints
    items: Ints
    """Query q's candidates are items[offsets[q]:offsets[q + 1]]."""
    distinct: Ints
    oldest: Ints
    newest: Ints
    """For each history: its count of different items, and its first and last time, or zeros."""
    seen: Ints
    """The candidates that are in their query's history. The fields below are about these."""
    seen_query: Ints
    seen_count: Ints
    seen_last: Ints
    """The item's latest event, as a position in `histories.items`."""

    @classmethod
    def of(cls, histories: Histories, ordered: bool, offsets: Ints, items: Ints) -> Batch:
        times = NO_TIMES if histories.times is None else plain(histories.times, INT64)
        events = plain(histories.offsets, INT64), plain(histories.items, INT32), times
        of_queries, of_seen = _match(*events, offsets, items)
        return cls(histories, ordered, offsets, items, *of_queries, *of_seen)

    def of_kind(self, number: int) -> Batch:
        """Returns the batch as one kind's events alone show it. Ages count from the same time."""
        events = self.histories.where(np.asarray(self.histories.kinds == number))
        return Batch.of(events, self.ordered, self.offsets, self.items)._replace(newest=self.newest)

    def if_seen(self, values: Floats | float) -> Floats:
        """Returns a feature that has these values for the `seen` candidates, and 0 for the rest."""
        column = np.zeros(len(self.items), np.float32)
        column[self.seen] = values
        return column


OF_CANDIDATE: dict[str, Callable[[Batch], Floats]] = {}
OF_ITEM: dict[str, Callable[[Interactions], Floats]] = {}
"""These are computed from the log by a fit or an update, and stored."""
OF_QUERY: dict[str, Callable[[Batch], Floats]] = {}


BY_KIND = ("seen_count", "seen_recency", "seen_days_ago", "item_popularity", "history_length")
"""In a log with kinds, each of these is also computed for each kind, as `seen_count:cart`."""


def feature[F: Callable[..., Floats]](group: dict[str, F]) -> Callable[[F], F]:
    return lambda function: group.setdefault(function.__name__, function)


@feature(OF_CANDIDATE)
def seen_count(batch: Batch) -> Floats:
    return batch.if_seen(1 + np.log(batch.seen_count))


@feature(OF_CANDIDATE)
def seen_recency(batch: Batch) -> Floats:
    events_ago = batch.histories.offsets[batch.seen_query + 1] - batch.seen_last
    return batch.if_seen(events_ago**-0.5 if batch.ordered else 0)


@feature(OF_CANDIDATE)
def seen_days_ago(batch: Batch) -> Floats:
    if (times := batch.histories.times) is None:
        return batch.if_seen(0)
    return batch.if_seen(np.log1p((batch.newest[batch.seen_query] - times[batch.seen_last]) / DAY))


@feature(OF_ITEM)
def item_popularity(log: Interactions) -> Floats:
    users = log.popularity()
    return np.asarray(np.log(np.maximum(users, 0.5) / mean_of_positive(users)))


@feature(OF_ITEM)
def item_trend(log: Interactions) -> Floats:
    return np.log(log.recent.trend)


@feature(OF_ITEM)
def item_repeat_rate(log: Interactions) -> Floats:
    users = log.popularity()
    events, usual = log.event_counts(), len(log) / users.sum()
    return np.log((events + REPEAT_PRIOR * usual) / (users + REPEAT_PRIOR) / usual)


@feature(OF_ITEM)
def item_is_new(log: Interactions) -> Floats:
    return np.zeros(len(log.items))


IS_NEW = item_is_new.__name__
"""A new item is not in the log. It has 1 for this feature, and 0 for the others of an item."""


@feature(OF_QUERY)
def history_length(batch: Batch) -> Floats:
    return np.log(np.maximum(batch.histories.lengths, 1))


@feature(OF_QUERY)
def history_variety(batch: Batch) -> Floats:
    return batch.distinct / np.maximum(batch.histories.lengths, 1)


@feature(OF_QUERY)
def history_days(batch: Batch) -> Floats:
    return np.log1p((batch.newest - batch.oldest) / DAY)


@kernel
def _match(
    starts: Ints, events: Ints, times: Ints, offsets: Ints, items: Ints
) -> tuple[Ints, Ints]:
    """Finds the candidates in their histories. Returns the rows that `Batch` names."""
    of_queries, seen = np.zeros((3, len(offsets) - 1), np.int64), 0
    of_seen = np.empty((4, min(len(items), len(events))), np.int64)
    for query in range(len(offsets) - 1):
        first, last = starts[query], starts[query + 1]
        slots = new_hash_set(last - first)
        counts, latest = np.zeros(len(slots), np.int32), np.empty(len(slots), np.int64)
        for event in range(first, last):
            at = slot(slots, events[event])
            of_queries[0, query] += not counts[at]
            slots[at], latest[at], counts[at] = events[event], event, counts[at] + 1
        of_queries[1, query], of_queries[2, query] = span_of(times[first:last])
        for place in range(offsets[query], offsets[query + 1]):
            at = slot(slots, items[place])
            if counts[at]:
                of_seen[0, seen], of_seen[1, seen] = place, query
                of_seen[2, seen], of_seen[3, seen] = counts[at], latest[at]
                seen += 1
    return of_queries, of_seen[:, :seen]
