"""A batch of histories, which is the only kind of query."""

from dataclasses import dataclass, replace

import numpy as np

from matchstage.arrays import Ints
from matchstage.ragged import Ragged
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class Histories(Ragged):
    """A row of events for each user, oldest first. Each field is a column, or None."""

    values: Ints = saved("items")
    times: Ints | None = saved("times", default=None)
    """Microseconds since 1970, UTC."""

    @property
    def items(self) -> Ints:
        """The item number of each event."""
        return self.values

    def untimed(self) -> Histories:
        return replace(self, times=None)

    def followed_by(self, later: Histories) -> Histories:
        """Appends `later` row by row. Its events take the newest time of their row."""
        times = None
        if self.times is not None:
            newest = np.full(len(self), self.times.min(initial=0))
            np.maximum.at(newest, self.owners, self.times)
            times = newest[later.owners]
        return super().followed_by(replace(later, times=times))
