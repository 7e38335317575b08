"""Columns of numbers, with a decimal point or a decimal comma, and which values count as likes."""

import polars as pl

from matchstage.data.reading.columns import is_rating
from matchstage.data.reading.ids import MISSING
from matchstage.data.reading.sources import Source
from matchstage.errors import InputError

DIGIT = "[0-9]"
RATING_SCALES = (1, 5, 10, 100)
LIKED_TENTHS = 7
"""A rating is a like from seven tenths of its scale: 3.5 of 5, 7 of 10."""


def tidy(cells: pl.Series) -> pl.Series:
    """As text without surrounding spaces, null where there is no value."""
    return cells.cast(pl.String).str.strip_chars().replace(["", *MISSING], None)


def readings(text: pl.Series) -> list[pl.Series]:
    """Every way to read a whole column as numbers. With 1,234 in it there may be two."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return [numbers.fill_nan(None)]
    # Ledgers write a return as (1) or 1-, and word processors with a true minus sign.
    found, text = [], text.str.replace(r"^(?:\((.+)\)|(.+)-|\x{2212}(.+))$", "-$1$2$3")
    for group, point in ((",", "."), (".", ",")):
        groups = rf"[{group}\s']"
        if text.str.contains(
            rf"^[-+]?({DIGIT}+|{DIGIT}{{1,3}}({groups}{DIGIT}{{3}})+)([{point}]{DIGIT}+)?$"
        ).all():
            digits = text.str.replace_all(groups, "").str.replace(",", ".", literal=True)
            found.append(digits.cast(pl.Float64, strict=False))
    return found


def tidy_readings(cells: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """The tidy text and its readings. Most columns of numbers are tidy already."""
    if cells.dtype == pl.String:
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.null_count() == cells.null_count():
            return cells, [numbers]
    return (text := tidy(cells)), readings(text)


def read_numbers(source: Source, column: str, flag: str) -> list[pl.Series]:
    """The readings of a column, of which there is at least one."""
    cells = source.table[column]
    if cells.dtype.is_nested():
        raise InputError(f"The column {column} of {source.name} holds {cells.dtype}, not numbers.")
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        text, found = cells, [cells.cast(pl.Float64).fill_nan(None)]
    else:
        text, found = tidy_readings(cells)
    if found and not found[0].is_infinite().any():
        return found
    text = text.cast(pl.String)
    not_numbers = text.filter(~text.str.contains(r"^[-+]?[0-9][0-9.,\s']*$"))
    raise source.fault(
        column,
        pl.concat([not_numbers, text.filter(text.str.contains(r"\D"))])[0],
        f"is not a number like the others. Mend it, or leave the column out with {flag} none.",
    )


def liked(source: Source, column: str, least: float | None) -> tuple[pl.Series, float | None]:
    """Which rows count, null where there is no value, and the least value that does.

    With no `least`, a rating must be high on its scale and anything else must be above zero.
    """
    values, *rivals = read_numbers(source, column, "--value-col")
    if least is None and is_rating(column):
        # A stray 45 among marks out of 5 must not change the scale.
        highest = values.quantile(0.99, "higher") or 0
        scale = next((top for top in RATING_SCALES if highest <= top), None)
        least = scale and scale * LIKED_TENTHS / 10
    if least is None:
        return values > 0, None
    for rival in rivals:
        if (differ := (values >= least) != (rival >= least)).any():
            raise source.fault(
                column,
                source.table[column].filter(differ)[0].strip(),
                "could have a decimal comma or a thousands comma. Write it without grouping.",
            )
    return values >= least, least
