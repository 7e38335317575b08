"""Finds the column that says what users did, and gives each row its kind."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from matchstage.arrays import Ints, Mask
from matchstage.data import kind_words
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.kinds import MOST_KINDS, PLAIN, Kinds, key_of
from matchstage.data.reading import columns
from matchstage.data.reading.factorize import factorize
from matchstage.data.reading.guesses import is_attribute
from matchstage.data.reading.ids import MISSING, id_texts
from matchstage.data.reading.sources import Source

notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class RowKinds:
    """Holds the kind of each row, as it is spelled."""

    spellings: list[str]
    codes: Ints
    """Each row's place in `spellings`."""

    @classmethod
    def plain(cls, rows: int) -> RowKinds:
        return cls([PLAIN], np.zeros(rows, np.uint8))

    @classmethod
    def read(cls, source: Source, column: str) -> RowKinds:
        """Reads a column. An empty cell has the kind PLAIN, and the code 1.0 is the code 1."""
        distinct, codes = factorize(id_texts(source.table[column], source.name))
        texts = distinct.str.strip_chars().str.replace(ZERO_DECIMALS, "$1")
        return cls(texts.replace(["", *MISSING], None).fill_null(PLAIN).to_list(), codes)

    def where(self, test: Callable[[str], bool]) -> Mask:
        """Marks the rows whose kind's key passes the test."""
        return np.array([test(key_of(spelling)) for spelling in self.spellings])[self.codes]

    def changed(self, marked: Mask, kind: str) -> RowKinds:
        """Gives the marked rows another kind."""
        if not marked.any():
            return self
        return RowKinds([*self.spellings, kind], np.where(marked, len(self.spellings), self.codes))

    def filter(self, kept: Mask) -> RowKinds:
        """Keeps the marked rows, and only the spellings that they have."""
        codes = self.codes[kept]
        used = np.bincount(codes, minlength=len(self.spellings)) > 0
        spellings = [self.spellings[at] for at in np.flatnonzero(used)]
        return RowKinds(spellings, (np.cumsum(used, dtype=np.int32) - 1)[codes])

    def numbered(self) -> tuple[Kinds, Ints]:
        """Returns the kinds, and each row's number among them."""
        kinds, numbers = Kinds.number(self.spellings)
        return kinds, numbers[self.codes]


def find_event_column(
    source: Source, names: Sequence[str], users: Ints, items: Ints
) -> tuple[str, RowKinds] | None:
    """Returns the column among `names` that holds kinds of event, and its kinds, or None.

    A name is not enough: `type` may be a product's category, and `action` a film's genre.
    `users` and `items` have each row's number, which is negative where the row has none.
    """
    if not names:
        return None
    usable, unknown_words = (users >= 0) & (items >= 0), None
    for name in names:
        cells = source.table[name]
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
            continue
        kinds = RowKinds.read(source, name)
        used = kinds.filter(usable)
        keys = set(map(key_of, used.spellings)) - {PLAIN}
        # A low rating, a return and an empty cell may each add a kind.
        if len(keys) > MOST_KINDS - 3:
            notes.info(f"The column {name} has too many values to be kinds of event.")
        elif 2 * sum(map(kind_words.is_known, keys)) > len(keys):
            return name, kinds
        elif keys and not unknown_words and _varies(name, used, users[usable], items[usable]):
            unknown_words = name, kinds
    return unknown_words


def _varies(name: str, kinds: RowKinds, users: Ints, items: Ints) -> bool:
    """Says whether the values belong to events, and are no attribute of an item or a user."""
    _, numbers = np.unique(list(map(key_of, kinds.spellings)), return_inverse=True)
    codes = numbers[kinds.codes]
    if columns.is_vague(name):
        return not (is_attribute(codes, items) or is_attribute(codes, users))
    return not is_attribute(codes, items, if_unsure=False)
