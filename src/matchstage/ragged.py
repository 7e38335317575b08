"""Rows of different lengths, stored end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row r is values[offsets[r]:offsets[r + 1]].

    A subclass may add optional columns beside `values`. Every operation carries them along.
    """

    offsets: Ints = saved("offsets")
    values: Ints = saved("values")

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | Ints]) -> Self:
        values = np.concatenate([np.empty(0, np.int32), *(np.asarray(r, np.int32) for r in rows)])
        return cls(offsets_of([len(row) for row in rows]), values)

    @classmethod
    def of_table(cls, rows: Ints) -> Self:
        """Makes one from (rows, width), leaving out the negative entries."""
        offsets = np.arange(len(rows) + 1) * rows.shape[1]
        return cls(offsets, rows.ravel()).where(rows.ravel() >= 0)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Stacks the rows of several, which have the same columns."""
        columns = zip(*(part.columns for part in parts), strict=True)
        stacked: list[Any] = [None if one[0] is None else np.concatenate(one) for one in columns]
        return cls(offsets_of(np.concatenate([part.lengths for part in parts])), *stacked)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def columns(self) -> list[Any]:
        """`values`, then each further column or None."""
        return list(vars(self).values())[1:]

    @property
    def bare(self) -> Ragged:
        """The same rows without any further column."""
        return Ragged(self.offsets, self.values)

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Ints:
        """The position of each value in its row, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def take(self, rows: Ints) -> Self:
        """Returns these rows in this order. A negative number gives an empty row."""
        starts = self.offsets[rows]
        return self.spans(starts, np.where(rows < 0, 0, self.offsets[rows + 1] - starts))

    def spans(self, starts: Ints, lengths: Ints) -> Self:
        """Returns a row for each run of values."""
        offsets = offsets_of(lengths)
        at = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return self.gathered(offsets, at)

    def where(self, keep: Mask) -> Self:
        """Returns the same rows with only the marked values."""
        return self.gathered(offsets_of(keep)[self.offsets], keep)

    def gathered(self, offsets: Ints, at: Ints | Mask) -> Self:
        """Returns the values `at`, cut into rows by `offsets`."""
        columns: list[Any] = [None if one is None else one[at] for one in self.columns]
        return type(self)(offsets, *columns)

    def renumbered(self, numbers: Ints) -> Self:
        """Replaces value i by numbers[i], and leaves it out where that is negative."""
        values = numbers[self.values].astype(np.int32, copy=False)
        return type(self)(self.offsets, values, *self.columns[1:]).where(values >= 0)

    def followed_by(self, later: Self) -> Self:
        """Appends each row of `later`, which has the same columns, to the same row here."""
        order = np.argsort(np.concatenate([self.owners, later.owners]), kind="stable")
        return self.joined([self, later]).gathered(self.offsets + later.offsets, order)

    def sets(self) -> Self:
        """Returns each row's distinct values, ascending. Further columns come from the last."""
        pairs, alone = self.pairs(), all(one is None for one in self.columns[1:])
        order = None if alone else np.argsort(pairs, kind="stable")
        pairs = np.sort(pairs) if order is None else pairs[order]
        last = np.diff(pairs, append=-1) != 0
        offsets = np.searchsorted(pairs := pairs[last], np.arange(len(self) + 1) << 32)
        if order is None:
            return type(self)(offsets, pairs.astype(np.int32))
        return self.gathered(offsets, order[last])

    def transposed(self, count: int) -> Ragged:
        """Returns, for each of `count` values, the rows that have it."""
        owners = self.owners[np.argsort(self.values, kind="stable")].astype(np.int32)
        return Ragged(offsets_of(np.bincount(self.values, minlength=count)), owners)

    def pairs(self) -> Ints:
        """Returns an integer for each value, which is equal where the row and the value are."""
        return self.owners << 32 | self.values

    def holds(self, other: Ragged) -> Mask:
        """Returns, for each value of `other`, whether the same row here has it."""
        pairs = np.append(np.sort(self.pairs()), np.iinfo(np.int64).max)
        asked = other.pairs()
        return np.asarray(pairs[np.searchsorted(pairs, asked)] == asked)


def offsets_of(lengths: Sequence[int] | Ints | Mask) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets
