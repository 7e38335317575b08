"""Which items a search may return, and how a kernel asks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from matchstage.arrays import INT32, INT64, Ints, Mask, plain
from matchstage.index.kernels.hashing import VACANT, new_slots, slot
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged

type Sieve = tuple[Ints, bool, Ints, Ints]
"""A filter for kernels: `Allowed`'s bits and sense, then the barred offsets and items."""

_NO_BITS, _NO_OFFSETS, _NO_ITEMS = (
    np.empty(0, np.uint8),
    np.empty(0, np.int64),
    np.empty(0, np.int32),
)


@dataclass(frozen=True, eq=False)
class Allowed:
    """A set of items. Making one visits the items named, and not the whole catalogue."""

    items: int
    count: int
    bits: NDArray[np.uint8]
    """One for each item, lowest first."""
    sense: bool
    """The value of an allowed item's bit."""

    @classmethod
    def of(cls, items: int, only: Ints | None, exclude: Ints | None) -> Allowed | None:
        if only is None and (exclude is None or not len(exclude)):
            return None
        bits, sense = np.zeros(-(-items // 8), np.uint8), only is not None
        count = items if only is None else _set(bits, plain(only, INT64), True)
        if exclude is not None:
            count -= _set(bits, plain(exclude, INT64), not sense)
        return cls(items, count, bits, sense)

    def mask(self, first: int, count: int) -> Mask:
        bits = np.unpackbits(self.bits[first // 8 : (first + count) // 8 + 1], bitorder="little")
        return np.asarray(bits[first % 8 :][:count] == self.sense)

    @cached_property
    def rows(self) -> Ints:
        """Ascending."""
        filled = np.flatnonzero(self.bits != (0 if self.sense else 255))
        bits = np.unpackbits(self.bits[filled, None], axis=1, bitorder="little")
        # The last byte's spare bits come last.
        rows = 8 * filled[:, None] + np.arange(8)
        return np.asarray(rows[bits == self.sense][: self.count])


@dataclass(frozen=True, eq=False)
class Filter:
    allowed: Allowed | None = None
    """For every query."""
    barred: Ragged | None = None
    """Further items to leave out, a row for each query."""

    def take(self, queries: Ints) -> Filter:
        return self if self.barred is None else Filter(self.allowed, self.barred.take(queries))

    @cached_property
    def share(self) -> float:
        """Of the items, how many are allowed."""
        return 1.0 if self.allowed is None else self.allowed.count / self.allowed.items

    @cached_property
    def sieve(self) -> Sieve:
        allowed, barred = self.allowed, self.barred
        bits, sense = (_NO_BITS, False) if allowed is None else (allowed.bits, allowed.sense)
        if barred is None:
            return bits, sense, _NO_OFFSETS, _NO_ITEMS
        return bits, sense, plain(barred.offsets, INT64), plain(barred.values, INT32)


EVERYTHING = Filter()


@kernel
def _set(bits: Ints, rows: Ints, value: bool) -> int:
    """Returns how many bits changed."""
    changed = 0
    for row in rows:
        differs = (bits[row >> 3] >> (row & 7) & 1) != value
        bits[row >> 3] ^= differs << (row & 7)
        changed += differs
    return changed


@register_jitable
def barred_items(sieve: Sieve, query: int) -> Ints:
    _, _, offsets, items = sieve
    return items[offsets[query] : offsets[query + 1]] if len(offsets) else items


@register_jitable
def barred_slots(sieve: Sieve, query: int) -> Ints:
    barred = barred_items(sieve, query)
    slots: Ints = new_slots(len(barred))
    for row in barred:
        slots[slot(slots, row)] = row
    return slots


@inlined
def allows(sieve: Sieve, row: Any) -> Any:
    bits, sense, _, _ = sieve
    return not len(bits) or (bits[row >> 3] >> (row & 7) & 1) == sense


@inlined
def passes(sieve: Sieve, slots: Ints, row: Any) -> Any:
    return allows(sieve, row) & (slots[slot(slots, row)] == VACANT)
