"""Parses a column of times to microseconds since 1970, UTC. Times with no zone count as UTC."""

import re
from contextlib import suppress

import numpy as np
import polars as pl

from matchstage.data.reading.numbers import try_numbers
from matchstage.data.reading.sources import ROW, Source
from matchstage.errors import InputError

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "spreadsheet": 86_400e6}
LOWEST = {"ns": 1e17, "us": 1e14, "ms": 1e11}
"""The least number that is taken to be in each unit: early 1973."""
SPREADSHEET_EPOCH = 25_569
RECENT = 788_918_400e6, 4_102_444_800e6
"""From 1995 to 2100, in microseconds. No number falls in this range in more than one unit."""
YEAR_10000 = 253_402_300_800e6
SMALLEST_EPOCH = 1e8
"""Smaller numbers are counters, or placeholders such as 0, and show no unit."""
UNAMBIGUOUS_DATES = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d",
    "%d %B %Y", "%d. %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d %B %y", "%B %d %Y", "%d%B%Y",
]  # fmt: skip
DATES = {
    "iso": UNAMBIGUOUS_DATES,
    "day-first": [*(f"%d{s}%m{s}%{y}" for s in "/-." for y in "Yy"), *UNAMBIGUOUS_DATES],
    "month-first": [*(f"%m{s}%d{s}%{y}" for s in "/-" for y in "Yy"), *UNAMBIGUOUS_DATES],
    "year-first": [*(f"%y{s}%m{s}%d" for s in "/-."), *UNAMBIGUOUS_DATES],
}
CLOCKS = [
    " %H:%M:%S", "T%H:%M:%S", "T%H:%M:%SZ",
    # Polars parses a fraction of a fixed length four times as fast as one of any length.
    " %H:%M:%S.%6f", "T%H:%M:%S.%6f", " %H:%M:%S.%3f", "T%H:%M:%S.%3fZ",
    " %H:%M:%S%.f", "T%H:%M:%S%.f", "", " %H:%M", "T%H:%M",
    " %I:%M:%S%.f %p", " %I:%M %p",
    " %H:%M:%S%.f%#z", "T%H:%M:%S%.f%#z", " %H:%M%#z", "T%H:%M%#z", "%H%M%S", "%H%M",
    "T%H%M%S%#z",
]  # fmt: skip
YEAR_LAST = "%a %b %d %H:%M:%S %z %Y"
"""As Goodreads and Twitter write a time."""
DECADE = 3_653 * 86_400e6
YEAR_1000 = -30_610_224_000_000_000
"""Anything earlier is a two-digit year that %Y took for a whole one."""


def read_times(source: Source, column: str, form: str | None) -> tuple[pl.Series, str | None]:
    """Returns the times (null where a cell is empty), and the format that they were written in.

    `form` is a --time-format, or None to detect it. Raises InputError for a bad or ambiguous time.
    """
    cells = source.table[column]
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us"), form
    if cells.dtype.is_nested() or cells.dtype.is_temporal():
        raise InputError(
            f"The column {column} of {source.name} holds {cells.dtype}, not times. "
            "Choose another with --time-col, or none."
        )
    if form and "%" not in form and form not in (*DATES, *MICROSECONDS):
        raise InputError(
            f"{form!r} is not a time format. Use one of {', '.join([*DATES, *MICROSECONDS])}, "
            "or a pattern such as '%d/%m/%Y %H:%M'."
        )
    if form in (None, "iso") and cells.dtype == pl.String and _starts_as_iso(cells):
        # Nothing else reads as ISO does, and nearly every value may be distinct.
        times = _parse_mixed(cells, UNAMBIGUOUS_DATES[:1])
        if times.null_count() == cells.null_count():
            return times, "iso"
    text, found = try_numbers(cells)
    if found and (form in MICROSECONDS or not (form or _are_compact_dates(text))):
        return _read_numeric_times(source, text, found[0], form)
    distinct = text.drop_nulls().unique(maintain_order=True)
    times, form = _read_dates(source, column, distinct, form)
    return text.replace_strict(distinct, times, default=None, return_dtype=pl.Int64), form


def read_moment(text: str, form: str | None, flag: str) -> int:
    """Returns the time that `flag` gives, in a usual form or in `form`, which is the log's."""
    source = Source(flag, pl.DataFrame({ROW: 0, flag: [text.strip()]}), [])
    is_number = re.fullmatch(r"[-+\d.e]+", text.strip()) and not re.search(r"\d-|\..*\.", text)
    forms: list[str | None] = [None, form]
    if is_number and not _are_compact_dates(source.table[flag]):
        # A year or a mistyped date must not pass for seconds since 1970.
        forms = [form] if form in MICROSECONDS else [None] * (len(text) >= len("1000000000"))
    for one in forms:
        with suppress(InputError):
            if (moment := read_times(source, flag, one)[0].item()) is not None:
                return int(moment)
    raise InputError(
        f"{flag} takes a time such as 2027-01-05 or 2027-01-05T10:00:00Z, not {text[:60]!r}."
    )


def _starts_as_iso(text: pl.Series) -> bool:
    return text.head(1).str.contains(r"^\d{4}-\d\d-\d\d").any()


def _are_compact_dates(text: pl.Series) -> bool:
    compact = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$"
    return all(part.str.contains(compact).all() for part in (text.head(100), text))


def _read_numeric_times(
    source: Source, text: pl.Series, numbers: pl.Series, given: str | None
) -> tuple[pl.Series, str]:
    """Reads numbers in the column's unit, except those that are clearly dates in another unit."""
    unit = given or _commonest_unit(numbers)
    if unit == "spreadsheet":
        # Days as decimals are too coarse for more than whole seconds.
        times = ((numbers - SPREADSHEET_EPOCH) * 86_400).round() * 1e6
    else:
        times = numbers * MICROSECONDS[unit]
    if not (is_recent := times.is_between(*RECENT)).all():
        in_each_unit = (numbers * MICROSECONDS[name] for name in ("s", *LOWEST))
        dates = pl.select(
            pl.coalesce(pl.when(t.is_between(*RECENT)).then(t) for t in in_each_unit)
        ).to_series()
        large = numbers.abs() >= SMALLEST_EPOCH
        # A log may count from its own start. Then its numbers only pass through the range of dates.
        if 2 * is_recent.sum() > numbers.count() or 100 * dates.count() >= 99 * large.sum():
            times = dates.fill_null(times)
        elif not given and (coarser := large & (numbers.abs() < LOWEST.get(unit, 0))).any():
            problem = (
                f"is in another unit than the others. If it is not, pass --time-format {unit}."
            )
            raise source.error_at(text.name, text.filter(coarser)[0], problem)
        if (too_far := times.abs() >= YEAR_10000).any():
            problem = f"is not a time in {unit}. Fix it, or give the right --time-format."
            raise source.error_at(text.name, text.filter(too_far)[0], problem)
    return times.round().cast(pl.Int64), unit


def _commonest_unit(numbers: pl.Series) -> str:
    """Returns the unit that puts most of these numbers near our century."""
    count, sizes = numbers.count(), numbers.abs()
    if 100 * numbers.is_between(25_000, 75_000).sum() >= 99 * count:
        return "spreadsheet"
    return next((unit for unit, least in LOWEST.items() if 2 * (sizes >= least).sum() > count), "s")


def _read_dates(
    source: Source, column: str, distinct: pl.Series, form: str | None
) -> tuple[pl.Series, str]:
    if form and "%" in form:
        tried = {form: _parse(distinct, form)}
    else:
        plain = distinct.str.replace_all(r"[,\s]+", " ").str.replace(r" ?(UTC|GMT)$", "")
        tried = {}
        for order in [form] if form in DATES and form != "iso" else DATES:
            tried[order] = _parse_mixed(plain, DATES[order])
            if order == "iso" and not tried[order].has_nulls():
                break
    complete = {order: times for order, times in tried.items() if not times.has_nulls()}
    if not complete:
        closest = min(tried.values(), key=pl.Series.null_count)
        raise source.error_at(
            column,
            distinct.filter(closest.is_null())[0],
            "is not a time like the others. Fix it, give --time-format, "
            "or leave the column out with --time-col none.",
        )
    # Taking days for two-digit years scatters a log over decades.
    spans = {
        order: float(np.ptp(times.to_numpy())) if len(times) else 0
        for order, times in complete.items()
    }
    longest = max(DECADE, 3 * min(spans.values()))
    (form, times), *others = (entry for entry in complete.items() if spans[entry[0]] <= longest)
    for other, other_times in others:
        if (differ := times != other_times).any():
            raise source.error_at(
                column,
                distinct.filter(differ)[0],
                f"could be {form} or {other}, and no other row settles it. "
                f"Say which with --time-format {form} or --time-format {other}.",
            )
    return times, form


def _parse_mixed(text: pl.Series, dates: list[str]) -> pl.Series:
    """Parses each value by the first pattern that fits, up to the first value that none fits."""
    patterns = [date + clock for date in dates for clock in CLOCKS] + [YEAR_LAST]
    times = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(text))
    while (unread := (times.is_null() & text.is_not_null()).arg_true()).len():
        example = text.gather(unread[:1])
        pattern = next((p for p in patterns if not _parse(example, p).has_nulls()), None)
        if pattern is None:
            break
        patterns.remove(pattern)
        if len(unread) == len(text):
            times = _parse(text, pattern)
        else:
            times.scatter(unread, _parse(text.gather(unread), pattern))
    return times


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    try:
        parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{pattern!r} is not a usable --time-format: {error}") from error
    times = parsed.dt.epoch("us")
    early = (times < YEAR_1000).fill_null(False)
    return times.set(early, None) if early.any() else times
