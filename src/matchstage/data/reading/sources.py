"""Anything that holds a table (a file, a data frame, a sparse matrix) as one Polars table."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchstage.data.reading import delimited
from matchstage.data.reading.text import as_utf8, read_bytes
from matchstage.errors import InputError

ROW = "\0row"


@dataclass(frozen=True)
class Source:
    name: str
    table: pl.DataFrame
    """The source's columns, and ROW: each row's line or number, which survives filtering."""
    unit: str

    @property
    def columns(self) -> list[str]:
        return [column for column in self.table.columns if column != ROW]

    def fault(self, column: str, value: object, problem: str) -> InputError:
        """An error that points at the first row with this value."""
        same = self.table[column].cast(pl.String).str.strip_chars() == str(value)
        row = self.table.filter(same)[ROW].first()
        place = f"{self.name}, {self.unit} {row!s}" if row else self.name
        return InputError(f"{place}: {str(value)[:60]!r} in the column {column} {problem}")


def open_source(source: Any, recognise: delimited.Recognise, encoding: str | None) -> Source:
    if not isinstance(source, str | os.PathLike):
        return Source("the table", _from_memory(source).with_row_index(ROW, 1), "row")
    name, data = str(source), read_bytes(Path(source))
    if not data.startswith(b"PAR1"):
        data = as_utf8(data, name, encoding)
        table, first_line = delimited.parse(data, name, recognise)
        return Source(name, table.with_row_index(ROW, first_line), "line")
    try:
        return Source(name, pl.read_parquet(data).with_row_index(ROW, 1), "row")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}). Copy it again.") from error


def _from_memory(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if hasattr(source, "tocoo"):
        matrix = source.tocoo()
        return pl.DataFrame({"user": matrix.row, "item": matrix.col, "value": matrix.data})
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        if any(source.index.names):
            source = source.reset_index(allow_duplicates=True)
        if source.columns.has_duplicates:
            raise InputError("The table has two columns of one name. Rename or drop one.")
        return pl.DataFrame([_from_pandas(column) for _, column in source.items()])
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, dict):
        try:
            return pl.DataFrame(source, strict=False)
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read this {type(source).__name__} as a table: {error}"
            ) from error
    raise InputError(
        f"Cannot read a {type(source).__name__} as a table. Give a file's path, "
        "a pandas, Polars or Arrow table, or a SciPy sparse matrix of users by items."
    )


def _from_pandas(column: Any) -> pl.Series:
    """Through NumPy, since Polars' own conversion needs PyArrow and refuses mixed columns."""
    name = str(column.name)
    if column.dtype.kind == "M" and not str(column.dtype).startswith("date32"):
        naive = column.dt.tz_convert(None) if column.dt.tz else column
        return pl.Series(name, naive.to_numpy("datetime64[us]"))
    if len(column) and isinstance(column.iloc[0], list | tuple | set | np.ndarray):
        # Refused if it is used, as a nested column of any other table is.
        return pl.Series(name, [None] * len(column), pl.List(pl.String))
    if column.dtype.kind in "biuf" and not column.hasnans:
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(name, column.to_numpy(na_value=float("nan")))
    return pl.Series(
        name, column.astype("string").to_numpy(object, na_value=None).tolist(), pl.String
    )
