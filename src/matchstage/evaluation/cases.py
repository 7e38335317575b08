"""Test cases, each a history and the items that should follow it."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from matchstage.arrays import Ints, Mask, digest
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import Kinds
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.ragged import Ragged, offsets_of

LEAK_SHARE = 0.9
LONGEST_SESSION = 10_000
"""Each event is predicted from all before it, so one crawler could take hours."""
MOST_TARGETS = 50
"""After a moment, only this many target events count."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Cases:
    """Histories with their targets. Item numbers past the model's last are items that it lacks."""

    events: Histories
    starts: Ints
    lengths: Ints
    """Case c's history is `lengths[c]` events from `starts[c]`, so prefixes share their events."""
    targets: Ragged
    """A non-empty set for each case."""
    users: Ints
    """Ascending. Cases of one user are not independent, and are resampled together."""

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def user_count(self) -> int:
        return len(np.unique(self.users))

    @classmethod
    def of_sets(cls, histories: Histories, targets: Ragged) -> Cases:
        """Makes a case for each row that has targets."""
        targets = targets.bare.sets()
        rows = np.flatnonzero(targets.lengths)
        return cls(
            histories, histories.offsets[rows], histories.lengths[rows], targets.take(rows), rows
        )

    @classmethod
    def of_sessions(cls, sessions: Histories, wanted: Mask | bool = True) -> Cases:
        """Makes a case for each `wanted` event after a session's first, up to LONGEST_SESSION."""
        positions = sessions.positions
        events = np.flatnonzero((positions > 0) & (positions < LONGEST_SESSION) & wanted)
        targets = Ragged.of_table(sessions.items[events, None])
        lengths = positions[events]
        return cls(sessions, events - lengths, lengths, targets, sessions.owners[events])

    @classmethod
    def of_moments(cls, events: Histories, late: Mask, wanted: Mask) -> Cases:
        """Makes a case for each moment from the last before the `late` events on.

        Its history is everything up to that moment, and its targets the `wanted` events after it.
        """
        times, owners = events.times, events.owners
        assert times is not None
        goes_on = (owners[1:] == owners[:-1]) & (times[1:] > times[:-1]) & late[1:]
        cuts, before = np.flatnonzero(goes_on) + 1, offsets_of(wanted)
        ahead = before[events.offsets[owners[cuts] + 1]] - before[cuts]
        cuts, ahead = cuts[ahead > 0], np.minimum(ahead[ahead > 0], MOST_TARGETS)
        targets = events.bare.where(wanted).spans(before[cuts], ahead).sets()
        starts = events.offsets[owners[cuts]]
        return cls(events, starts, cuts - starts, targets, owners[cuts])

    def take(self, cases: Ints) -> Cases:
        """Returns these cases, whose numbers must be ascending."""
        return Cases(
            self.events,
            self.starts[cases],
            self.lengths[cases],
            self.targets.take(cases),
            self.users[cases],
        )

    def digest(self) -> str:
        events = *vars(self.events).values(), *vars(self.targets).values()
        return digest(*events, self.starts, self.lengths)

    def spread(self, most: int) -> Cases:
        """Returns at most that many cases, evenly spaced."""
        return self.take(evenly(len(self), most))

    def capped(self, most: int, rng: np.random.Generator) -> Cases:
        """Keeps about that many of each user's cases at most, so that no crawler dominates."""
        chances = most / np.bincount(self.users)[self.users]
        return self.take(np.flatnonzero(rng.random(len(self)) < chances))

    def sampled(self, most: int, rng: np.random.Generator) -> Cases:
        return self.take(np.sort(rng.permutation(len(self))[:most]))

    def repeats(self) -> Mask:
        """Marks the targets that are in their case's history."""
        return self.events.bare.spans(self.starts, self.lengths).holds(self.targets)

    def only(self, targets: Mask) -> Cases:
        """Keeps only the marked targets, and the cases that have any."""
        kept = replace(self, targets=self.targets.where(targets))
        return kept.take(np.flatnonzero(kept.targets.lengths))

    def unseen(self) -> Cases:
        """Leaves out the targets that are repeats, for lists that drop seen items."""
        return self.only(~self.repeats())

    def unfinished(self, kinds: Kinds) -> Cases:
        """Leaves out the targets that a model with `drops_targets` cannot list."""
        shown = kinds.filled(self.events.spans(self.starts, self.lengths))
        return self.only(~kinds.finished(shown, kinds.liked(shown)).holds(self.targets))

    def histories(self, cases: Ints, items: int) -> Histories:
        """Returns these cases' histories, without the items that a model of `items` items lacks."""
        histories = self.events.spans(self.starts[cases], self.lengths[cases])
        return histories.where(histories.items < items)


def evenly(count: int, most: int) -> Ints:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def held_out_cases(
    items: Vocabulary, kinds: Kinds, histories: Interactions, targets: Interactions, drop_seen: bool
) -> Cases:
    """Makes a case for each user of `targets`, who may have no history."""
    past, future, wanted = before_and_after(items, kinds, histories, targets)
    cases = Cases.of_sets(past, future.where(wanted))
    return without_seen(cases, targets.source) if drop_seen else cases


def before_and_after(
    items: Vocabulary, kinds: Kinds, histories: Interactions, targets: Interactions
) -> tuple[Histories, Histories, Mask]:
    """Works as `renumbered`, but both logs get a row for each user of `targets`."""
    rows = histories.users.rows(targets.users.tolist())
    if (rows < 0).all():
        raise InputError(
            f"No user of {targets.source} is in {histories.source}. "
            "Check that they belong together."
        )
    past, future, wanted = renumbered(items, kinds, histories, targets)
    if not wanted.any():
        aim = " or ".join(kinds.targets) or "a positive kind"
        raise InputError(f"{targets.source} has no event of {aim} to find.")
    return past.take(rows), future, wanted


def without_seen(cases: Cases, source: str) -> Cases:
    if not len(cases := cases.unseen()):
        raise all_seen(source)
    return cases


def all_seen(source: str) -> InputError:
    return InputError(
        f"Every target in {source} is already in its user's history, and seen items "
        "are dropped. Give other targets, or pass --seen keep."
    )


def session_cases(items: Vocabulary, kinds: Kinds, sessions: Interactions) -> Cases:
    events, _, wanted = renumbered(items, kinds, sessions, sessions)
    return Cases.of_sessions(events, next_events(sessions, wanted))


def next_events(sessions: Interactions, wanted: Mask) -> Mask:
    """Marks the `wanted` events that `Cases.of_sessions` tests, and says what is left out."""
    sessions.note_order()
    positions = sessions.histories.positions
    if not (wanted := wanted & (positions > 0)).any():
        raise InputError(f"No session of {sessions.source} has a second event to predict.")
    if beyond := np.sum(positions >= LONGEST_SESSION):
        notes.warning(
            f"Only a session's first {LONGEST_SESSION:,} events are tested, which leaves out "
            f"{beyond:,} of {sessions.source}. If they are no crawler's, cut the session up."
        )
    return np.asarray(wanted & (positions < LONGEST_SESSION))


def note_leak(users: Vocabulary, fitted: Histories, tested: Vocabulary, cases: Cases) -> None:
    """Warns if the targets are in the training log, which makes any model look too good."""
    rows = users.rows(tested.tolist())
    pairs = Ragged(
        offsets_of(np.bincount(cases.users, cases.targets.lengths, len(tested)).astype(int)),
        cases.targets.values,
    )
    share = fitted.take(rows).holds(pairs).mean()
    if share > LEAK_SHARE:
        notes.warning(
            f"{share:.0%} of the targets are in the log that the model is fitted on. Unless they "
            "are true repeats, the metrics are too good: fit without them."
        )


def renumbered(
    items: Vocabulary, kinds: Kinds, shown: Interactions, hidden: Interactions
) -> tuple[Histories, Histories, Mask]:
    """Returns two logs in a model's numbers, and which events of the second are targets.

    Items that the model lacks get new numbers. A hidden event with no kind is a target.
    """
    new: dict[str, int] = {}
    parts = []
    for log in (shown, hidden):
        ids = log.items.tolist()
        rows = items.rows(ids)
        for at in np.flatnonzero(rows < 0).tolist():
            rows[at] = new.setdefault(ids[at], len(items) + len(new))
        parts.append(log.histories.renumbered(rows))
    past, future = kinds.adopt(parts[0], shown.kinds), kinds.adopt_targets(parts[1], hidden.kinds)
    return past, future, kinds.targets_among(future)
