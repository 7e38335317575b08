"""Ways to hide part of a log: held-out users, the latest period, each user's last item."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from matchstage.arrays import Mask
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.errors import InputError

TARGET_SHARE = 5
"""One in this many of a held-out user's items is a target, and at least one."""


@dataclass(frozen=True)
class Split:
    """Fit on `train`, recommend from `histories`, and score against `targets`."""

    train: Interactions
    histories: Interactions
    targets: Interactions


def by_users(log: Interactions, share: float = 0.1, seed: int = 0) -> Split:
    """Hold out a share of the users whole. A random fifth of each one's items are the targets."""
    eligible = int((log.sets.lengths > 1).sum())
    count = round(share * eligible)
    if not 0 < count < len(log.users):
        raise InputError(
            f"A share of {share} of the {eligible:,} users with two items or more in {log.source} "
            "leaves nobody to test on or nobody to train on. Change the share."
        )
    held, targets = hold_out_users(log.histories, count, np.random.default_rng(seed))
    in_held = held[log.histories.owners]
    return Split(log.where(~in_held), log.where(in_held & ~targets), log.where(targets))


def hold_out_users(histories: Histories, count: int, rng: np.random.Generator) -> tuple[Mask, Mask]:
    """Which rows are held out, and which events are their targets."""
    sets = histories.sets()
    held = np.zeros(len(sets), bool)
    held[rng.choice(np.flatnonzero(sets.lengths > 1), count, replace=False)] = True
    sets = sets.where(held[sets.owners])
    shuffled = Histories(
        sets.offsets, sets.items[np.lexsort((rng.random(len(sets.items)), sets.owners))]
    )
    quota = np.maximum(sets.lengths // TARGET_SHARE, 1)
    # An item is hidden with all its repeats, or the history would give the answer away.
    return held, shuffled.where(sets.positions < quota[sets.owners]).holds(histories)


def by_time(log: Interactions, period: timedelta) -> Split:
    """Hold out the last `period`. The targets are what users who were already known did in it."""
    events = log.histories
    if events.times is None:
        raise InputError(f"{log.source} has no times to split by. Name them with --time-col.")
    late = events.times > events.times.max() - period // timedelta(microseconds=1)
    targets = late & (events.where(~late).lengths > 0)[events.owners]
    if not targets.any():
        raise InputError(
            f"No user of {log.source} has events both before and within the last {period}. "
            "Choose another period, or split by users."
        )
    train = log.where(~late)
    return Split(train, train, log.where(targets))


def by_last_item(log: Interactions) -> Split:
    """Hold out the last event of each user who has an earlier one."""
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
