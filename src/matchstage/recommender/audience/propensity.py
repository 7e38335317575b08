"""Learns from a model's own histories how likely each user is to take an item next.

The end of the log is held out. A softmax over users, with the features of `user_features.py`,
learns who took each item in it. The model's channels have seen that end, so they take no part.
"""

from typing import Literal

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.audience.softmax_fit import Group, fit_softmax
from matchstage.recommender.audience.user_features import Clock, UserFeatures, features_of, sums_of
from matchstage.recommender.related.evidence import Evidence, matrix_of
from matchstage.recommender.related.resemblance import Resemblance

type LeftOut = Literal["nobody", "targets", "seen"]
"""Nobody, the users who have a target event of the item, or those who have any event of it."""

LATER_SHARE, LEAST_LATER_SHARE = 0.2, 0.05
"""The first is held out, of the events or of the time, whichever is less."""
LEARNED_EVENTS, LEARNED_ITEMS = 2**20, 256
"""It learns from a sample of users with about this many events, and from this many items."""
SAMPLED_USERS = 40
"""For each item, about this many users are drawn in each of a few ways."""
MOST_TAKERS = 20
"""No item counts as more than this many later takers."""
MOST_KINDS = 4
"""This many kinds of event get weights of their own."""
PRIOR, RIDGE = (0.4, 0.4, 0.7, 0.3), 100.0
"""Each relevance's weight where a log is too small to say, and how firmly that holds."""


class Propensity:
    """Scores users for an item. It learns its weights when they are first needed."""

    def __init__(self, evidence: Evidence, resemblance: Resemblance) -> None:
        self._learned: dict[tuple[bool, LeftOut], Floats] = {}
        self.outsized = evidence.outsized
        events, rng = evidence.events, np.random.default_rng(0)
        chosen = rng.random(len(events)) < LEARNED_EVENTS / max(len(events.items), 1)
        events = events.take(np.flatnonzero(chosen & ~evidence.outsized))
        (later, clock), kinds = _held_out(events, evidence.ordered, rng), _main_kinds(evidence)
        now = clock._replace(now=clock.now + clock.period)
        self._present = UserFeatures(evidence, now, kinds, resemblance)
        earlier = events.where(~later)
        rows = np.flatnonzero(earlier.lengths)
        earlier, nobody = earlier.take(rows), np.zeros(len(rows), bool)
        past = evidence._replace(events=earlier, sets=earlier.bare.sets(), outsized=nobody)
        self._past = UserFeatures(past, clock, kinds, resemblance)
        self._taken_later = events.bare.where(later & evidence.is_target(events)).take(rows)

    def logits(self, item: int, left_out: LeftOut) -> Floats:
        """Returns the log of each user's chance of taking the item, plus a constant."""
        as_new = not (self._present.evidence.events.items == item).any()
        key: tuple[bool, LeftOut] = as_new, "seen" if as_new else left_out
        if key not in self._learned:
            self._learned[key] = self._learn(*key).astype(np.float32)
        return self._present.scores(item, as_new, self._learned[key])

    def _learn(self, as_new: bool, left_out: LeftOut) -> Floats:
        past, rng = self._past, np.random.default_rng(0)
        events, items = past.evidence.events, past.evidence.items
        weights = past.event_weights(events)
        barring = (past.evidence.is_target(events) | (left_out == "seen")) & (left_out != "nobody")
        barred = _users_by_item(events.bare.where(barring), items)
        takers = _users_by_item(self._taken_later, items) > barred
        if not (worths := np.minimum(takers.sum(1), MOST_TAKERS)).any():
            return _prior(weights.shape[1])
        totals = np.column_stack([np.bincount(events.items, one, items) for one in weights.T])
        places = Ragged(events.offsets, np.arange(len(events.items)))

        def group_of(item: int) -> Group:
            relevances = past.relevances(item, as_new)
            took, out = (users[item : item + 1].toarray()[0] for users in (takers, barred))
            # Users who may score high are drawn more often, and then count for less.
            ways = np.vstack([np.ones(len(took)), took, (past.sets @ relevances.T).T])
            ways *= out == 0
            chances = np.minimum(SAMPLED_USERS / np.maximum(ways.sum(1), 1e-30) @ ways, 1)
            rows = np.flatnonzero(np.random.default_rng([1, item]).random(len(took)) < chances)
            at = places.take(rows)
            own = relevances.take(events.items[at.values], 1), weights.take(at.values, 0)
            features = features_of(sums_of(at.offsets, *own), relevances @ totals / len(events))
            wins = took[rows] / chances[rows] * worths[item] / took.sum()
            return Group(features, -np.log(chances[rows]), wins)

        count = min(LEARNED_ITEMS, int(np.count_nonzero(worths)))
        chosen = rng.choice(items, count, replace=False, p=worths / worths.sum())
        return fit_softmax(in_parallel(group_of, chosen.tolist()), _prior(weights.shape[1]), RIDGE)


def _prior(count: int) -> Floats:
    """Spreads each relevance's weight over its sums, one for each of `count` event weights."""
    of_everyone = np.repeat(PRIOR, count) / count
    return np.pad(of_everyone, (0, len(of_everyone) + 1))


def _users_by_item(rows: Ragged, items: int) -> sparse.csr_array:
    return matrix_of(rows.sets(), items).T.tocsr()


def _main_kinds(evidence: Evidence) -> Ints:
    """Returns the target kinds and then the commonest, if there are several positive kinds."""
    if evidence.events.kinds is None or not evidence.kinds.positive[1:]:
        return np.empty(0, int)
    counts = np.bincount(evidence.events.kinds, minlength=256)
    kinds = np.lexsort((-counts, ~evidence.kinds.is_target))[:MOST_KINDS]
    return kinds[counts[kinds] > 0]


def _held_out(events: Histories, ordered: bool, rng: np.random.Generator) -> tuple[Mask, Clock]:
    """Marks the later events: by time, or else each user's last ones, or else random ones."""
    if (times := events.times) is not None and len(times) and times.min() < (end := times.max()):
        # In a log that thins out, the last events would reach too far back.
        early, late = np.quantile(times, [1 - LATER_SHARE, 1 - LEAST_LATER_SHARE], method="lower")
        cut = np.clip(end - LATER_SHARE * (end - times.min()), early, late)
        cut = min(cut, times[times < end].max())
        return times > cut, Clock(float(cut), float(end - cut))
    if not ordered:
        return rng.random(len(events.items)) < LATER_SHARE, Clock(0, 0)
    kept = events.lengths - rng.binomial(events.lengths, LATER_SHARE)
    return events.positions >= kept.repeat(events.lengths), Clock(0, 0)
