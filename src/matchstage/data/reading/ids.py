"""A column of ids as text, numbered."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.data.reading.sources import Source
from matchstage.data.vocabulary import UNKNOWN, Vocabulary
from matchstage.errors import InputError

MISSING = [
    "NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "None", r"\N",
    "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?",
]  # fmt: skip
WHOLE_NUMBER = r"^-?\d+([.,]0+)?$"
ZERO_DECIMALS = r"^(-?\d+)[.,]0+$"
ROUNDED = r"^\d[.,]\d+[eE]\+\d\d$"


@dataclass(frozen=True)
class Ids:
    vocabulary: Vocabulary
    rows: Ints
    """For each row of the source. UNKNOWN where it has no id."""
    verbatim: bool


def read_ids(source: Source, column: str, *, anonymous: bool, verbatim: bool) -> Ids:
    """`anonymous` says that NA means nobody even among text ids, as it does for users."""
    cells = _as_text(source, column)
    # Each distinct spelling is tidied once, not once a row.
    spellings = cells.drop_nulls().unique()
    codes = cells.cast(pl.Enum(spellings)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    ids = spellings.str.strip_chars().replace("", None)
    if (rounded := ids.filter(ids.str.contains(ROUNDED))).len():
        raise source.fault(
            column, rounded[0], "is an id that a spreadsheet has rounded. Export it as text."
        )
    if not verbatim:
        present = ids.replace(MISSING, None)
        if present.str.contains(WHOLE_NUMBER).all():
            ids = present.str.replace(ZERO_DECIMALS, "$1")
        elif anonymous:
            ids = present
        verbatim = bool((ids.str.contains(ZERO_DECIMALS) | ids.is_in(MISSING)).any())
    vocabulary, rows = Vocabulary.number(ids.drop_nulls().to_list())
    row_of_code = np.full(len(ids) + 1, UNKNOWN, np.int32)
    row_of_code[np.flatnonzero(ids.is_not_null())] = rows
    return Ids(vocabulary, row_of_code[codes], verbatim)


def _as_text(source: Source, column: str) -> pl.Series:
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
