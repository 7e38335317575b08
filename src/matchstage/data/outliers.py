"""Finds stray times and outsized users, so that a few rows cannot steer a model."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import DAY, Histories
from matchstage.storage.parts import saved

BULK = 0.05
"""The bulk of a log's times leaves out this share at each end."""
STRAY_SPANS, LEAST_SPAN = 2, 365 * DAY
"""A time is stray if it is this many of the bulk's spans outside it."""
LEAST_EVENTS = 10
TRAIL, TRAIL_EVENTS = 30 * DAY, 1_000
"""In a log of this many events, so is a time this long after its end."""
FEW_USERS, FEW_SHARE = 10, 0.05
"""Up to this many users, and this share of them, can be outsized."""
OUTSIZED_RATIO = 3
"""An outsized user has over this many times the events, or the repeats, of the next users."""
HARMLESS_SHARE, HARMLESS_EVENTS = 0.01, 10_000
"""Fewer events than both of these never make a user outsized."""


@dataclass(frozen=True, eq=False)
class UsualTimes:
    """Tells stray times from usual ones. The range reaches far ahead, for later requests."""

    first: int = saved("first")
    last: int = saved("last")
    trail: Ints = saved("trail")
    """Times within the range that are stray too, ascending: a thin trail after the log's end."""

    @classmethod
    def of(cls, times: Ints) -> UsualTimes | None:
        """Returns None if there are too few times to say."""
        if len(times) < LEAST_EVENTS:
            return None
        skipped = max(int(BULK * len(times)), 1)
        first, last = np.partition(times, places := [skipped, -skipped - 1])[places].tolist()
        margin = STRAY_SPANS * max(last - first, LEAST_SPAN)
        first, last = max(first - margin, -(2**63)), min(last + margin, 2**63 - 1)
        near = times[(times >= first) & (times <= last)]
        end = ends(near)[1] + TRAIL if len(near) >= TRAIL_EVENTS else np.inf
        return cls(first, last, np.unique(near[near > end]))

    def strays(self, times: Ints) -> Mask:
        outside = (times < self.first) | (times > self.last)
        if len(self.trail):
            outside |= self.trail.take(np.searchsorted(self.trail, times), mode="clip") == times
        return outside


class Limits(NamedTuple):
    """What is usual in one log."""

    events: float
    repeats: float
    """A user with more events or more repeats than these is outsized."""
    times: UsualTimes | None

    @classmethod
    def of(cls, events: Histories, distinct: Ints) -> Limits:
        """`distinct` is the number of different items in each history."""
        harmless = min(HARMLESS_SHARE * len(events.items), HARMLESS_EVENTS)
        few = min(FEW_USERS, int(FEW_SHARE * len(events)))
        most_events, most_repeats = (
            max(OUTSIZED_RATIO * max(float(np.partition(n, -few - 1)[-few - 1]), 1), harmless)
            for n in (events.lengths, events.lengths - distinct)
        )
        limits = cls(most_events, most_repeats, None)
        if events.times is None:
            return limits
        usual = np.repeat(~limits.outsized(events, distinct), events.lengths)
        return limits._replace(times=UsualTimes.of(events.times[usual]))

    def outsized(self, events: Histories, distinct: Ints) -> Mask:
        """Marks the histories of outsized users."""
        return (events.lengths > self.events) | (events.lengths - distinct > self.repeats)

    def applied(self, events: Histories, distinct: Ints) -> Histories:
        """Empties outsized users' histories and replaces stray times, if there are any."""
        if (outsized := self.outsized(events, distinct)).any():
            events = events.where(np.repeat(~outsized, events.lengths))
        if self.times is None or events.times is None or not strays(events, self.times).any():
            return events
        bulk = events.times[~strays(events, self.times)]
        span = (bulk.min(), bulk.max()) if len(bulk) else (self.times.first, self.times.last)
        times: Any = without_strays(events, self.times).times
        return replace(events, times=times.clip(*span))


def ends(times: Ints) -> tuple[float, float]:
    """Returns when a log starts and ends, which a few mistyped dates cannot move far.

    The outer 2% of events may take at most twice as long as the 10% beside them.
    """
    first, *early, late, later, last = np.quantile(times, [0.001, 0.02, 0.12, 0.88, 0.98, 0.999])
    return max(first, 3 * early[0] - 2 * early[1]), min(last, 3 * later - 2 * late)


def strays(events: Histories, usual: UsualTimes | None) -> Mask:
    """Marks the events whose times are stray."""
    if usual is None or events.times is None:
        return np.zeros(len(events.items), bool)
    return usual.strays(events.times)


def without_strays(events: Histories, usual: UsualTimes | None) -> Histories:
    """Moves each stray time to the nearest usual time in its own history, if that has one."""
    if events.times is None or not (stray := strays(events, usual)).any():
        return events
    sound, owners, times = events.where(~stray), events.owners, events.times.copy()
    assert sound.times is not None
    moved = np.flatnonzero(stray & (sound.lengths > 0)[owners])
    oldest, newest = sound.offsets[owners[moved]], sound.offsets[owners[moved] + 1] - 1
    times[moved] = np.clip(times[moved], sound.times[oldest], sound.times[newest])
    return replace(events, times=times)
