"""Parses CSV and other delimited text as strings: finds the header, then parses strictly."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import polars as pl

from matchstage.data.reading.headers import Header, find_header
from matchstage.data.reading.layout import BASKET, LINE, Layout
from matchstage.data.reading.limits import check_shape
from matchstage.errors import InputError

WIDE_COLUMNS = 20
DOUBLE_COLONS = re.compile(rb"[\w-]+::")


def parse(data: bytes, source: str, layout: Layout) -> tuple[pl.DataFrame, int]:
    """Returns the table, and the line number of its first row."""
    if movielens := bool(DOUBLE_COLONS.match(data)) and b"\t" not in io.BytesIO(data).readline():
        data = data.replace(b"::", b"\t")
    header = find_header(data, source, layout, movielens)
    if not header.line and header.names[-1] == BASKET:
        return _parse_baskets(data, header, source), 1
    if len(header.names) > WIDE_COLUMNS:
        # Counting lines takes time, and blank lines cost little memory in a narrow table.
        check_shape(source, len(header.names), data.count(b"\n"), len(data))
    body = io.BytesIO(data)
    for _ in islice(body, header.line):
        pass
    table = _parse_with_polars(data, body.tell(), header)
    if table is None:
        table = _parse_with_csv(body.read(), header, source)
    return table, header.line + 1


def _parse_baskets(data: bytes, header: Header, source: str) -> pl.DataFrame:
    """Returns a row for each item of each line. Where no user is named, the line's number is."""
    lines, own = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), header.names[:-1]
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        rows = [
            (*row[: len(own)], item, str(reader.line_num))
            for row in reader
            for item in row[len(own) :]
            if item.strip()
        ]
    except csv.Error as error:
        raise InputError(f"Cannot read line {reader.line_num} of {source}: {error}.") from error
    schema = dict.fromkeys(_distinct([*own, "item", LINE]), pl.String)
    return pl.DataFrame(rows, schema, orient="row")


def _distinct(names: Sequence[str]) -> list[str]:
    """Pads repeated names with spaces. Polars refuses repeats, and `choose` must see them."""
    return [name + " " * names[:at].count(name) for at, name in enumerate(names)]


def _parse_with_polars(data: bytes, start: int, header: Header) -> pl.DataFrame | None:
    """Parses fast. Returns None if Polars fails or may be wrong."""
    schema = dict.fromkeys(_distinct(header.names), pl.String)
    read = partial(pl.read_csv, data, has_header=False, skip_lines=header.line)
    try:
        table = read(separator=header.separator, schema=schema)
        if data.find(b'"', start) < 0 and not table[:, -1].has_nulls():
            return table
        # Polars pads a short row and ignores a stray quote, both silently.
        lines = read(separator="\0", quote_char=None, schema={"line": pl.String})
        cell = f'(?:"(?:[^"]|"")*"|[^"{header.separator}]*)'
        well_formed = f"^{cell}(?:[{header.separator}]{cell}){{{table.width - 1}}}$"
        return table if lines["line"].str.contains(well_formed).all() else None
    except pl.exceptions.PolarsError:
        return None


def _parse_with_csv(rows: bytes, header: Header, source: str) -> pl.DataFrame:
    """Parses with the standard library, which is slower but knows each row's line and length."""
    schema = dict.fromkeys(_distinct(header.names), pl.String)

    def table(rows: bytes, quoted: bool) -> pl.DataFrame:
        checked = _checked_rows(rows, header, source, quoted)
        batches = iter(lambda: list(islice(checked, 100_000)), [])
        parts = [pl.DataFrame(batch, schema, orient="row") for batch in batches]
        return pl.concat([pl.DataFrame(schema=schema), *parts])

    try:
        return table(rows, quoted=True)
    except InputError as error:
        if b'\\"' in rows:
            with suppress(InputError):
                return table(_without_backslashes(rows, header.separator), quoted=True)
        # Many programs write tab-separated text with no quoting at all.
        if header.separator != "\t" or not isinstance(error, _StrayQuoteError):
            raise
        return table(rows, quoted=False)


def _without_backslashes(rows: bytes, separator: str) -> bytes:
    """Rewrites quotes that are escaped by a backslash, as MySQL writes them, the usual way."""
    escapes = rb'\\\\|\\"(?![%b]"|\n|\Z)' % separator.encode()
    return re.sub(escapes, lambda match: b'""' if match[0] == b'\\"' else b"\\", rows)


class _StrayQuoteError(InputError):
    """A quote is unclosed, or in the middle of a cell."""


def _checked_rows(
    rows: bytes, header: Header, source: str, quoted: bool
) -> Iterator[list[str | None]]:
    reader = csv.reader(
        io.TextIOWrapper(io.BytesIO(rows), "utf-8", newline=""),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    width, line = len(header.names), header.line + 1
    named = max(at + 1 for at, name in enumerate(header.names) if name)
    try:
        for row in reader:
            text = header.separator.join(row)
            if "\n" in text and all(
                part.count(header.separator) >= named - 1 for part in text.split("\n") if part
            ):
                raise csv.Error("it takes in the rows below")
            filled = max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0)
            if filled > width or (filled and len(row) < named):
                raise InputError(
                    f"Line {line} of {source} has {len(row)} fields and the header has {width}: "
                    f"{text[:80]!r}. Fix or remove that line."
                )
            yield [cell or None for cell in row[:width]] + [None] * (width - len(row))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _StrayQuoteError(
            f"Line {line} of {source} has a stray or unclosed quote ({error}). Fix that line."
        ) from error
