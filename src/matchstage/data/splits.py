"""Ways to hide part of a log: whole users, the latest period, last items, or whole sessions."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import numpy as np

from matchstage.arrays import Mask
from matchstage.data.durations import Duration, seconds
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import read
from matchstage.data.recency import newest
from matchstage.errors import InputError, whole_number

type Hide = Literal["items", "events", "latest"]
DAY = timedelta(days=1)
TARGET_SHARE = 5
"""One in this many of a held-out user's items is a target, and at least one."""


@dataclass(frozen=True)
class Split:
    """Three logs: fit on `train`, recommend from `histories`, and score against `targets`."""

    train: Interactions
    histories: Interactions
    targets: Interactions


@dataclass(frozen=True)
class SessionSplit:
    """Two logs: fit on `train`, and predict every next event of `sessions`."""

    train: Interactions
    sessions: Interactions


def by_users(log: Any, share: float = 0.1, seed: int = 0, hide: Hide = "items") -> Split:
    """Holds out a share of the users whole. A fifth of each one's history is the targets.

    Args:
        log: Anything that `read` takes or returns.
        share: The share to hold out, of the users who have two items or more.
        seed: Chooses the users and their targets.
        hide: "items" hides a random fifth of the items, with all their repeats. "events" hides a
            random fifth of the events and "latest" the latest fifth, so a target may be a repeat.

    Raises:
        InputError: Nobody would be left to test on, or to train on.
    """
    if hide not in ("items", "events", "latest"):
        raise InputError(f"hide is items, events or latest, not {hide!r}.")
    log = read(log).sorted() if hide == "events" else read(log)
    eligible = int((log.sets.lengths > 1).sum())
    count = round(share * eligible)
    if not 0 < count < len(log.users):
        raise InputError(
            f"A share of {share} of the {eligible:,} users with two items or more in {log.source} "
            "leaves nobody to test on or nobody to train on. Change the share."
        )
    held, targets = hold_out_users(log.histories, count, _generator(seed), hide)
    in_held = held[log.histories.owners]
    return Split(log.where(~in_held), log.where(in_held & ~targets), log.where(targets))


def hold_out_users(
    histories: Histories, count: int, rng: np.random.Generator, hide: Hide = "items"
) -> tuple[Mask, Mask]:
    """Returns which rows are held out, and which events are their targets."""
    sets = histories.items_only().sets()
    held = choose_rows(sets, count, rng)
    pool = sets if hide == "items" else histories
    events = np.flatnonzero(held[pool.owners])
    some = pool.where(held[pool.owners])
    keys = -events if hide == "latest" else rng.random(len(events))
    quota = np.maximum(some.lengths // TARGET_SHARE, 1)
    hidden = np.zeros(len(pool.items), bool)
    hidden[events[np.lexsort((keys, some.owners))]] = some.positions < quota[some.owners]
    return held, sets.where(hidden).holds(histories) if hide == "items" else hidden


def choose_rows(histories: Histories, count: int, rng: np.random.Generator) -> Mask:
    """Marks a random `count` of the rows that have two events or more."""
    chosen = np.zeros(len(histories), bool)
    chosen[rng.choice(np.flatnonzero(histories.lengths > 1), count, replace=False)] = True
    return chosen


def by_time(log: Any, period: Duration) -> Split:
    """Holds out the last `period` of `log`. The targets are what earlier users did in it.

    `period` is text such as "30d" or "12h", a timedelta, or seconds. Raises InputError if the log
    has no times, or no user has events both before and in the period.
    """
    period, log = timedelta(seconds=seconds(period, "period")), read(log)
    events, late = log.histories, in_last(log, period)
    targets = late & (events.where(~late).lengths > 0)[events.owners]
    if not targets.any():
        raise InputError(
            f"No user of {log.source} has events both before and within the last "
            f"{in_words(period)}. Choose another period, or split by users."
        )
    train = log.where(~late)
    return Split(train, train, log.where(targets))


def by_last_item(log: Any) -> Split:
    """Holds out the last event of each user of `log` who has an earlier one.

    Raises InputError if the log has no order, or no user has two events.
    """
    log = read(log)
    if not log.ordered:
        raise InputError(
            f"{log.source} has no order, so no last item. Name a column with --time-col, "
            "or pass --ordered if its rows are in order."
        )
    events = log.histories
    last = np.zeros(len(log), bool)
    last[events.offsets[1:][events.lengths > 1] - 1] = True
    if not last.any():
        raise InputError(f"No user of {log.source} has two events, so none can be held out.")
    train = log.where(~last)
    return Split(train, train, log.where(last))


def by_last_day(log: Any, period: Duration = DAY) -> SessionSplit:
    """Holds out each whole session of `log` that reaches into its last `period`, such as "2d".

    Raises InputError if the log has no times, or no session is left to test on or to train on.
    """
    period, log = timedelta(seconds=seconds(period, "period")), read(log)
    held = log.histories.where(in_last(log, period)).lengths > 0
    return _whole_sessions(log, held, f"the last {in_words(period)}")


def by_bucket(log: Any, buckets: int = 31, seed: int = 0) -> SessionSplit:
    """Puts each session of `log` in one of `buckets` at random, and holds one bucket out.

    It stands in for `by_last_day` on a log with no times. Raises InputError if no session is left
    to test on or to train on.
    """
    log = read(log)
    held = _generator(seed).integers(whole_number(buckets, "buckets"), size=len(log.users)) == 0
    return _whole_sessions(log, held, f"one bucket of {buckets}")


def in_words(period: timedelta) -> str:
    days = period / DAY
    return f"{days:,.0f} days" if days >= 2 else f"{24 * days:.1f} hours"


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number(seed, "seed", least=0))


def in_last(log: Interactions, period: timedelta) -> Mask:
    times = log.histories.times
    if times is None:
        raise InputError(f"{log.source} has no times to split by. Name them with --time-col.")
    return np.asarray(times > newest(times) - period // timedelta(microseconds=1))


def _whole_sessions(log: Interactions, held: Mask, part: str) -> SessionSplit:
    if held.all() or not (log.histories.lengths[held] > 1).any():
        raise InputError(
            f"Holding out {part} of {log.source} leaves no session to test on or none to train on. "
            "Choose another split."
        )
    events = held[log.histories.owners]
    return SessionSplit(log.where(~events), log.where(events))
