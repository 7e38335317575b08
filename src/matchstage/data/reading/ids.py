"""A column of ids as text, numbered."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchstage.arrays import Ints, Mask
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.reading.sources import Source
from matchstage.data.reading.spellings import spellings_of
from matchstage.data.vocabulary import UNKNOWN, Vocabulary
from matchstage.errors import InputError

MISSING = [
    "NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "None", r"\N",
    "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?",
]  # fmt: skip
WHOLE_NUMBER = r"^-?\d+([.,]0+)?$"
ROUNDED = r"^\d[.,]\d+[eE]\+\d\d$"


@dataclass(frozen=True)
class Ids:
    vocabulary: Vocabulary
    rows: Ints
    """For each row of the source. UNKNOWN where it has no id."""
    verbatim: bool

    def among(self, kept: Mask) -> Ids:
        """Of these rows of the source. Ids seen only in the others leave the vocabulary."""
        if kept.all():
            return self
        used, rows = np.zeros(len(self.vocabulary), bool), self.rows[kept]
        used[rows] = True
        renumbered = (np.cumsum(used, dtype=np.int32) - 1)[rows]
        return Ids(self.vocabulary.subset(np.flatnonzero(used)), renumbered, self.verbatim)


def read_ids(source: Source, column: str, *, anonymous: bool, verbatim: bool, later: bool) -> Ids:
    """`anonymous` says that NA means nobody even among text ids, as it does for users.

    `later` says that an earlier log has settled what 2.0 means, whatever else the column holds.
    """
    # Each distinct spelling is tidied once, not once a row.
    spellings, codes = spellings_of(as_text(source, column))
    ids = spellings.str.strip_chars().replace("", None)
    if (rounded := ids.filter(ids.str.contains(ROUNDED))).len():
        raise source.fault(
            column, rounded[0], "is an id that a spreadsheet has rounded. Export it as text."
        )
    if not verbatim:
        present = ids.replace(MISSING, None)
        whole = present.str.contains(WHOLE_NUMBER).all()
        ids = present if whole or anonymous else ids
        ids = ids.str.replace(ZERO_DECIMALS, "$1") if whole or later else ids
        verbatim = bool((ids.str.contains(ZERO_DECIMALS) | ids.is_in(MISSING)).any())
    vocabulary, rows = Vocabulary.number(ids.drop_nulls().to_list())
    row_of_code = np.full(len(ids), UNKNOWN, np.int32)
    row_of_code[ids.is_not_null().to_numpy()] = rows
    return Ids(vocabulary, row_of_code.take(codes), verbatim)


def as_text(source: Source, column: str) -> pl.Series:
    cells = source.table[column]
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise InputError(
            f"The column {column} of {source.name} holds {cells.dtype}, not ids. "
            "Give one row an event, with ids as text or numbers."
        )
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        exact = 2**53 if cells.dtype == pl.Float64 else 2**24
        if (cells.abs() >= exact).any():
            raise InputError(
                f"The column {column} of {source.name} holds ids as floats too large to be exact, "
                "so different ids may have merged. Load it as text or integers."
            )
    return cells.cast(pl.String)
