"""A log that has been read: who touched what, as dense integers with their vocabularies."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask, digest
from matchstage.data import order, recency
from matchstage.data.choices import Choices
from matchstage.data.histories import DAY, Histories
from matchstage.data.kinds import Kinds
from matchstage.data.outliers import Limits, ends
from matchstage.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    import polars as pl

TIES_THAT_MATTER = 0.05
TIES_OF_BASKETS = 0.6
REPEATS_THAT_MATTER = 0.03
"""Below this share, repeats are more likely stray duplicates than a habit."""
WORTH_PRIOR = 20
"""Events at the log's own rate, added to each kind's."""
SAMPLED_EVENTS = 2**23
"""A larger log is described by a sample of its users with about this many events."""
notes = logging.getLogger(__name__)


def size_in_words(events: int, users: int, items: int) -> str:
    return f"{events:,} events of {users:,} users and {items:,} items"


class Character(NamedTuple):
    """What the order and the times of a log say about it."""

    sequential: bool
    """Whether one event leads to the next. Times alone do not show that."""
    now: float = 0.0
    days: float = 0.0
    half_life: float | None = None
    """Of popularity, in days. None if the log has no times, or popularity does not change."""


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """A log in memory, as `read` returns it. `len` counts its events, and `table` lists them."""

    users: Vocabulary
    items: Vocabulary
    histories: Histories
    """One row for each user."""
    choices: Choices = field(default_factory=Choices)
    """How the log was read."""
    source: str = "the log"
    left_out: dict[str, int] = field(default_factory=dict)
    """The number of the source's rows that are not events, by reason."""
    kinds: Kinds = field(default_factory=Kinds)
    of_whole: Character | None = None
    """The character of a larger log, of which this is a part."""
    cleaned_to: Limits | None = None
    """Set on the result of `cleaned`, and on its parts."""

    def __len__(self) -> int:
        return len(self.histories.items)

    def __repr__(self) -> str:
        return size_in_words(len(self), len(self.users), len(self.items))

    @property
    def ordered(self) -> bool:
        """Whether anything gives an order. `sequential` says whether that order matters."""
        return bool(self.choices.time or self.choices.position or self.choices.ordered)

    @property
    def timed(self) -> bool:
        return self.histories.times is not None

    @cached_property
    def sets(self) -> Histories:
        """Each user's distinct items, at the time of their latest event."""
        return replace(self.histories, kinds=None).sets()

    def sorted(self) -> Interactions:
        """Returns the log with its histories in an order that does not depend on its rows'."""
        if self.ordered or self.timed:
            return self
        events, pairs = self.histories, self.histories.pairs()
        if events.kinds is not None:
            order = np.lexsort((events.kinds, pairs))
            return replace(self, histories=events.gathered(events.offsets, order))
        if (np.diff(pairs) >= 0).all():
            return self
        return replace(self, histories=Histories(events.offsets, np.sort(pairs).astype(np.int32)))

    def kind_counts(self) -> Ints:
        """Returns the number of events of each kind, by its number."""
        return np.bincount(self.kinds.filled(self.histories).kinds, minlength=256)  # type: ignore[arg-type]

    def aimed_at(self, target: str | Iterable[str] | None) -> Interactions:
        """Returns the log with its target kinds chosen, and the seen rule for them learned."""
        if self.histories.kinds is None and target is None:
            return self
        kinds = self.kinds.with_targets(target, self.kind_counts())
        log = replace(self, kinds=replace(kinds, drops_targets=False))
        if not log.kinds.has_signals or log.repeats:
            return log
        vars(log)["kinds"] = vars(log.cleaned)["kinds"] = replace(log.kinds, drops_targets=True)
        return log

    @cached_property
    def kind_worth(self) -> Floats:
        """For each positive kind, how often a target event of the same user and item follows."""
        hits, totals = self.kind_outcomes()
        return np.asarray(
            (hits + WORTH_PRIOR * hits.sum() / totals.sum() + 1e-3) / (totals + WORTH_PRIOR)
        )

    def kind_outcomes(self) -> Floats:
        """Counts each positive kind's events that a target follows, and all of them: (2, kinds)."""
        events, count = self.kinds.filled(self.histories), len(self.kinds.positive)
        assert events.kinds is not None
        order = np.argsort(pairs := events.pairs(), kind="stable")
        targets = np.cumsum(self.kinds.is_target[events.kinds[order]])
        followed = targets[np.searchsorted(pairs[order], pairs[order], "right") - 1] > targets
        return np.array(
            [np.bincount(events.kinds[order], w, count)[:count] for w in (followed, None)]
        )

    def of_kinds(self, wanted: Mask) -> Interactions:
        """Keeps the events whose kind number is marked, and every user and item."""
        events = self.kinds.filled(self.histories)
        return replace(self, histories=events.where(wanted[events.kinds]))

    @cached_property
    def limits(self) -> Limits:
        """What counts as a stray time or an outsized user in this log."""
        return self.cleaned_to or Limits.of((some := self._sample()).histories, some.sets.lengths)

    @cached_property
    def cleaned(self) -> Interactions:
        """The log that models learn from. It has the same items, so some may have no event."""
        return self if self.cleaned_to else self.limited_to(self.limits)

    def limited_to(self, limits: Limits) -> Interactions:
        """Returns the log without its negative events, stray times and outsized users."""
        liked = self.kinds.liked(self.histories)
        liked = (
            liked if liked.kinds is None or self.kinds.positive[1:] else replace(liked, kinds=None)
        )
        sets = self.sets if liked is self.histories else liked.bare.sets()
        histories = limits.applied(liked, sets.lengths)
        if histories is self.histories:
            vars(cleaned := replace(self, cleaned_to=limits))["sets"] = self.sets
            return cleaned
        rows = np.flatnonzero(histories.lengths)
        users, histories = self.users.subset(rows), histories.take(rows)
        return replace(self, users=users, histories=histories, cleaned_to=limits)

    @cached_property
    def repeat_share(self) -> float:
        """The share of target events whose user already had one of that item."""
        log = (
            self.cleaned.of_kinds(self.kinds.is_target) if self.kinds.has_signals else self.cleaned
        )
        return 1 - len(log.sets.items) / len(log) if len(log) else 0.0

    @property
    def repeats(self) -> bool:
        """Whether users come back to their items."""
        return self.repeat_share >= REPEATS_THAT_MATTER

    @property
    def keeps_seen(self) -> bool:
        """Whether lists may have items of the history. A viewed item is yet to be bought."""
        return self.kinds.has_signals or self.repeats

    @cached_property
    def tied_share(self) -> float:
        """The share of events that have the time of the one before, and nothing to order them."""
        events, choices = self.histories, self.choices
        if events.times is None or choices.position or choices.ordered:
            return 0.0
        tied = (np.diff(events.times) == 0)[events.positions[1:] > 0]
        return float(tied.mean()) if len(tied) else 0.0

    def sampled(self, share: float) -> Mask:
        """Marks about that share of the users, by their ids alone, so that a log's parts agree."""
        return np.asarray(self.users.keys < share * 2**32)

    def _sample(self) -> Interactions:
        if len(self) > SAMPLED_EVENTS and (some := self.sampled(SAMPLED_EVENTS / len(self))).any():
            return replace(self, histories=self.histories.take(np.flatnonzero(some)))
        return self

    @cached_property
    def character(self) -> Character:
        if self.of_whole is not None:
            return self.of_whole
        return self._sample().judged() if self.cleaned_to else self.cleaned.character

    def judged(self) -> Character:
        """Works out the character from every event, without sampling."""
        events, choices, sequential = self.histories, self.choices, self.ordered
        if events.times is None or not len(self):
            return Character(sequential)
        if not (choices.position or choices.ordered):
            sequential = self.tied_share < TIES_OF_BASKETS and not order.is_arbitrary(events)
        half_life = recency.best_half_life(events, len(self.items))
        start, now = map(float, ends(events.times))
        return Character(sequential, now, (now - start) / DAY, half_life)

    @property
    def sequential(self) -> bool:
        return self.character.sequential

    def touches(self, half_life: float | None) -> Floats:
        """Counts each item's users: all, weighted by age, and those with a target."""
        counts = recency.touches(self.sets, len(self.items), self.character.now, half_life)
        if not self.kinds.has_signals:
            return counts[[0, 1, 0]]
        return np.vstack([counts, self.of_kinds(self.kinds.is_target).popularity()])

    @cached_property
    def recent(self) -> recency.Popularity:
        return self.recent_at(self.character.half_life)

    def recent_at(self, half_life: float | None) -> recency.Popularity:
        """Returns the items' popularity, with events that fade at this half-life in days."""
        return recency.popularity(self.touches(half_life), len(self.users))

    def popularity(self) -> Ints:
        """Returns how many users touched each item."""
        return np.bincount(self.sets.items, minlength=len(self.items))

    def event_counts(self) -> Ints:
        """Returns how many events each item has."""
        return np.bincount(self.histories.items, minlength=len(self.items))

    def digest(self) -> str:
        """Returns a hash that is the same for the same events, whatever file they came from."""
        ids = [array for texts in (self.users, self.items) for array in (texts.utf8, texts.offsets)]
        return digest(*ids, *vars(self.histories).values())

    def note_order(self) -> None:
        """Tells a caller who takes histories as sequences where the log does not give the order."""
        if not self.ordered:
            notes.info(f"{self.source} has no times or positions, so its rows give the order.")
        elif (tied := self.tied_share) > TIES_THAT_MATTER:
            notes.warning(
                f"In {self.source}, {tied:.0%} of next events have the time of the one "
                "before, and come in no real order. If the rows are in order, pass --ordered."
            )

    def table(self) -> pl.DataFrame:
        """Returns the events as user and item, with time, event and position if there are any."""
        import polars as pl

        events = self.histories
        columns = {
            "user": pl.Series(self.users.tolist()).gather(events.owners),
            "item": pl.Series(self.items.tolist()).gather(events.items),
        }
        if events.times is not None:
            columns["time"] = pl.Series(events.times).cast(pl.Datetime("us"))
        if events.kinds is not None:
            columns["event"] = pl.Series(events.kinds).replace_strict(self.kinds.names)
        if self.choices.position or self.choices.ordered:
            columns["position"] = pl.Series(events.positions)
        return pl.DataFrame(columns)

    def where(self, keep: Mask) -> Interactions:
        """Returns only the marked events, with only the users and items that they name."""
        kept = self.histories.where(keep)
        users = np.flatnonzero(kept.lengths)
        used = np.bincount(kept.items, minlength=len(self.items)) > 0
        return replace(
            self,
            users=self.users.subset(users),
            items=self.items.subset(np.flatnonzero(used)),
            histories=kept.take(users).renumbered(np.cumsum(used) - 1),
            left_out={},
        )
