"""One file's bytes as tables, by what they hold: Parquet, a workbook, JSON or delimited text."""

import io
import json
import logging
import re
from typing import NamedTuple

import polars as pl

from matchstage.data.reading import delimited
from matchstage.data.reading.text import as_utf8
from matchstage.errors import InputError

WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
FAULTS = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError

notes = logging.getLogger(__name__)


class Part(NamedTuple):
    name: str
    table: pl.DataFrame
    unit: str
    first: int
    """The number of the first row, in that unit."""


def parts_of(
    data: bytes, name: str, recognise: delimited.Recognise, encoding: str | None
) -> list[Part]:
    if data.startswith(b"PAR1"):
        try:
            return [Part(name, pl.read_parquet(data), "row", 1)]
        except FAULTS as error:
            raise InputError(
                f"{name} is a damaged Parquet file ({error}). Copy it again."
            ) from error
    if data.startswith(WORKBOOKS):
        return _sheets(data, name, recognise)
    data = as_utf8(data, name, encoding)
    if start := JSON.match(data):
        return [Part(name, _records(data, name, in_one_list=bool(start[1])), "record", 1)]
    table, first = delimited.parse(data, name, recognise)
    return [Part(name, table, "line", first)]


def _sheets(data: bytes, name: str, recognise: delimited.Recognise) -> list[Part]:
    """Every sheet that has our columns, since a long log is saved over several."""
    import fastexcel

    parts, faults = [], []
    try:
        book = fastexcel.read_excel(data)
        sheets = [
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
            for sheet in book.sheet_names
        ]
        shown = {sheet.name: sheet.to_polars() for sheet in sheets if sheet.visible == "visible"}
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"{name} is a damaged or locked workbook, or another kind of zip. Save it as CSV."
        ) from error
    for sheet, cells in shown.items():
        if cells.is_empty():
            continue
        # As text, so that titles and empty rows are passed over as they are in CSV.
        cells.write_csv(text := io.BytesIO(), include_header=False)
        place = f"{name}, sheet {sheet}"
        try:
            table, first = delimited.parse(text.getvalue(), place, recognise)
            parts.append(Part(place, table, "row", first))
        except delimited.NoHeaderError as error:
            faults.append(error)
    if not parts:
        raise faults[0] if faults else InputError(f"{name} has no sheet with anything in it.")
    most = max(recognise(part.table.columns) for part in parts)
    parts = [part for part in parts if recognise(part.table.columns) == most]
    if len(shown) > 1:
        notes.info(f"Reading {'; '.join(part.name for part in parts)}.")
    return parts


def _records(data: bytes, name: str, in_one_list: bool) -> pl.DataFrame:
    try:
        return (pl.read_json if in_one_list else pl.read_ndjson)(data, infer_schema_length=None)
    except FAULTS as error:
        for number, line in enumerate([] if in_one_list else io.BytesIO(data), 1):
            if line.strip() and not _is_object(line):
                text = line[:80].decode(errors="replace")
                raise InputError(
                    f"Line {number} of {name} is not one JSON object: {text!r}. Mend or remove it."
                ) from error
        raise InputError(f"Cannot read {name} as JSON records: {str(error)[:200]}") from error


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False
