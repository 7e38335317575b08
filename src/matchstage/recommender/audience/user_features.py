"""Describes every user with regard to one item, for `audience`.

Each feature is a sum over the user's events, of the event's weight times its item's relevance.
The weights tell of an event's age, kind and visit. The relevances are: 1 for any item, 1 for the
item itself, how far an item shares its users, and how far it resembles it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints, runs
from matchstage.data.histories import Histories
from matchstage.machine import in_parallel
from matchstage.recommender.related.baskets import visits
from matchstage.recommender.related.evidence import Evidence, matrix_of
from matchstage.recommender.related.resemblance import Resemblance

ANY, ITSELF, SHARES_USERS, RESEMBLES = range(RELEVANCES := 4)
HALF_LIVES = (np.inf, 2, 1 / 3, 1 / 20)
"""In periods."""
UNTIMED_PERIOD = 6
"""In events, for a log that has an order and no times."""
MOST_HALVINGS = 40
"""Smaller weights would be slow to compute with."""
EVENTS_AT_ONCE = 2**17


class Clock(NamedTuple):
    """Measures the ages of events. Both fields are 0 if the log's times tell nothing."""

    now: float
    period: float
    """The length of time that is predicted."""


class UserFeatures:
    """Describes users by their events up to `clock.now`. Each of `kinds` gets its own weights."""

    def __init__(
        self, evidence: Evidence, clock: Clock, kinds: Ints, resemblance: Resemblance
    ) -> None:
        self.evidence, self._clock, self._kinds = evidence, clock, kinds
        self._resemblance, usual = resemblance, (~evidence.outsized).astype(np.float32)
        self.sets = matrix_of(sets := evidence.sets, evidence.items)
        self.users_of_items = usual @ self.sets
        self._user_weights = usual / np.sqrt(np.maximum(sets.lengths, 1), dtype=np.float32)

    def event_weights(self, events: Histories) -> Floats:
        """Returns (events, weights). The first weight is 1 for all."""
        now, period = self._clock
        groups = [events.kinds == kind for kind in self._kinds]
        if period and events.times is not None:
            ages = np.maximum(now - events.times, 0) / period
            sizes = visits(events).lengths
            groups.append((1 / sizes.astype(np.float32)).repeat(sizes))
        else:
            ages = (events.lengths.repeat(events.lengths) - events.positions - 1) / UNTIMED_PERIOD
        half_lives = HALF_LIVES if period or self.evidence.ordered else HALF_LIVES[:1]
        halvings = (ages.astype(np.float32) / half_life for half_life in half_lives)
        faded = [np.exp2(-np.minimum(count, MOST_HALVINGS)) for count in halvings]
        return np.column_stack([*faded, *(group * one for group in groups for one in faded[::2])])

    def relevances(self, item: int, as_new: bool) -> Floats:
        """Returns (RELEVANCES, items). With `as_new`, items like it stand in for its own events."""
        found = np.zeros((RELEVANCES, self.evidence.items), np.float32)
        found[ANY], found[ITSELF, item] = 1, not as_new
        # The powers keep many weak links from drowning a few strong ones.
        if self._resemblance.described[item]:
            found[RESEMBLES] = self._resemblance.of(np.array([item])).toarray()[0] ** 3
            found[RESEMBLES, item] = 0
        takers = self.sets @ found[RESEMBLES if as_new else ITSELF] * self._user_weights
        found[SHARES_USERS] = (takers @ self.sets) ** 2 / (self.users_of_items + 2)
        found[SHARES_USERS, item] = 0
        return found / np.maximum(found.max(1, keepdims=True), np.float32(1e-30))

    def scores(self, item: int, as_new: bool, weights: Floats) -> Floats:
        """Returns features·weights for every user."""
        events, relevances = self.evidence.events, self.relevances(item, as_new)
        usual = ~self.evidence.outsized

        def sums_and_total(rows: Ints) -> tuple[Floats, Floats]:
            offsets = events.offsets[rows[0] : rows[-1] + 2]
            some = events.gathered(offsets - offsets[0], np.arange(offsets[0], offsets[-1]))
            sums = sums_of(some.offsets, relevances.take(some.items, 1), self.event_weights(some))
            return sums, sums[usual[rows]].sum(0)

        parts = in_parallel(sums_and_total, runs(events.lengths, EVENTS_AT_ONCE))
        means = np.sum([total for _, total in parts], 0) / usual.sum()
        return np.concatenate(
            in_parallel(lambda part: features_of(part[0], means) @ weights, parts)
        )


def sums_of(offsets: Ints, relevances: Floats, weights: Floats) -> Floats:
    """Sums each user's products: (r, events), (events, w) -> (users, r, w)."""
    places, shape = (np.arange(len(weights)), offsets), (len(offsets) - 1, len(weights))
    return np.stack([sparse.csr_array((one, *places), shape) @ weights for one in relevances], 1)


def features_of(sums: Floats, means: Floats) -> Floats:
    """Compares sums with their means over all users, so that they mean the same for any item.

    Returns (users, 2·r·w + 1). The second half is for the users who have the item, and else 0.
    """
    logs = np.log1p(sums / np.maximum(means, 1e-12, dtype=np.float32)).reshape(len(sums), -1)
    seen = sums[:, ITSELF, :1] > 0
    return np.hstack([logs, logs * seen, seen])
