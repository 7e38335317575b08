"""A batch of histories, which is the only kind of query."""

from dataclasses import dataclass, replace

import numpy as np

from matchstage.arrays import Ints
from matchstage.ragged import Ragged
from matchstage.storage.parts import saved

DAY = 86_400 * 10**6
"""In the unit of times, which is microseconds."""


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

    def untimed(self) -> Histories:
        return replace(self, times=None)

    def of_items(self, items: Ragged) -> Histories:
        """Returns histories of these items that have the same columns, filled with zeros."""
        size, others = len(items.values), self.columns[1:]
        zeros = (None if one is None else np.zeros(size, one.dtype) for one in others)
        return Histories(items.offsets, items.values, *zeros)

    def followed_by(self, later: Histories) -> Histories:
        """Appends `later` row by row. Its events take the newest time of their row."""
        if self.times is not None:
            newest = np.full(len(self), self.times.min(initial=0))
            np.maximum.at(newest, self.owners, self.times)
            later = replace(later, times=newest[later.owners])
        return super().followed_by(later)
