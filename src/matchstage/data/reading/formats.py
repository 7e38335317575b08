"""Reads one file as tables. Its format is known by its content, not by its name."""

import io
import logging
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from matchstage.data.reading import delimited, json_records
from matchstage.data.reading.headers import NoHeaderError
from matchstage.data.reading.layout import Layout
from matchstage.data.reading.text import (
    ARROW,
    ARROW_STREAM,
    PARQUET,
    WORKBOOKS,
    as_utf8,
    read_bytes,
)
from matchstage.data.reading.workbooks import visible_sheets
from matchstage.errors import InputError
from matchstage.storage.archive import MANIFEST

JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
EMPTY = re.compile(rb"\s*+(\[\s*+\]\s*+)?")
POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError
COLUMNAR = {
    PARQUET: ("Parquet", pl.read_parquet),
    ARROW: ("Arrow", pl.read_ipc),
    ARROW_STREAM: ("Arrow", pl.read_ipc_stream),
}

# Without this, Polars panics on a column whose time zone is a fixed offset such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
notes = logging.getLogger(__name__)


class Part(NamedTuple):
    """Holds the table of one file or sheet, and what is needed to point at one of its rows."""

    name: str
    table: pl.DataFrame
    unit: str = "row"
    """What a row is called in messages: line, row or record."""
    first: int = 1
    """The number of the first row."""


def read_parts(path: Path, layout: Layout) -> list[Part]:
    """Returns a file's tables: one, or several for a workbook, or none for an empty file."""
    _refuse_model(path)
    data, name = read_bytes(path), str(path)
    for start, (kind, reader) in COLUMNAR.items():
        if data.startswith(start):
            try:
                return [Part(name, reader(data))]
            except POLARS_ERRORS as error:
                raise InputError(
                    f"{name} is a damaged {kind} file ({error}). Copy it again."
                ) from error
    if data.startswith(WORKBOOKS):
        return _read_sheets(data, name, layout)
    data = as_utf8(data, name, layout.encoding)
    if EMPTY.fullmatch(data):
        return []
    if match := JSON.match(data):
        return [Part(name, json_records.parse(data, name, is_list=bool(match[1])), "record")]
    table, first = delimited.parse(data, name, layout)
    return [Part(name, table, "line", first)]


@contextmanager
def scan_delta(folder: Path) -> Iterator[pl.LazyFrame]:
    """Gives a Delta table's current rows, and turns errors in reading them into InputError."""
    try:
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise InputError(
            f"{folder} is a Delta table. To read it: pip install 'matchstage[delta]'."
        ) from error
    try:
        yield pl.scan_delta(folder.resolve())
    except (DeltaError, *POLARS_ERRORS) as error:
        raise InputError(f"Cannot read the Delta table {folder}: {error}") from error


def _refuse_model(path: Path) -> None:
    """A model is a zip, as a workbook is. Only its list of members is read, as it may be large."""
    # Opening a pipe twice would lose its content.
    with suppress(zipfile.BadZipFile, OSError):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                if MANIFEST in archive.namelist():
                    raise InputError(f"{path} is a model, not a log. Give a file of rows here.")


def _read_sheets(data: bytes, name: str, layout: Layout) -> list[Part]:
    """Returns every sheet that has our columns, since a long log is saved over several."""
    sheets, parts, errors = visible_sheets(data, name), [], []
    for sheet, cells in sheets.items():
        if cells.is_empty():
            continue
        # As text, so that titles and empty rows are skipped as they are in CSV.
        cells.write_csv(text := io.BytesIO(), include_header=False)
        place = f"{name}, sheet {sheet}"
        try:
            table, first = delimited.parse(text.getvalue(), place, layout)
            parts.append(Part(place, table, "row", first))
        except NoHeaderError as error:
            errors.append(error)
    if errors and not parts:
        raise errors[0]
    most = max((layout.recognise(part.table.columns) for part in parts), default=0)
    parts = [part for part in parts if layout.recognise(part.table.columns) == most]
    if parts and len(sheets) > 1:
        notes.info(f"Reading {'; '.join(part.name for part in parts)}.")
    return parts
