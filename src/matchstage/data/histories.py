"""A batch of histories: the only kind of query."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matchstage.arrays import Ints, Mask


@dataclass(frozen=True, eq=False)
class Histories:
    """Ragged rows of item numbers, oldest first. Row r is items[offsets[r]:offsets[r + 1]]."""

    offsets: Ints
    items: Ints
    times: Ints | None = None
    """Microseconds since 1970, UTC, beside `items`."""

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | Ints]) -> Histories:
        items = np.concatenate([np.empty(0, np.int32), *(np.asarray(r, np.int32) for r in rows)])
        return cls(offsets_of([len(row) for row in rows]), items)

    @classmethod
    def of_table(cls, rows: Ints) -> Histories:
        """From (rows, width), leaving out the negative entries."""
        offsets = np.arange(len(rows) + 1) * rows.shape[1]
        return cls(offsets, rows.ravel()).where(rows.ravel() >= 0)

    @classmethod
    def joined(cls, parts: Sequence[Histories]) -> Histories:
        """The rows of each, in turn."""
        times = [part.times for part in parts if part.times is not None]
        return cls(
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.items for part in parts]),
            np.concatenate(times) if times else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.items[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Ints:
        """The row of each event."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Ints:
        """The place of each event in its row, from 0."""
        return np.arange(len(self.items)) - np.repeat(self.offsets[:-1], self.lengths)

    def take(self, rows: Ints) -> Histories:
        """These rows in this order. A negative row gives an empty history."""
        starts = self.offsets[rows]
        return self.spans(starts, np.where(rows < 0, 0, self.offsets[rows + 1] - starts))

    def spans(self, starts: Ints, lengths: Ints) -> Histories:
        """One row for each run of events."""
        offsets = offsets_of(lengths)
        return self._events(
            offsets, np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        )

    def where(self, keep: Mask) -> Histories:
        """The same rows, with only the events marked."""
        return self._events(offsets_of(keep)[self.offsets], keep)

    def renumbered(self, rows: Ints) -> Histories:
        """Item i becomes rows[i], and is left out where that is negative."""
        items = rows[self.items].astype(np.int32, copy=False)
        return Histories(self.offsets, items, self.times).where(items >= 0)

    def followed_by(self, later: Histories) -> Histories:
        """Each row with the same row of `later` after it. Those events count as the newest."""
        order = np.argsort(np.concatenate([self.owners, later.owners]), kind="stable")
        items, times = np.concatenate([self.items, later.items])[order], None
        if self.times is not None:
            newest = np.full(len(self), self.times.min(initial=0))
            np.maximum.at(newest, self.owners, self.times)
            times = np.concatenate([self.times, newest[later.owners]])[order]
        return Histories(self.offsets + later.offsets, items, times)

    def untimed(self) -> Histories:
        return Histories(self.offsets, self.items)

    def sets(self) -> Histories:
        """Each row's distinct items, ascending, each at the time of its last event."""
        pairs = self.pairs()
        order = None if self.times is None else np.argsort(pairs, kind="stable")
        pairs = np.sort(pairs) if order is None else pairs[order]
        last = np.diff(pairs, append=-1) != 0
        offsets = np.searchsorted(pairs := pairs[last], np.arange(len(self) + 1) << 32)
        times = None if self.times is None or order is None else self.times[order[last]]
        return Histories(offsets, pairs.astype(np.int32), times)

    def pairs(self) -> Ints:
        """One integer for each event, equal where the row and the item are."""
        return self.owners << 32 | self.items

    def holds(self, other: Histories) -> Mask:
        """For each event of `other`, whether the same row here has its item."""
        pairs = np.append(np.sort(self.pairs()), np.iinfo(np.int64).max)
        asked = other.pairs()
        return np.asarray(pairs[np.searchsorted(pairs, asked)] == asked)

    def _events(self, offsets: Ints, events: Ints | Mask) -> Histories:
        times = None if self.times is None else self.times[events]
        return Histories(offsets, self.items[events], times)


def offsets_of(lengths: Sequence[int] | Ints | Mask) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets
