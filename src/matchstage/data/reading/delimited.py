"""Parses CSV and other delimited text as strings: finds the header, then parses strictly."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import polars as pl

from matchstage.data.reading.limits import MAX_COLUMNS, check_shape
from matchstage.errors import InputError

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
WIDE_COLUMNS = 20
MOVIELENS_HEADER = b"user\titem\trating\ttimestamp\n"

type Recognise = Callable[[Sequence[str]], int]
"""Counts how many of the wanted columns a row names. It is used to find the header."""


class NoHeaderError(InputError):
    """The text has no row that could be a header."""


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]


def parse(data: bytes, source: str, recognise: Recognise) -> tuple[pl.DataFrame, int]:
    """Returns the table, and the line number of its first row."""
    added = 0
    first = io.BytesIO(data).readline().strip().split(b"::")
    if len(first) == 4 and first[0].isdigit():
        data, added = MOVIELENS_HEADER + data.replace(b"::", b"\t"), 1
    header = _find_header(data, source, recognise)
    if len(header.names) > WIDE_COLUMNS:
        # Counting lines takes time, and blank lines cost little memory in a narrow table.
        check_shape(source, len(header.names), data.count(b"\n"), len(data))
    body = io.BytesIO(data)
    for _ in islice(body, header.line):
        pass
    table = _parse_with_polars(data, body.tell(), header)
    if table is None:
        table = _parse_with_csv(body.read(), header, source)
    return table, header.line + 1 - added


def _find_header(data: bytes, source: str, recognise: Recognise) -> Header:
    """Returns the first row that names most of our columns. Titles above it name fewer."""
    best: tuple[int, int, Header] | None = None
    for number, line in enumerate(islice(io.BytesIO(data), HEADER_SEARCH_LINES), 1):
        for separator in SEPARATORS:
            reader = csv.reader(
                [line[: csv.field_size_limit()].decode(errors="replace")],
                delimiter=separator,
                skipinitialspace=True,
            )
            names = [name.strip() for name in next(reader, [])[: MAX_COLUMNS + 1]]
            score = (recognise(names), sum(map(bool, names)))
            if score[1] and (best is None or score > best[:2]):
                best = (*score, Header(number, separator, names))
    if best is None:
        raise NoHeaderError(f"{source} has no header in its first {HEADER_SEARCH_LINES} lines.")
    known, _, header = best
    if not known and any(name.isdigit() for name in header.names):
        raise NoHeaderError(
            f"{source} seems to have no header: line {header.line} reads "
            f"{header.separator.join(header.names)[:80]!r}. Add a first line such as user,item."
        )
    return header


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

    def table(quoted: bool) -> pl.DataFrame:
        checked = _checked_rows(rows, header, source, quoted)
        batches = iter(lambda: list(islice(checked, 100_000)), [])
        parts = [pl.DataFrame(batch, schema, orient="row") for batch in batches]
        return pl.concat([pl.DataFrame(schema=schema), *parts])

    try:
        return table(quoted=True)
    except _StrayQuoteError:
        # Many programs write tab-separated text with no quoting at all.
        if header.separator != "\t":
            raise
        return table(quoted=False)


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
