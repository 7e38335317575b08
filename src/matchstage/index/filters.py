"""Filters say which items a search may return. The functions below test them inside kernels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from matchstage.arrays import INT32, INT64, Ints, Mask, plain
from matchstage.hashing import VACANT, new_hash_set, slot
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged

type FilterArrays = tuple[Ints, bool, Ints, Ints]
"""A filter for kernels: `bits` and `allowed_bit` of `Allowed`, then `barred`'s two arrays."""

_NO_BITS, _NO_OFFSETS, _NO_ITEMS = (
    np.empty(0, np.uint8),
    np.empty(0, np.int64),
    np.empty(0, np.int32),
)


@dataclass(frozen=True, eq=False)
class Allowed:
    """A set of items as a bitmap. Making one visits only the items named, not the catalogue."""

    items: int
    count: int
    bits: NDArray[np.uint8]
    """One bit for each item, lowest first."""
    allowed_bit: bool
    """The value of an allowed item's bit."""
    reused: bool = False
    """Whether later searches will have this same set, so that an index may cache work on it."""

    @classmethod
    def of(cls, items: int, only: Ints | None, exclude: Ints | None) -> Allowed | None:
        """Returns the rows in `only` that are not in `exclude`, or None if nothing is ruled out."""
        if only is None and (exclude is None or not len(exclude)):
            return None
        bits, allowed_bit = np.zeros(-(-items // 8), np.uint8), only is not None
        count = items if only is None else _set_bits(bits, plain(only, INT64), True)
        if exclude is not None:
            count -= _set_bits(bits, plain(exclude, INT64), not allowed_bit)
        return cls(items, count, bits, allowed_bit)

    @classmethod
    def of_mask(cls, mask: Mask) -> Allowed:
        """Returns the marked items, as a set that many searches will use."""
        count = int(np.count_nonzero(mask))
        return cls(len(mask), count, np.packbits(mask, bitorder="little"), True, reused=True)

    def without(self, rows: Ints) -> Allowed:
        """Returns the set without these rows, which may repeat."""
        bits = self.bits.copy()
        removed = _set_bits(bits, plain(rows, INT64), not self.allowed_bit)
        return Allowed(self.items, self.count - removed, bits, self.allowed_bit)

    def has(self, rows: Ints) -> Mask:
        """Returns whether each of these rows is allowed."""
        return np.asarray((self.bits[rows >> 3] >> (rows & 7) & 1) == self.allowed_bit)

    def mask(self, first: int, count: int) -> Mask:
        """Returns whether each of `count` items from `first` on is allowed."""
        bits = np.unpackbits(self.bits[first // 8 : (first + count) // 8 + 1], bitorder="little")
        return np.asarray(bits[first % 8 :][:count] == self.allowed_bit)

    def first(self, items: int) -> Allowed:
        """Returns the set for an index that has only the first `items` items."""
        if items not in self._firsts:
            bits = self.bits[: -(-items // 8)].copy()
            bits[-1] &= 255 >> -items % 8
            marked = int(np.bitwise_count(bits).sum())
            count = marked if self.allowed_bit else items - marked
            self._firsts[items] = Allowed(items, count, bits, self.allowed_bit, self.reused)
        return self._firsts[items]

    @cached_property
    def _firsts(self) -> dict[int, Allowed]:
        return {}

    @cached_property
    def rows(self) -> Ints:
        """The allowed rows, ascending."""
        filled = np.flatnonzero(self.bits != (0 if self.allowed_bit else 255))
        bits = np.unpackbits(self.bits[filled, None], axis=1, bitorder="little")
        # The last byte's spare bits come last.
        rows = 8 * filled[:, None] + np.arange(8)
        return np.asarray(rows[bits == self.allowed_bit][: self.count])


@dataclass(frozen=True, eq=False)
class Filter:
    """Says which items each query of a batch may return."""

    allowed: Allowed | None = None
    """The items that any query may return. None allows all."""
    barred: Ragged | None = None
    """More items to leave out, with a row for each query."""

    def take(self, queries: Ints) -> Filter:
        """Returns the filter for these queries of the batch."""
        return self if self.barred is None else Filter(self.allowed, self.barred.take(queries))

    def first(self, items: int) -> Filter:
        """Returns the filter for an index that has only the first `items` items."""
        allowed, barred = self.allowed, self.barred
        if allowed is not None and allowed.items > items:
            allowed = allowed.first(items)
        if barred is not None and barred.values.max(initial=0) >= items:
            barred = barred.bare.where(barred.values < items)
        return (
            self if allowed is self.allowed and barred is self.barred else Filter(allowed, barred)
        )

    @cached_property
    def share(self) -> float:
        """The share of all items that is allowed."""
        return 1.0 if self.allowed is None else self.allowed.count / self.allowed.items

    @cached_property
    def arrays(self) -> FilterArrays:
        """The filter as arrays that a kernel can take."""
        allowed, barred = self.allowed, self.barred
        bits, allowed_bit = (
            (_NO_BITS, False) if allowed is None else (allowed.bits, allowed.allowed_bit)
        )
        if barred is None:
            return bits, allowed_bit, _NO_OFFSETS, _NO_ITEMS
        return bits, allowed_bit, plain(barred.offsets, INT64), plain(barred.values, INT32)


EVERYTHING = Filter()


def both_barred(barred: Ragged | None, more: Ragged) -> Ragged:
    """Returns, for each query, the items that either of the two bars."""
    return more if barred is None else more.followed_by(barred.bare)


@kernel
def _set_bits(bits: Ints, rows: Ints, value: bool) -> int:
    """Sets these rows' bits to `value`, and returns how many changed."""
    changed = 0
    for row in rows:
        differs = (bits[row >> 3] >> (row & 7) & 1) != value
        bits[row >> 3] ^= differs << (row & 7)
        changed += differs
    return changed


@register_jitable
def barred_items(filters: FilterArrays, query: int) -> Ints:
    """Returns the items that this query alone must leave out."""
    _, _, offsets, items = filters
    return items[offsets[query] : offsets[query + 1]] if len(offsets) else items


@register_jitable
def barred_set(filters: FilterArrays, query: int) -> Ints:
    """Returns `barred_items` as a hash set."""
    barred = barred_items(filters, query)
    slots: Ints = new_hash_set(len(barred))
    for row in barred:
        slots[slot(slots, row)] = row
    return slots


@inlined
def allows(filters: FilterArrays, row: Any) -> Any:
    """Returns whether the item is allowed for the batch as a whole."""
    bits, allowed_bit, _, _ = filters
    return not len(bits) or (bits[row >> 3] >> (row & 7) & 1) == allowed_bit


@inlined
def passes(filters: FilterArrays, slots: Ints, row: Any) -> Any:
    """Returns whether the item is allowed, and is not in the query's `barred_set`."""
    return allows(filters, row) & (slots[slot(slots, row)] == VACANT)
