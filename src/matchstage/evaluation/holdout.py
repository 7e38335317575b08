"""Holds out a validation part of a log, in the way that the model is likely to be used."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Literal

import numpy as np

from matchstage.arrays import Mask
from matchstage.data import splits
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.recency import newest
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases, held_out_cases, renumbered

type Kind = Literal["users", "time", "sessions", "last"]

LATE_SHARE = 0.1
RETURNING_SHARE = 0.5
LONGEST_SESSIONS = 20
"""Timed histories with a longer median are users' whole histories, not visits."""
USER_SHARE, SESSION_SHARE = 0.2, 0.1
ENOUGH_USERS = 30
MOMENTS_SHARE, MOST_MOMENTS, MOST_MOMENTS_A_USER = 0.2, 10_000, 4
MOST_USERS, MOST_CASES, MOST_CASES_A_USER = 5_000, 30_000, 100


@dataclass(frozen=True, eq=False)
class Holdout:
    """A training part, and validation cases that it does not contain."""

    kind: Kind
    description: str
    train: Interactions
    kept: Cases
    """The cases with seen items kept among the targets, numbered by `items`."""
    items: Vocabulary
    """The items that a model could list: those of `train`, and then a catalogue's others."""

    def cases(self, drop_seen: bool) -> Cases:
        return self._unseen if drop_seen else self.kept

    def testable_users(self, drop_seen: bool) -> int:
        """Counts the users with a target that a model could list. The rest tell no models apart."""
        cases = self.cases(drop_seen)
        return cases.only(cases.targets.values < len(self.items)).user_count

    @cached_property
    def _unseen(self) -> Cases:
        return self.kept.unseen()


def suited_kinds(log: Interactions) -> list[Kind]:
    """Returns the splits that suit a log, best first. The rest are for when that leaves too few."""
    events, rest = log.histories, list[Kind](["users", "last"] if log.ordered else ["users"])
    if events.times is None:
        return ["sessions", *rest] if log.ordered else rest
    if log.kinds.has_signals:
        return ["time", *rest]
    if log.sequential and np.median(events.lengths) <= LONGEST_SESSIONS:
        rest.insert(0, "sessions")
    late = events.where(events.times >= np.quantile(events.times, 1 - LATE_SHARE)).lengths
    # One crawler must not decide for everyone.
    weights = np.minimum(late, MOST_CASES_A_USER)
    returning = weights[late < events.lengths].sum() >= RETURNING_SHARE * weights.sum()
    return ["time", *rest] if returning else rest


def suited_holdout(log: Interactions, seed: int, items: Vocabulary | None = None) -> Holdout:
    """Uses the first suited split that has enough testable users, or else the one that has most."""
    found, refusals = [], []
    for kind in suited_kinds(log):
        try:
            found.append(hold_out(log, kind, seed, items=items))
        except InputError as error:
            refusals.append(error)
        if found and found[-1].testable_users(not log.keeps_seen) >= ENOUGH_USERS:
            return found[-1]
    if not found:
        raise refusals[0]
    return max(found, key=lambda holdout: holdout.testable_users(not log.keeps_seen))


def hold_out(
    log: Interactions,
    kind: Kind,
    seed: int,
    period: timedelta | None = None,
    items: Vocabulary | None = None,
) -> Holdout:
    """Holds out a part of this kind. `items` are a catalogue's, if models can list new items.

    Raises InputError if the log is too small for it, or lacks the times or the order.
    """

    def listable(train: Interactions) -> Vocabulary:
        return train.items if items is None else train.items.with_new(items)

    rng, most = (
        np.random.default_rng(seed),
        MOST_CASES if kind in ("sessions", "last") else MOST_USERS,
    )
    if kind == "time" and log.kinds.has_signals:
        late, description = _moments(log, period)
        ids = listable(train := log.where(~late))
        events, _, wanted = renumbered(ids, log.kinds, log, log)
        cases = Cases.of_moments(events, late, wanted).capped(MOST_MOMENTS_A_USER, rng)
        most = MOST_MOMENTS
    else:
        split, description = _split(log, kind, seed, period)
        known = (ids := listable(train := split.train)), log.kinds
        if isinstance(split, splits.SessionSplit):
            cases = Cases.of_sessions(*renumbered(*known, split.sessions, split.sessions)[::2])
        else:
            cases = held_out_cases(*known, split.histories, split.targets, drop_seen=False)
        cases = cases.capped(MOST_CASES_A_USER, rng)
    return Holdout(kind, description, train, cases.sampled(most, rng), ids)


def _moments(log: Interactions, period: timedelta | None) -> tuple[Mask, str]:
    """Marks the events of the last period. The cases' histories run on into it.

    A signal, such as a full cart, matters most in the hours after it, which is when a list is asked
    for. Histories that all stop where the training part does would show little of that.
    """
    period = period or _last(log.histories, MOMENTS_SHARE)
    if (late := splits.in_last(log, period)).all():
        raise InputError(f"{log.source} has no events before its last {splits.in_words(period)}.")
    aim, length = " or ".join(log.kinds.targets), splits.in_words(period)
    return late, f"each {aim} after moments of the last {length}"


def _split(
    log: Interactions, kind: Kind, seed: int, period: timedelta | None
) -> tuple[splits.Split | splits.SessionSplit, str]:
    events = log.histories
    if kind == "last":
        return splits.by_last_item(log), "each user's last event"
    if kind == "users":
        share = min(USER_SHARE, MOST_USERS / max(int(np.sum(events.lengths > 1)), 1))
        hide: splits.Hide = "latest" if events.times is not None else "events"
        part = "the latest" if hide == "latest" else "a random"
        return splits.by_users(log, share, seed, hide), f"{part} fifth of held-out users' events"
    share = min(SESSION_SHARE, 1.5 * MOST_CASES / len(log))
    if kind == "time":
        # With no times any period will do, since by_time then says what is missing.
        period = period or _last(events, LATE_SHARE) or timedelta(1)
        return splits.by_time(
            log, period
        ), f"what known users did in the last {splits.in_words(period)}"
    if events.times is None:
        return splits.by_bucket(log, round(1 / share), seed), "each next event of held-out sessions"
    period = _last(events, share)
    description = f"each next event of the sessions in the last {splits.in_words(period)}"
    return splits.by_last_day(log, period), description


def _last(events: Histories, share: float) -> timedelta:
    """Returns the last period that holds at least this share of the events, or 0 without times."""
    if events.times is None:
        return timedelta(0)
    start = int(np.quantile(events.times, 1 - share, method="higher"))
    return timedelta(microseconds=max(newest(events.times) - start, 0) + 1)
