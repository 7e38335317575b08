"""Decides what each column of a catalogue holds, and parses it."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchstage.data.attributes import YES_NO, Column, Labels, Numbers
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.reading import list_cells
from matchstage.data.reading.cells import as_text
from matchstage.data.reading.columns import words_of
from matchstage.data.reading.factorize import factorize
from matchstage.data.reading.ids import MISSING, WHOLE_NUMBER
from matchstage.data.reading.numbers import by_point_and_comma
from matchstage.data.reading.sources import ROW, Source
from matchstage.data.reading.times import DATES, read_times
from matchstage.errors import InputError

NO_LABEL = [marker for marker in MISSING if marker not in ("NA", "None")]
"""A category may really be NA or None, as a region or a sleeve is."""
NO_VALUE = [*map(str.lower, MISSING), "-", "--", "?", "n.a.", "nat", "0000-00-00"]
CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|BRL|SEK|NOK|DKK|PLN|kr\.?|zł|%"
CODE = r"^(0\d+|\d{16,})$"
DATE = r"^(\d{1,4}[-/.]\d\d?[-/.]\d|.{0,10}[A-Za-z]{3,9}[-.\s]+(\d\d?,? )?\d{2,4}([\s,]|$))"
SURE_DATE = r"\d{4}|\d/\d|\d-[A-Za-z]{3}-\d"
"""Without one of these, it is as likely a version or a range of sizes, such as 10-12-14."""
STRAY_SHARE = 0.05
SAMPLE = 1_000
WORDS_OF_A_TEXT = 3

# These match the end of a column's name, whose words are joined by spaces.
CODE_NAMES = re.compile(
    r"\b(id|code|key|no|nr|sku|ean|upc|gtin|isbn|barcode|zip|(l|lvl|level) ?\d"
    r"|(sub)?(cat|category|class|group|commodity|segment|department|family|type)"
    r"|dept|division|aisle|shelf|section|store|brand|genre|colou?r|manufacturer|vendor|supplier"
    r"|seller)( ?(id|code|no|number|\d))?$"
)
NEVER_FLAGS = re.compile(r"\b(id|code|no|nr|(l|lvl|level) ?\d)$")
"""These hold codes even if only 0 and 1 occur. A column such as `own_brand` may be yes or no."""
AMOUNT_NAMES = re.compile(r"\b(price|cost|count|qty|quantity|discount|rating|weight|sales)$")
DATE_NAMES = re.compile(r"(date|timestamp|created|updated|released|published|added| at)$")
TEXT_NAMES = re.compile(r"\b(description|title|summary|overview|text|body|abstract|synopsis)$")


class Typed(NamedTuple):
    """Holds a parsed column, and what its owner should know about how it was parsed."""

    column: Column
    warning: str | None = None


class _Parsed(NamedTuple):
    values: pl.Series
    """Null where a cell does not fit the type."""
    warning: str | None = None


class Notation(NamedTuple):
    """Settles the cells that their own column leaves ambiguous."""

    time_format: str | None
    """The log's, for 03/01/2024."""
    decimal_comma: bool
    """Whether the table's other numbers have one, for 1.250."""


def has_decimal_commas(columns: Iterable[pl.Series]) -> bool:
    """Says whether a column has numbers such as 12,50, and none has numbers such as 12.50."""
    found = set()
    for cells in columns:
        if cells.dtype == pl.String:
            bare = cells.drop_nulls().head(SAMPLE).str.replace(CURRENCY, "").str.strip_chars()
            point, comma = (numbers.count() for numbers in by_point_and_comma(bare))
            if point != comma and 2 * max(point, comma) > len(bare):
                found.add("," if comma > point else ".")
    return found == {","}


def typed(
    name: str, cells: pl.Series, known: Column | None, is_name: bool, notation: Notation
) -> Typed:
    """Parses a column that has a cell for each item, with null for an empty one.

    It gets the type of `known`, which is the model's column, or else the type that its cells fit.
    Raises InputError if the cells cannot fit.
    """
    wanted = known.type if known else "text" if is_name else None
    words = " ".join(words_of(name))
    if cells.dtype in (pl.Date, pl.Datetime) and wanted in (None, "date"):
        return Typed(_numbers(name, "date", cells.dt.epoch("us")))
    decimal_comma = notation.decimal_comma and cells.dtype == pl.String
    if not cells.dtype.is_nested():
        cells = as_text(cells).replace(NO_LABEL, None)
    if cells.dtype.is_nested() or wanted in (None, "list", "embedding"):
        may_split = not TEXT_NAMES.search(words)
        if found := list_cells.as_list_or_embedding(name, cells, known, may_split):
            return Typed(found)
        if cells.dtype.is_nested():
            return typed(name, list_cells.only_entries(cells), known, is_name, notation)

    given = cells.set(cells.str.to_lowercase().is_in(NO_VALUE).fill_null(False), None)
    parsers: dict[Any, Callable[[pl.Series], _Parsed]] = {
        "yes/no": _parse_yes_no,
        "date": lambda text: _parse_dates(
            text, bool(known or DATE_NAMES.search(words)), notation.time_format
        ),
        "number": lambda text: _parse_numbers(text, decimal_comma),
    }
    warning = None
    for type_ in [wanted] if known or is_name else _possible_types(words, given.drop_nulls()):
        if type_ not in parsers:
            break
        # A column of another type shows in a sample, which saves parsing every title as a date.
        sample = given.drop_nulls().head(SAMPLE)
        if not known and 2 * (tried := parsers[type_](sample)).values.count() <= len(sample):
            warning = warning or tried.warning
            continue
        values, remark = parsers[type_](given)
        strays = given.filter(values.is_null()).drop_nulls()
        misfit = f"{len(strays):,} of its {given.count():,} values, such as {_first(strays)!r},"
        few = len(strays) <= max(1, STRAY_SHARE * given.count()) and len(strays) < values.count()
        # A third answer beside yes and no, or a 2 beside 0 and 1, is no typing mistake.
        if not len(strays) or (few and (known or type_ != "yes/no")):
            if len(strays):
                remark = f"{misfit} are not of the type {type_}, and count as no value."
            if type_ == "yes/no":
                return Typed(_labels(name, type_, values), remark)
            return Typed(_numbers(name, type_, values), remark)
        if known:
            raise InputError(
                f"it has the type {type_} in the model, and {misfit} do not fit that. "
                f"{remark or 'Correct them, or fit a new model to change the type.'}"
            )
        if type_ != "yes/no":
            warning = remark or f"{misfit} are not of the type {type_}."
    if warning:
        warning += " It is read as categories, so rules cannot use < or >."
    if wanted != "text" and given.str.contains(WHOLE_NUMBER).all():
        cells = given.str.replace(ZERO_DECIMALS, "$1") if given.count() else cells
    type_ = wanted or ("text" if _is_text(words, cells.drop_nulls()) else "category")
    return Typed(_labels(name, type_, cells), warning)


def _first(text: pl.Series) -> str:
    return "".join(text.head(1))[:60]


def _possible_types(words: str, text: pl.Series) -> list[str]:
    """Returns the types to try, given the words of the column's name."""
    if not len(text):
        return []
    are_codes = NEVER_FLAGS.search(words) and text.str.contains(r"^\d").all()
    yes_no = [] if are_codes or AMOUNT_NAMES.search(words) else ["yes/no"]
    is_code = CODE_NAMES.search(words) or text.str.contains(CODE).any()
    return [*yes_no, "date"] if is_code else [*yes_no, "date", "number"]


def _is_text(words: str, text: pl.Series) -> bool:
    """Says whether the values are sentences to read word by word, and not names of groups."""
    if TEXT_NAMES.search(words) or CODE_NAMES.search(words):
        return bool(TEXT_NAMES.search(words))
    long = text.head(SAMPLE).str.count_matches(r"\S+") >= WORDS_OF_A_TEXT
    return 2 * long.sum() > len(long) and 2 * text.n_unique() > len(text)


def _parse_yes_no(text: pl.Series) -> _Parsed:
    spelled = text.str.to_lowercase().str.replace(ZERO_DECIMALS, "$1")
    return _Parsed(spelled.replace_strict(YES_NO, default=None, return_dtype=pl.String))


def _parse_numbers(text: pl.Series, decimal_comma: bool) -> _Parsed:
    plain = text.cast(pl.Float64, strict=False)
    plain = plain.set(plain.is_infinite().fill_null(False), None).fill_nan(None)
    if plain.count() == text.count() and not decimal_comma:
        return _Parsed(plain)
    bare = text.str.replace(CURRENCY, "").str.strip_chars().str.replace(r"[.,]-$", "")
    by_point, by_comma = by_point_and_comma(bare.str.replace(r"^-\s+", "-"))
    by_point = by_point.fill_null(plain)
    readings = [by_comma, by_point] if decimal_comma else [by_point, by_comma]
    usual, other = sorted(readings, key=pl.Series.null_count)
    numbers = usual.fill_null(other)
    signs = text.filter(numbers.is_not_null()).str.extract(f"({CURRENCY})").drop_nulls()
    if len(signs := signs.unique().sort()) > 1:
        return _Parsed(numbers.clear(len(text)), f"it mixes {' and '.join(signs)}. Use one unit.")
    if usual.count() == other.count() and (differ := (usual != other).fill_null(False)).any():
        return _Parsed(
            numbers,
            f"{_first(text.filter(differ))!r} is read as {numbers.filter(differ)[0]:g}. "
            "If that is wrong, write it with a decimal point and no grouping.",
        )
    return _Parsed(numbers)


def _parse_dates(text: pl.Series, expected: bool, time_format: str | None) -> _Parsed:
    """`expected` says that the column's name or the model calls for dates, so numbers may be."""
    likely = text.str.contains(DATE) & (text.str.contains(SURE_DATE) | expected)
    if expected:
        likely |= text.str.contains(r"^(\d{5}|\d{8,19})(\.\d+)?$")
    dates = text.set(~likely.fill_null(False), None).alias("dates")
    source, nothing = Source("", dates.to_frame().with_row_index(ROW), []), text.clear(len(text))
    if not dates.count():
        return _Parsed(nothing)
    for form in [None, *{time_format} & DATES.keys()]:
        with suppress(InputError):
            return _Parsed(read_times(source, dates.name, form)[0])
    if 2 * dates.str.contains(r"^\d+[-/.]").sum() <= text.count():
        return _Parsed(nothing)
    return _Parsed(
        nothing,
        f"its dates, such as {_first(dates.drop_nulls())!r}, are ambiguous or not all valid. "
        "Write them as 2024-03-25.",
    )


def _numbers(name: str, type_: Any, values: pl.Series) -> Numbers:
    return Numbers(name, type_, values.cast(pl.Float64).to_numpy(writable=True))


def _labels(name: str, type_: Any, cells: pl.Series) -> Labels:
    distinct, codes = factorize(cells.drop_nulls())
    lengths = cells.is_not_null().to_numpy().astype(np.int64)
    return Labels.of(name, type_, lengths, distinct.to_list(), codes)
