"""A log that has been read: who touched what, as dense integers with their vocabularies."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from matchstage.arrays import Ints, Mask, digest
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
notes = logging.getLogger(__name__)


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

    def __len__(self) -> int:
        return len(self.histories.items)

    def __repr__(self) -> str:
        return f"{len(self):,} events of {len(self.users):,} users and {len(self.items):,} items"

    @property
    def ordered(self) -> bool:
        """Whether histories are sequences. Otherwise they are sets."""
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
        return self.repeat_share >= REPEATS_THAT_MATTER

    @cached_property
    def tied_share(self) -> float:
        """Of the events after a user's first, those whose place only a shared time gives."""
        events, choices = self.histories, self.choices
        if events.times is None or choices.position or choices.ordered:
            return 0.0
        tied = (np.diff(events.times) == 0)[events.positions[1:] > 0]
        return float(tied.mean()) if len(tied) else 0.0

    @cached_property
    def sequential(self) -> bool:
        """Whether one event leads to the next. Times alone do not show that."""
        if self.choices.position or self.choices.ordered or not self.ordered:
            return self.ordered
        return self.tied_share < TIES_OF_BASKETS and not order.is_arbitrary(self.histories)

    @cached_property
    def half_life(self) -> float | None:
        """Of popularity, in days. None if the log has no times, or popularity does not change."""
        return recency.best_half_life(self.histories, len(self.items))

    @cached_property
    def recent(self) -> recency.Popularity:
        return recency.popularity(self.sets, len(self.items), self.half_life)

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
