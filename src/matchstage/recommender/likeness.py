"""Says how alike items are: each gets a unit vector, and two items' likeness is their product.

A vector is made on demand, by hashing the item's terms into a few dimensions. So nothing is stored
in the model file, and a list costs the same in any size of catalogue.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from matchstage.arrays import FLOAT32, INT32, INT64, Floats, Ints, plain
from matchstage.data.attributes import ItemTable, Labels
from matchstage.data.histories import Histories
from matchstage.index.base import NO_ITEM
from matchstage.index.table import TableIndex
from matchstage.kernels import inlined, kernel
from matchstage.ragged import Ragged
from matchstage.recommender.channel import Channel

DIMENSIONS = 256
WORD_SLOTS = 2**21
"""Words are numbered by their hashes, below this."""
CATEGORY_WEIGHT = 0.5
"""The weight of all of an item's categories together, where its name has 1."""
MOST_EVENTS = 2**22
"""Users in common are counted among the first users, who have this many events."""
ENTRIES_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Likeness:
    """Compares items by the first of its three fields that says anything about them."""

    table: ItemTable
    """Items are alike if they share rare words of their names, or categories."""
    channels: Sequence[Channel]
    """Items are alike if a table leads from them to the same items, or their vectors are close."""
    histories: Histories | None
    """Items are alike if the same users have them."""

    def vectors(self, rows: Ints) -> Floats:
        """Returns (len(rows), DIMENSIONS). An item of which nothing is known has zeros."""
        vectors, left = np.zeros((len(rows), DIMENSIONS), np.float32), np.arange(len(rows))
        for source in self._sources():
            vectors[left] = found = _unit(source(rows[left]))
            if not len(left := left[~found.any(1)]):
                break
        return vectors

    def of_entries(self, rows: Ints) -> tuple[Floats, Ints]:
        """Returns the vectors of the distinct items of `rows`, and which of them each entry has."""
        distinct, places = np.unique(rows, return_inverse=True)
        vectors = self.vectors(np.maximum(distinct, 0))
        vectors[distinct == NO_ITEM] = 0
        return vectors, places.reshape(rows.shape)

    def within(self, lists: Ints) -> Floats:
        """Returns the mean likeness of each list's pairs of items, or NaN if it has no pair."""
        means, step = np.full(len(lists), np.nan), max(ENTRIES_AT_ONCE // lists.shape[1], 1)
        for at in range(0, len(lists), step):
            vectors, places = self.of_entries(rows := lists[at : at + step])
            each, counts = vectors[places], (rows != NO_ITEM).sum(1)
            products = (each.sum(1) ** 2).sum(1) - (each**2).sum((1, 2))
            np.divide(products, counts * (counts - 1), out=means[at : at + step], where=counts > 1)
        return means

    def _sources(self) -> Iterator[Callable[[Ints], Floats]]:
        if self.table.names is not None or self._categories:
            yield self._by_attributes
        for channel in self.channels:
            if channel.reads_history:
                yield partial(_by_channel, channel.index)
        if self.histories is not None:
            yield self._by_users

    def _by_attributes(self, rows: Ints) -> Floats:
        of_name, of_categories = np.zeros((2, len(rows), DIMENSIONS), np.float32)
        if self.table.names is not None:
            words = Ragged(*_words(*self.table.names.arrays, plain(rows, INT64)))
            _add_terms(of_name, words, self._word_weights[words.values])
        for at, (column, weights) in enumerate(self._categories, 1):
            labels = column.of_items.take(rows)
            _add_terms(of_categories, labels, weights[labels.values], first_term=at << 32)
        return _unit(of_name) + np.float32(CATEGORY_WEIGHT) * _unit(of_categories)

    def _by_users(self, rows: Ints) -> Floats:
        vectors, users = np.zeros((len(rows), DIMENSIONS), np.float32), self._users.take(rows)
        _add_terms(vectors, users, np.ones(len(users.values), np.float32))
        return vectors

    @cached_property
    def _word_weights(self) -> Floats:
        assert self.table.names is not None
        items = len(self.table.ids)
        words = _words(*self.table.names.arrays, np.arange(items))[1]
        return _rarity(words, WORD_SLOTS, items)

    @cached_property
    def _categories(self) -> list[tuple[Labels, Floats]]:
        return [
            (column, _rarity(column.of_items.values, len(column.labels), len(self.table.ids)))
            for column in self.table.columns
            if isinstance(column, Labels) and column.type in ("category", "list")
        ]

    @cached_property
    def _users(self) -> Ragged:
        assert self.histories is not None
        count = np.searchsorted(self.histories.offsets[:-1], MOST_EVENTS)
        return self.histories.bare.take(np.arange(count)).sets().transposed(len(self.table.ids))


def _by_channel(index: Any, rows: Ints) -> Floats:
    vectors = np.zeros((len(rows), DIMENSIONS), np.float32)
    if isinstance(index, TableIndex):
        _add_neighbours(vectors, index.arrays, plain(rows, INT64))
    elif index.has_vectors:
        own, known = index.vectors, rows < len(index)
        for first in range(0, own.shape[1], DIMENSIONS):
            part = own[rows[known], first : first + DIMENSIONS]
            vectors[known, : part.shape[1]] += part
    return vectors


def _rarity(terms: Ints, count: int, items: int) -> Floats:
    """Returns each term's inverse document frequency. A term of one item alone has no weight."""
    counts, weights = np.bincount(terms, minlength=count), np.zeros(count, np.float32)
    shared = np.flatnonzero(counts > 1)
    weights[shared] = np.log(np.maximum((1 + items) / counts[shared], 1))
    return weights


def _unit(vectors: Floats) -> Floats:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.where(norms > 0, norms, 1)[:, None])


def _add_terms(vectors: Floats, terms: Ragged, weights: Floats, first_term: int = 0) -> None:
    arrays = plain(terms.offsets, INT64), plain(terms.values, INT32), plain(weights, FLOAT32)
    _add_rows(vectors, *arrays, first_term)


@inlined
def _add_term(vector: Floats, term: Any, weight: Any) -> None:
    """Adds a term to the dimension that its hash names. A hashed sign makes collisions cancel."""
    mixed = (np.uint64(term) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(40)
    vector[mixed % np.uint64(DIMENSIONS)] += weight if mixed >> np.uint64(23) else -weight


@kernel
def _add_rows(vectors: Floats, offsets: Ints, terms: Ints, weights: Floats, first: int) -> None:
    for row in range(len(vectors)):
        for at in range(offsets[row], offsets[row + 1]):
            _add_term(vectors[row], first + terms[at], weights[at])


@kernel
def _add_neighbours(vectors: Floats, table: Any, rows: Ints) -> None:
    """Takes the items to which a table leads from each item as its terms, and the item itself."""
    offsets, targets, values = table
    for at, item in enumerate(rows):
        if item >= len(offsets) - 1:
            continue
        first, strongest = offsets[item], np.float32(0)
        for entry in range(first, offsets[item + 1]):
            target = np.int64(targets[entry]) if len(targets) else entry - first
            if values[entry] > 0 and target != item:
                _add_term(vectors[at], target, values[entry])
                strongest = max(strongest, values[entry])
        _add_term(vectors[at], item, strongest)


@kernel
def _words(utf8: Ints, offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Returns the offsets and the hashes of each text's words, with ASCII letters in one case.

    Chinese and Japanese have no spaces, so each of their characters is a word.
    """
    size = 0
    for row in rows:
        size += (offsets[row + 1] - offsets[row] + 1) // 2
    ends, words, count = np.zeros(len(rows) + 1, np.int64), np.empty(size, np.int32), 0
    for at, row in enumerate(rows):
        word, last = 0, offsets[row + 1]
        for place in range(offsets[row], last + 1):
            byte: Any = np.int64(utf8[place]) if place < last else 0
            is_letter = 97 <= byte | 32 <= 122
            in_word = is_letter or 48 <= byte <= 57 or byte >= 128
            if word and (not in_word or 0xE3 <= byte <= 0xE9):
                words[count], count, word = word % WORD_SLOTS, count + 1, 0
            if in_word:
                word = (word * 1_000_003 + (byte | 32 * is_letter)) % (2**31 - 1)
        ends[at + 1] = count
    return ends, words[:count]
