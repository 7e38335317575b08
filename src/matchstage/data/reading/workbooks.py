"""Loads the sheets of an Excel or OpenDocument workbook as text."""

import io
import zipfile
import zlib
from functools import reduce
from typing import TYPE_CHECKING

import polars as pl

from matchstage.data.reading.cells import EXACT_BELOW, as_text
from matchstage.data.reading.limits import check_compression, check_shape
from matchstage.errors import InputError

if TYPE_CHECKING:
    from fastexcel import ExcelReader

FILLED_CELL = r"""<(?:\w+:)?c\s[^>]*?\br=["'][A-Z]{1,9}\d{1,9}["'][^>/]*>"""
CELL_PLACE = r"""\br=["'](?<column>[A-Z]+)(?<row>\d+)"""
ODS_TAG = r"<table:(table\s|table-row[\s/>]|(covered-)?table-cell[\s/>])[^<]*"
BYTES_PER_CELL = 4
"""A filled cell counts as this much of a text file, for the limit on empty cells."""


def visible_sheets(data: bytes, name: str) -> dict[str, pl.DataFrame]:
    """Returns the cells of each visible sheet, by the sheet's name."""
    import fastexcel

    try:
        if data.startswith(b"PK"):
            _check_size(data, name)
        book = fastexcel.read_excel(data)
        sheets = {sheet: _load_sheet(book, sheet) for sheet in book.sheet_names}
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{name} is a damaged or locked workbook, or another kind of zip. Save it as CSV."
        ) from error
    return {sheet: cells for sheet, cells in sheets.items() if cells is not None}


def _check_size(data: bytes, name: str) -> None:
    """fastexcel allocates every cell up to the last filled one, and aborts if it cannot."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        check_compression(name, len(data), sum(member.file_size for member in members))
        for member in members:
            if member.filename.endswith(".xml"):
                xml = pl.Series([archive.read(member).decode(errors="replace")])
                measure = _ods_extent if member.filename == "content.xml" else _xlsx_extent
                columns, rows, filled = measure(xml)
                check_shape(name, columns, rows, BYTES_PER_CELL * filled)


def _xlsx_extent(xml: pl.Series) -> tuple[int, int, int]:
    """Returns the last filled column and row of a sheet, and its count of filled cells."""
    tags = xml.str.extract_all(FILLED_CELL).explode().drop_nulls()
    places = tags.str.extract_groups(CELL_PLACE).struct.unnest()
    columns = max(map(_column_number, places["column"].unique()), default=0)
    return columns, max(places["row"].unique().cast(int), default=0), len(places)


def _ods_extent(xml: pl.Series) -> tuple[int, int, int]:
    """Works as `_xlsx_extent`, for all sheets at once. Here one tag stands for many empty cells."""
    tag = pl.col("tag").str
    is_sheet, is_row = tag.contains(r"^<table:table\s"), tag.starts_with("<table:table-row")
    repeats = tag.extract(r'-repeated="(\d{1,9})').cast(int).fill_null(1)
    filled = (
        xml.str.extract_all(ODS_TAG)
        .explode()
        .to_frame("tag")
        .select(
            column=(repeats * ~is_row).cum_sum().over(is_row.cum_sum()),
            row=(repeats * is_row).cum_sum().over(is_sheet.cum_sum()),
            filled=tag.contains("office:value-type"),
        )
        .filter("filled")
    )
    columns, rows = filled.select("column", "row").max().fill_null(0).row(0)
    return columns, rows, len(filled)


def _column_number(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters, 0)


def _load_sheet(book: ExcelReader, name: str) -> pl.DataFrame | None:
    """Returns None for a hidden sheet."""
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible":
        return None
    cells = sheet.to_polars()
    numbers = cells.cast(pl.Float64, strict=False)
    large = numbers.select(pl.all().abs() >= EXACT_BELOW)
    if not any(column.any() for column in large):
        return cells
    # A number cell is a float, and a text cell is exact. As booleans, text cells come out null.
    kinds = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    return cells.with_columns(
        as_text(number).zip_with((is_large & kind).fill_null(False), text)
        for text, number, is_large, kind in zip(cells, numbers, large, kinds, strict=True)
    )
