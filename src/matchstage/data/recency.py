"""Measures how fast a log ages, which items are popular now, and which are rising."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import DAY, Histories
from matchstage.data.outliers import UsualTimes, ends

LEAST_WEIGHT = 1e-4
"""Very old events still tell items apart where nothing newer does."""
CHECKED_SHARE = 0.1
LEAST_GAIN = 0.02
"""In nats an event. With less, the log shows no sign of ageing."""
TREND_PRIOR = 2.0
"""Users added to both sides of an item's trend, so that a rare item has none."""


class Popularity(NamedTuple):
    shares: Floats
    """The share of users who took each item. With a half-life, older events count less."""
    trend: Floats
    """Each item's share of recent events over its share of all events. 1 is no change."""
    conversion: Floats
    """The share of each item's users who reach a target, over that of all items."""


def newest(times: Ints) -> int:
    """Returns the latest time that is not stray."""
    usual = UsualTimes.of(times)
    return int(times.max() if usual is None else times[~usual.strays(times)].max())


def fading(times: Ints, now: float, half_life: float) -> Floats:
    """Returns each event's weight, halved for every `half_life` days before `now`."""
    ages = np.maximum(now - times, 0).astype(np.float32)
    return np.asarray(np.maximum(np.exp2(ages / -(half_life * DAY)), LEAST_WEIGHT), np.float32)


def touches(sets: Histories, items: int, now: float, half_life: float | None) -> Floats:
    """Counts each item's users, plainly and weighted by age: (2, items). Parts of a log add up."""
    counts = np.bincount(sets.items, minlength=items)
    if sets.times is None or half_life is None:
        return np.array([counts, counts], float)
    return np.array([counts, np.bincount(sets.items, fading(sets.times, now, half_life), items)])


def popularity(touched: Floats, users: int) -> Popularity:
    """`touched` comes from `Interactions.touches`."""
    counts, recent, reached = touched
    expected, rate = counts * (recent.sum() / counts.sum()), max(reached.sum(), 1) / counts.sum()
    conversion = (reached + TREND_PRIOR) / (counts * rate + TREND_PRIOR)
    trend = (recent + TREND_PRIOR) / (expected + TREND_PRIOR)
    return Popularity(np.minimum(recent / users * rate * conversion, 1), trend, conversion)


def best_half_life(events: Histories, items: int) -> float | None:
    """Returns the half-life at which popularity best predicts the log's last tenth, or None."""
    if events.times is None:
        return None
    early = events.times < np.quantile(events.times, 1 - CHECKED_SHARE)
    past, times = events.items[early], events.times[early]
    start, now = ends(times) if len(past) else (0, 0)
    if not (days := float(now - start) / DAY):
        return None
    later = np.bincount(events.items[~early], minlength=items) / np.sum(~early)
    overall = (np.bincount(past, minlength=items) + 0.5) / (len(past) + 0.5 * items)

    def likelihood(half_life: float) -> float:
        recent = np.bincount(past, fading(times, now, half_life), items)
        return float(later @ np.log(0.8 * recent / recent.sum() + 0.2 * overall))

    tried = {half_life: likelihood(half_life) for half_life in (days / 2**n for n in range(1, 8))}
    best = max(tried, key=tried.__getitem__)
    return best if tried[best] > likelihood(np.inf) + LEAST_GAIN else None
