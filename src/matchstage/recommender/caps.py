"""Caps limit how many items of a list may share a value, such as a brand."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.attributes import Column, Labels
from matchstage.index.filters import Allowed
from matchstage.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Caps:
    """A group is the items that have one value of a capped column.

    An item is in a group for each of its values. With no value it is in none, and has no limit.
    """

    groups: Ragged
    """The groups of each item."""
    limits: Ints
    """The most items of each group that a list may have."""

    @classmethod
    def of(cls, capped: list[tuple[Column, int]]) -> Caps:
        """Takes each column with its cap."""
        parts, limits = [], np.empty(0, np.int64)
        for column, most in capped:
            own = _groups_of(column)
            parts.append(Ragged(np.array(own.offsets, np.int64), own.values + len(limits)))
            limits = np.append(limits, np.full(own.values.max(initial=-1) + 1, most))
        return cls(reduce(Ragged.followed_by, parts), limits)

    def full(self, listed: Ints) -> tuple[int, ...]:
        """Returns the groups in which these items of a list leave no room."""
        groups, counts = np.unique(self.groups.take(listed).values, return_counts=True)
        return tuple(groups[counts >= self.limits[groups]].tolist())

    def outside(self, groups: tuple[int, ...], allowed: Allowed | None) -> Allowed | None:
        """Returns the allowed items that are in none of these groups."""
        members = self._members.take(np.array(groups, np.int64)).values
        return allowed.without(members) if allowed else Allowed.of(len(self.groups), None, members)

    @cached_property
    def _members(self) -> Ragged:
        return self.groups.transposed(len(self.limits))


def _groups_of(column: Column) -> Ragged:
    if isinstance(column, Labels):
        # A list may name one value twice.
        return column.of_items.sets()
    numbers = np.unique(column.values, return_inverse=True)[1].astype(np.int32)
    return Ragged.of_table(np.where(column.given, numbers, -1)[:, None])
