"""A batch of histories, which is the only kind of query."""

from dataclasses import dataclass, replace

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.ragged import Ragged
from matchstage.storage.parts import saved

DAY = 86_400 * 10**6
"""In the unit of times, which is microseconds."""
NO_TIME = np.iinfo(np.int64).min
FIRST_NEGATIVE = 128
"""Kinds are numbered in a byte. Negative kinds start here, so they sort after the others."""


@dataclass(frozen=True, eq=False)
class Histories(Ragged):
    """A row of events for each user, oldest first. Each field is a column, or None."""

    values: Ints = saved("items")
    times: Ints | None = saved("times", default=None)
    """Since 1970, UTC."""
    kinds: Ints | None = saved("kinds", default=None)
    """Numbers of `Kinds`, as uint8. None if every event is of the one positive kind."""

    @property
    def items(self) -> Ints:
        """The item number of each event."""
        return self.values

    def items_only(self) -> Histories:
        return Histories(self.offsets, self.values)

    def of_items(self, items: Ragged) -> Histories:
        """Returns histories of these items with the same columns, each at its median value."""
        size, others = len(items.values), self.columns[1:]
        usual = (None if c is None else np.full(size, np.sort(c)[len(c) // 2]) for c in others)
        return Histories(items.offsets, items.values, *usual)

    def up_to_last(self, marked: Mask) -> Mask:
        """Marks the `marked` events, and the events of their items that came before them."""
        if not len(backwards := np.flatnonzero(marked)[::-1]):
            return marked
        pairs = self.pairs()
        found, latest = np.unique(pairs[backwards], return_index=True)
        at = np.minimum(np.searchsorted(found, pairs), len(found) - 1)
        return np.asarray((found[at] == pairs) & (np.arange(len(pairs)) <= backwards[latest][at]))

    def then(self, later: Histories) -> Histories:
        """Appends `later` row by row. An event with NO_TIME takes the newest time of its row."""
        both = self.followed_by(later)
        if both.times is None:
            return both
        newest, owners = np.full(len(both), NO_TIME), both.owners
        np.maximum.at(newest, owners, both.times)
        times = np.where(
            both.times == NO_TIME, np.where(newest == NO_TIME, 0, newest)[owners], both.times
        )
        return replace(both, times=times).gathered(both.offsets, np.lexsort((times, owners)))
