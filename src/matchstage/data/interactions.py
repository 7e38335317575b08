"""A log that has been read: who touched what, as dense integers with their vocabularies."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask, digest
from matchstage.data import order, recency
from matchstage.data.choices import Choices
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    import polars as pl

TIES_THAT_MATTER = 0.05
TIES_OF_BASKETS = 0.6
REPEATS_THAT_MATTER = 0.03
"""Below this share, repeats are more likely stray duplicates than a habit."""
SAMPLED_EVENTS = 2**23
notes = logging.getLogger(__name__)


def size_in_words(events: int, users: int, items: int) -> str:
    return f"{events:,} events of {users:,} users and {items:,} items"


def is_habit(repeat_share: float) -> bool:
    return repeat_share >= REPEATS_THAT_MATTER


class Character(NamedTuple):
    """What kind of log it is. A large one is judged by a sample of its users."""

    sequential: bool
    """Whether one event leads to the next. Times alone do not show that."""
    now: float = 0.0
    days: float = 0.0
    half_life: float | None = None
    """Of popularity, in days. None if the log has no times, or popularity does not change."""


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    users: Vocabulary
    items: Vocabulary
    histories: Histories
    """One row for each user."""
    choices: Choices = field(default_factory=Choices)
    source: str = "the log"
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows of the source that are not events, by reason."""
    of_whole: Character | None = None
    """The character of a larger log, of which this is a part."""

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
        return self.histories.sets()

    @property
    def repeat_share(self) -> float:
        """The share of events whose user had already touched the item."""
        return 1 - len(self.sets.items) / max(len(self), 1)

    @property
    def repeats(self) -> bool:
        """Whether users come back to their items."""
        return is_habit(self.repeat_share)

    @cached_property
    def tied_share(self) -> float:
        """Of the events after a user's first, those whose place only a shared time gives."""
        events, choices = self.histories, self.choices
        if events.times is None or choices.position or choices.ordered:
            return 0.0
        tied = (np.diff(events.times) == 0)[events.positions[1:] > 0]
        return float(tied.mean()) if len(tied) else 0.0

    def sampled(self, share: float) -> Mask:
        """About that share of the users, by their ids alone, so that a log's parts agree."""
        return np.asarray(self.users.keys < share * 2**32)

    @cached_property
    def character(self) -> Character:
        if self.of_whole is not None:
            return self.of_whole
        if len(self) > SAMPLED_EVENTS and (some := self.sampled(SAMPLED_EVENTS / len(self))).any():
            return replace(self, histories=self.histories.take(np.flatnonzero(some))).judged()
        return self.judged()

    def judged(self) -> Character:
        """By every one of its events."""
        events, choices, sequential = self.histories, self.choices, self.ordered
        if events.times is None:
            return Character(sequential)
        if not (choices.position or choices.ordered):
            sequential = self.tied_share < TIES_OF_BASKETS and not order.is_arbitrary(events)
        half_life = recency.best_half_life(events, len(self.items))
        return Character(
            sequential, recency.present(events.times), recency.span(events.times), half_life
        )

    @property
    def sequential(self) -> bool:
        return self.character.sequential

    def touches(self, half_life: float | None) -> Floats:
        return recency.touches(self.sets, len(self.items), self.character.now, half_life)

    @cached_property
    def recent(self) -> recency.Popularity:
        return recency.popularity(self.touches(self.character.half_life), len(self.users))

    def popularity(self) -> Ints:
        """How many users touched each item."""
        return np.bincount(self.sets.items, minlength=len(self.items))

    def digest(self) -> str:
        """The same for the same ids and events, whatever file they came from."""
        ids = [array for texts in (self.users, self.items) for array in (texts.utf8, texts.offsets)]
        return digest(*ids, *vars(self.histories).values())

    def note_order(self) -> None:
        """For whoever takes histories as sequences: say where the log does not give the order."""
        if not self.ordered:
            notes.info(f"{self.source} has no times or positions, so its rows give the order.")
        elif (tied := self.tied_share) > TIES_THAT_MATTER:
            notes.warning(
                f"In {self.source}, {tied:.0%} of next events have the time of the one "
                "before, and come in no real order. If the rows are in order, pass --ordered."
            )

    def table(self) -> pl.DataFrame:
        """The events as user, item, and whichever of time and position the log has."""
        import polars as pl

        events = self.histories
        columns = {
            "user": pl.Series(self.users.tolist()).gather(events.owners),
            "item": pl.Series(self.items.tolist()).gather(events.items),
        }
        if events.times is not None:
            columns["time"] = pl.Series(events.times).cast(pl.Datetime("us"))
        if self.choices.position or self.choices.ordered:
            columns["position"] = pl.Series(events.positions)
        return pl.DataFrame(columns)

    def where(self, keep: Mask) -> Interactions:
        """Only the events marked, and only the users and items that they name."""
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
