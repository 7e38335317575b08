"""Loads files, a query, a data frame or a sparse matrix as one Polars table."""

import logging
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchstage.data.databases.address import Database, is_url
from matchstage.data.databases.queries import query_rows
from matchstage.data.reading import columns
from matchstage.data.reading.cells import as_text
from matchstage.data.reading.files import files_of, is_delta_table, partition_values
from matchstage.data.reading.formats import Part, read_parts, scan_delta
from matchstage.data.reading.layout import Layout
from matchstage.data.reading.nested import flattened
from matchstage.errors import InputError

ROW = "\0row"
notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Holds a loaded table, and where each row came from."""

    name: str
    table: pl.DataFrame
    """The source's columns, and ROW: each row's number, which survives filtering."""
    parts: list[tuple[str, int, int]]
    """For each file or sheet: what its rows are called, how many it has, and the first's number."""

    @property
    def columns(self) -> list[str]:
        return [column for column in self.table.columns if column != ROW]

    def error_at(self, column: str, value: object, problem: str) -> InputError:
        """Returns an error that points at the first row with this value."""
        same = as_text(self.table[column]).str.strip_chars() == str(value)
        row = int(next(iter(self.table.filter(same)[ROW]), -1))
        place = self.name
        for rows, count, first in self.parts:
            if 0 <= row < count:
                place = f"{rows} {first + row}"
            row -= count
        return InputError(f"{place}: {str(value)[:60]!r} in the column {column} {problem}")


def open_source(source: Any, layout: Layout) -> Source:
    """Loads a path, a query or a table in memory. If every file is empty, it has no columns."""
    if _first_reader_pid() != os.getpid():
        raise InputError(
            "This process was forked from one that had read a table, so Polars would hang in it. "
            "Read before forking, or start processes with the 'spawn' or 'forkserver' method."
        )
    if isinstance(source := Database(source) if is_url(source) else source, Database):
        parts = [Part(name := str(source), query_rows(source))]
    elif isinstance(source, str | os.PathLike):
        name, parts = str(source), _from_path(Path(source), layout)
    else:
        parts = [Part(name := "the table", _from_memory(source))]
    parts = [_flat(part, layout) for part in parts]
    table = join_parts(parts) if parts else pl.DataFrame()
    places = [(f"{part.name}, {part.unit}", part.table.height, part.first) for part in parts]
    return Source(name, table.with_row_index(ROW), places)


@cache
def _first_reader_pid() -> int:
    """A forked child inherits this cached value, but not Polars' threads."""
    return os.getpid()


def _from_path(path: Path, layout: Layout) -> list[Part]:
    if is_delta_table(path):
        with scan_delta(path) as rows:
            return [Part(str(path), rows.collect())]
    files, others = files_of(path)
    if others:
        notes.warning(f"Skipped {len(others):,} files that are not tables, such as {others[0]}.")
    return [
        part._replace(
            table=part.table.with_columns(partition_columns(path, file, part.table.columns))
        )
        for file in files
        for part in read_parts(file, layout)
    ]


def _flat(part: Part, layout: Layout) -> Part:
    table = flattened(part.table, part.name, layout)
    return part._replace(table=table, unit=part.unit if len(table) == len(part.table) else "event")


def partition_columns(path: Path, file: Path, own: list[str]) -> list[pl.Expr]:
    """Returns the columns that folder names add to a `file` that was found through `path`.

    The file's `own` columns win: beside `time`, a `date=` folder adds nothing.
    """

    def competes(key: str) -> bool:
        rivals = (columns.candidates(role, [*own, key]) for role in columns.USUAL_NAMES)
        same_name = columns.normalised(key) in map(columns.normalised, own)
        return same_name or any(key in found and len(found) > 1 for found in rivals)

    values = {} if file == path else partition_values(file)
    return [pl.lit(text, pl.String).alias(key) for key, text in values.items() if not competes(key)]


def join_parts(parts: list[Part]) -> pl.DataFrame:
    """Stacks tables by their columns' names, in any order and case. Mixed types become text."""

    def named(part: Part) -> list[str]:
        return [name for name in part.table.columns if columns.normalised(name)]

    if all(part.table.schema == parts[0].table.schema for part in parts):
        return pl.concat([part.table for part in parts])
    names, tables = {columns.normalised(name): name for name in named(parts[0])}, []
    for part in parts:
        own = {columns.normalised(name): name for name in named(part)}
        if own.keys() != names.keys() or len(own) < len(named(part)):
            raise InputError(
                f"{part.name} has the columns {', '.join(named(part)[:30])}, and {parts[0].name} "
                f"has {', '.join(named(parts[0])[:30])}. They need the same distinct columns."
            )
        tables.append(pl.DataFrame({names[key]: part.table[own[key]] for key in names}))
    mixed = [name for name in names.values() if len({table[name].dtype for table in tables}) > 1]
    try:
        return pl.concat([t.with_columns(as_text(t[name]) for name in mixed) for t in tables])
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot join {parts[0].name} and the rest: {error}") from error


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
        return pl.DataFrame([_from_pandas(column, pandas) for _, column in source.items()])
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


def _from_lists(name: str, column: Any) -> pl.Series:
    """Returns a column of lists. A cell that is no collection, such as NaN, has no value."""
    cells = [
        cell.tolist() if isinstance(cell, np.ndarray)
        else sorted(cell, key=str) if isinstance(cell, set)
        else list(cell) if isinstance(cell, list | tuple)
        else None
        for cell in column
    ]  # fmt: skip
    types = {type(entry) for cell in cells for entry in cell or ()}
    # Polars goes by the first list, and would cut 0.5 to 0 after a list of whole numbers.
    dtype = pl.List(pl.Float64) if float in types and str not in types else None
    return pl.Series(name, cells, dtype, strict=False)


def _from_pandas(column: Any, pandas: Any) -> pl.Series:
    """Goes through NumPy, since Polars' own conversion needs PyArrow and refuses mixed columns."""
    name = str(column.name)
    if column.dtype.kind == "M":
        naive = pandas.to_datetime(column, utc=True).dt.tz_convert(None)
        return pl.Series(name, naive.to_numpy("datetime64[us]"))
    if column.dtype == "category":
        # Straight to text, integers with a gap among them would pass through floats.
        values = _from_pandas(column.cat.categories.to_series(name=name), pandas)
        return values.gather(pl.Series(column.cat.codes.to_numpy()).replace(-1, None))
    first = next(iter(column.dropna().head(1).astype(object)), None)
    if isinstance(first, list | tuple | set | np.ndarray):
        return _from_lists(name, column)
    if isinstance(first, bytes) and (column.dropna().astype(object).str.len() == 16).all():
        return pl.Series(name, column.to_numpy(object, na_value=None).tolist(), pl.Binary)
    if column.dtype.kind in "biuf" and not column.hasnans:
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(name, column.to_numpy(na_value=float("nan")))
    return pl.Series(
        name, column.astype("string").to_numpy(object, na_value=None).tolist(), pl.String
    )
