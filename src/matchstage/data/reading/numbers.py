"""Parses numbers with a decimal point or comma, and decides which values count as likes."""

import polars as pl

from matchstage.data.reading.cells import EXACT_BELOW
from matchstage.data.reading.columns import is_rating, normalised
from matchstage.data.reading.ids import MISSING
from matchstage.data.reading.sources import Source
from matchstage.errors import InputError

DIGIT = "[0-9]"
RATING_SCALES = (1, 5, 10, 100)
LIKED_TENTHS = 7
"""A rating is a like from seven tenths of its scale: 3.5 of 5, 7 of 10."""
MIN_RATING_LEVELS = 5
ROWS_THAT_SHOW_ALL_LEVELS = 100


def _clean(cells: pl.Series) -> pl.Series:
    """Returns text without surrounding spaces, null where there is no value."""
    return cells.cast(pl.String).str.strip_chars().replace(["", *MISSING], None)


def _interpretations(text: pl.Series) -> list[pl.Series]:
    """Returns every way to read a whole column as numbers. With 1,234 in it there may be two."""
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


def read_likes(
    source: Source, column: str, min_value: float | None
) -> tuple[pl.Series, float | None]:
    """Returns which rows count (null where there is no value), and the least value that does.

    With no `min_value`, a rating must be high on its scale and anything else must be above zero.
    """
    values, *alternatives = read_numbers(source, column, "--value-col")
    if min_value is None and is_rating(column):
        min_value = _guess_min_rating(values, column, source.name)
    if min_value is None:
        return values > 0, None
    for other in alternatives:
        if (differ := (values >= min_value) != (other >= min_value)).any():
            raise source.error_at(
                column,
                source.table[column].filter(differ)[0].strip(),
                "could have a decimal comma or a thousands comma. Write it without grouping.",
            )
    return values >= min_value, min_value


def _guess_min_rating(values: pl.Series, column: str, source: str) -> float | None:
    """Returns the lowest rating that is a like, or None if the values fit no rating scale."""
    # A stray 45 among marks out of 5 must not change the scale.
    highest = values.quantile(0.99, "higher") or 0
    if (scale := next((top for top in RATING_SCALES if highest <= top), None)) is None:
        return None
    min_rating = scale * LIKED_TENTHS / 10
    # A `score` with few levels, such as 1, 3 and 5, is as likely to be a weight for each kind of
    # event. Where it would drop most rows, the check in dropped.py stops the log instead.
    if normalised(column) == "score" and values.count() >= ROWS_THAT_SHOW_ALL_LEVELS:
        levels, low = values.drop_nulls().unique().sort(), (values > 0) & (values < min_rating)
        most_are_kept = 2 * (values >= min_rating).sum() >= values.count()
        if len(levels) < MIN_RATING_LEVELS and low.any() and most_are_kept:
            shown = ", ".join(f"{level:g}" for level in levels)
            raise InputError(
                f"The column {column} of {source} holds only {shown}. "
                f"If these are weights, pass --min-value {levels.filter(levels > 0)[0]:g} to keep "
                f"them all. If they are ratings, pass --min-value {min_rating:g}."
            )
    return min_rating
