"""Reads a column of ids as text, and numbers them."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
import polars as pl

from matchstage.arrays import Ints, Mask
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.reading.cells import EXACT_BELOW, as_text, is_uuid
from matchstage.data.reading.factorize import factorize
from matchstage.data.reading.sources import Source
from matchstage.data.vocabulary import UNKNOWN, Vocabulary
from matchstage.errors import InputError

MISSING = [
    "NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "None", r"\N",
    "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?",
]  # fmt: skip
GUESTS = [
    "-1", "(not set)", "00000000-0000-0000-0000-000000000000",
    *(spelled for word in ("guest", "anonymous", "anon", "unknown", "undefined")
      for spelled in (word, word.title(), word.upper())),
    *MISSING,
]  # fmt: skip
"""What programs write for the user when there is none. So is 0, but it may be a real user."""
WHOLE_NUMBER = r"^-?\d+([.,]0+)?$"
SCIENTIFIC = r"^-?\d([.,]\d+)?[eE]\+\d\d$"
LONG_FLOAT = r"^-?(\d{16,})[.,]0+$"


@dataclass(frozen=True)
class Ids:
    """Holds one column's distinct ids, and which of them each row has."""

    vocabulary: Vocabulary
    rows: Ints
    """The vocabulary row for each row of the source, or UNKNOWN where that has no id."""
    verbatim: bool
    """Some real ids are spelled like `2.0` or `NA`."""

    def filter(self, kept: Mask) -> Ids:
        """Keeps the marked rows. Ids seen only in the others leave the vocabulary."""
        if kept.all():
            return self
        used, rows = np.zeros(len(self.vocabulary), bool), self.rows[kept]
        used[rows] = True
        renumbered = (np.cumsum(used, dtype=np.int32) - 1)[rows]
        return Ids(self.vocabulary.subset(np.flatnonzero(used)), renumbered, self.verbatim)


def read_ids(source: Source, column: str, *, anonymous: bool, verbatim: bool, later: bool) -> Ids:
    """Cleans and numbers a column's ids. Raises InputError if one has been rounded.

    `anonymous` says that NA means nobody even among text ids, as it does for users.
    `verbatim` keeps `NA` and `2.0` as written.
    `later` says that an earlier log has decided that 2.0 is 2, whatever else the column holds.
    """
    # Each distinct value is cleaned once, not once a row.
    cells = source.table[column]
    distinct, codes = factorize(cells if cells.dtype.is_integer() else id_texts(cells, source.name))
    ids = as_text(distinct).str.strip_chars().replace("", None)
    too_long = ids.str.extract(LONG_FLOAT).cast(pl.Float64, strict=False) >= EXACT_BELOW
    if (rounded := ids.filter(ids.str.contains(SCIENTIFIC) | too_long)).len():
        raise source.error_at(
            column,
            rounded[0],
            "is an id that was stored as a float too large to be exact, or that a spreadsheet has "
            "rounded. Different ids may have merged. Export the column as text.",
        )
    if not verbatim:
        present = ids.replace(MISSING, None)
        whole = (present.str.contains(WHOLE_NUMBER) | (present.is_in(GUESTS) & anonymous)).all()
        ids = present if whole or anonymous else ids
        ids = ids.str.replace(ZERO_DECIMALS, "$1") if whole or later else ids
        verbatim = bool((ids.str.contains(ZERO_DECIMALS) | ids.is_in(MISSING)).any())
    vocabulary, rows = Vocabulary.number(ids.drop_nulls().to_list())
    row_of_code = np.full(len(ids), UNKNOWN, np.int32)
    row_of_code[ids.is_not_null().to_numpy()] = rows
    return Ids(vocabulary, row_of_code.take(codes), verbatim)


def id_texts(cells: pl.Series, source: str) -> pl.Series:
    """Returns a column of ids as text. Raises InputError if its type cannot hold ids."""
    if cells.dtype == pl.Object and all(isinstance(cell, UUID | None) for cell in cells):
        return pl.Series(cells.name, [cell and str(cell) for cell in cells], pl.String)
    if cells.dtype.is_nested() or (cells.dtype in (pl.Object, pl.Binary) and not is_uuid(cells)):
        raise InputError(
            f"The column {cells.name} of {source} holds {cells.dtype}, not ids. "
            "Give one row for each event, with ids as text or numbers."
        )
    return as_text(cells)
