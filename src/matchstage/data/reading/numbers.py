"""Parses numbers with a decimal point or comma."""

import polars as pl

from matchstage.data.reading.cells import EXACT_BELOW
from matchstage.data.reading.ids import MISSING
from matchstage.data.reading.sources import Source
from matchstage.errors import InputError

DIGIT = "[0-9]"


def _clean(cells: pl.Series) -> pl.Series:
    """Returns text without surrounding spaces, null where there is no value."""
    return cells.cast(pl.String).str.strip_chars().replace(["", *MISSING], None)


def _interpretations(text: pl.Series) -> list[pl.Series]:
    """Returns every way to read a whole column as numbers. With 1,234 in it there may be two."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return [numbers.fill_nan(None)]
    return [found for found in by_point_and_comma(text) if found.count() == text.count()]


def by_point_and_comma(text: pl.Series) -> list[pl.Series]:
    """Reads text with a decimal point, and with a decimal comma. What does not fit is null."""
    # Ledgers write a return as (1) or 1-, and word processors with a true minus sign.
    found, text = [], text.str.replace(r"^(?:\((.+)\)|(.+)-|\x{2212}(.+))$", "-$1$2$3")
    for group, point in ((",", "."), (".", ",")):
        groups = rf"[{group}\s'\x{{2019}}]"
        fits = text.str.contains(
            rf"^[-+]?({DIGIT}+|[1-9]{DIGIT}{{0,2}}({groups}{DIGIT}{{3}})+)([{point}]{DIGIT}+)?$"
        )
        digits = text.set(~fits.fill_null(False), None).str.replace_all(groups, "")
        found.append(digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    return found


def try_numbers(cells: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """Returns the cleaned text, and each way to read it as numbers, of which there may be none."""
    if cells.dtype == pl.String:
        # Most columns of numbers are clean already.
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.null_count() == cells.null_count():
            return cells, [numbers]
    return (text := _clean(cells)), _interpretations(text)


def read_numbers(source: Source, column: str, flag: str) -> list[pl.Series]:
    """Returns each way to read a column as numbers. Raises InputError if there is none."""
    cells = source.table[column]
    if cells.dtype.is_nested():
        raise InputError(f"The column {column} of {source.name} holds {cells.dtype}, not numbers.")
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        text, found = cells, [cells.cast(pl.Float64).fill_nan(None)]
    else:
        text, found = try_numbers(cells)
    if found and not found[0].is_infinite().any():
        return found
    text = text.cast(pl.String)
    not_numbers = text.filter(~text.str.contains(r"^[-+]?[0-9][0-9.,\s']*$"))
    raise source.error_at(
        column,
        pl.concat([not_numbers, text.filter(text.str.contains(r"\D"))])[0],
        f"is not a number like the others. Fix it, or leave the column out with {flag} none.",
    )


def read_positions(source: Source, column: str) -> pl.Series:
    """Returns floats in the order of a column's positions, null where a cell is empty."""
    cells, positions = source.table[column], read_numbers(source, column, "--position-col")[0]
    if cells.dtype.is_float() or not (positions.abs() >= EXACT_BELOW).any():
        return positions
    # Floats would merge neighbouring positions, and only their order matters.
    exact = (
        cells if cells.dtype.is_numeric() else _clean(cells).cast(pl.Decimal(38, 6), strict=False)
    )
    if (unread := exact.is_null() & positions.is_not_null()).any():
        problem = "cannot be ordered exactly. Write positions as at most 32 plain digits."
        raise source.error_at(column, _clean(cells).filter(unread)[0], problem)
    return exact.rank("dense").cast(pl.Float64)
