"""What a log's times say: how fast it ages, what is popular now, and what is rising."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories

DAY = 86_400 * 10**6
LEAST_WEIGHT = 1e-4
"""Very old events still tell items apart where nothing newer does."""
ENDS = 0.001, 0.999
"""The quantiles that stand for the oldest and the newest time, so a mistyped year moves neither."""
FEW = 200
CHECKED_SHARE = 0.1
REAL_GAIN = 0.02
"""In nats an event. With less, the log shows no sign of ageing."""
TREND_PRIOR = 2.0
"""Users added to both sides of an item's trend, so that a rare item has none."""


class Popularity(NamedTuple):
    shares: Floats
    """Of the users, how many touched each item. With a half-life, a user counts less with age."""
    trend: Floats
    """How much more of the recent touches an item has than of all of them. 1 is no change."""


def span(times: Ints) -> float:
    """In days."""
    return float(np.ptp(np.quantile(times, ENDS)) / DAY)


def newest(times: Ints) -> int:
    """Leaving aside a few that lie further ahead than the rest of the log is long."""
    first, last = np.quantile(times, ENDS, method="lower")
    return int(
        times[times <= 2 * last - first].max() if len(times) > FEW and last > first else times.max()
    )


def fading(times: Ints, now: float, half_life: float) -> Floats:
    """Each event's weight, halved for every `half_life` days before `now`."""
    ages = np.maximum(now - times, 0).astype(np.float32)
    return np.asarray(np.maximum(np.exp2(ages / -(half_life * DAY)), LEAST_WEIGHT), np.float32)


def present(times: Ints) -> float:
    return float(np.quantile(times, ENDS[1]))


def touches(sets: Histories, items: int, now: float, half_life: float | None) -> Floats:
    """(2, items): each item's users, and the same with age counted. Parts of a log add up."""
    counts = np.bincount(sets.items, minlength=items)
    recent: Floats = counts.astype(float)
    if sets.times is not None and half_life is not None:
        recent = np.bincount(sets.items, fading(sets.times, now, half_life), items)
    return np.array([counts, recent], float)


def popularity(touched: Floats, users: int) -> Popularity:
    counts, recent = touched
    expected = counts * (recent.sum() / counts.sum())
    return Popularity(recent / users, (recent + TREND_PRIOR) / (expected + TREND_PRIOR))


def best_half_life(events: Histories, items: int) -> float | None:
    """The one under which earlier popularity best predicts the log's last tenth, if any helps."""
    if events.times is None:
        return None
    early = events.times < np.quantile(events.times, 1 - CHECKED_SHARE)
    past, times = events.items[early], events.times[early]
    if not len(past) or not (days := span(times)):
        return None
    later = np.bincount(events.items[~early], minlength=items) / np.sum(~early)
    overall = (np.bincount(past, minlength=items) + 0.5) / (len(past) + 0.5 * items)
    now = present(times)

    def likelihood(half_life: float) -> float:
        recent = np.bincount(past, fading(times, now, half_life), items)
        return float(later @ np.log(0.8 * recent / recent.sum() + 0.2 * overall))

    figures = {half_life: likelihood(half_life) for half_life in (days / 2**n for n in range(1, 8))}
    best = max(figures, key=figures.__getitem__)
    return best if figures[best] > likelihood(np.inf) + REAL_GAIN else None
