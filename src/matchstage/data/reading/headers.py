"""Finds the separator and the column names of delimited text, with or without a header."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from matchstage.data.reading.layout import BASKET, BOTH, SKIPPED, Layout
from matchstage.data.reading.limits import MAX_COLUMNS
from matchstage.errors import InputError

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
NUMBER_OR_DATE = re.compile(r"-?\d[\d.:/ T-]*")


class NoHeaderError(InputError):
    """The text has no row that could be a header."""


@dataclass(frozen=True)
class Header:
    line: int
    """The number of lines above the first row."""
    separator: str
    names: list[str]


def find_header(data: bytes, source: str, layout: Layout, movielens: bool) -> Header:
    """Returns the file's own header, or else one made of the names in `layout`.

    `movielens` says that the fields were separated by `::`.
    """
    lines = [
        line[: csv.field_size_limit()].decode(errors="replace")
        for line in islice(io.BytesIO(data), HEADER_SEARCH_LINES)
    ]
    rows = {separator: [_fields(line, separator) for line in lines] for separator in SEPARATORS}
    widths = {
        (at, separator): width
        for at in range(len(lines))
        for separator in SEPARATORS
        if (width := sum(map(bool, rows[separator][at])))
    }
    if not widths:
        raise NoHeaderError(f"{source} has no header in its first {HEADER_SEARCH_LINES} lines.")
    # The header is the widest row that names most of our columns. Titles above it name fewer.
    known, at, separator = -1, 0, ""
    for line, split in sorted(widths, key=widths.__getitem__, reverse=True):
        if known < BOTH and (found := layout.recognise(rows[split][line])) > known:
            known, at, separator = found, line, split
    is_data = _is_data(rows[separator], at, layout)
    header = Header(at + 1, separator, rows[separator][at])
    if known == BOTH and not is_data:
        return header
    if layout.columns:
        return _named_header(lines, source, layout.columns, layout.flag)
    if movielens and len(rows["\t"][0]) == len(layout.movielens):
        return Header(0, "\t", list(layout.movielens))
    if layout.flag == Layout.flag and _is_ragged(lines, rows):
        raise NoHeaderError(
            f"{source} seems to have one basket or history a line, with no header. "
            f"Read it with --columns {BASKET}, or with --columns user,{BASKET} if each line "
            "starts with its user."
        )
    if is_data:
        raise NoHeaderError(
            f"{source} seems to have no header: line {at + 1} reads {lines[at].strip()[:80]!r}. "
            f"Name its columns, as in {layout.flag} {','.join(layout.movielens)} (- skips one)."
        )
    return header


def _fields(line: str, separator: str) -> list[str]:
    reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [name.strip() for name in next(reader, [])[: MAX_COLUMNS + 1]]


def _is_data(rows: list[list[str]], at: int, layout: Layout) -> bool:
    """Says whether the likeliest header is a row of data, which may hold words such as `cart`."""
    names = rows[at]
    numbers = list(filter(NUMBER_OR_DATE.fullmatch, names))
    if not (ours := [place for place, name in enumerate(names) if layout.recognise([name])]):
        return bool(numbers)
    if names == [str(place) for place in range(len(names))]:
        # pandas writes this header for columns that have no names.
        return False
    alike = [row for row in rows if len(row) == len(names) and row != names]
    recurs = any(row[place] == names[place] for row in alike for place in ours)
    follows_a_row = at > 0 and rows[at - 1] in alike and all(rows[at - 1])
    signs = bool(numbers), recurs, follows_a_row, at > 0 and bool(layout.columns)
    return sum(signs) >= 2 or bool(layout.recognise(numbers))


def _is_ragged(lines: list[str], rows: dict[str, list[list[str]]]) -> bool:
    """Says whether the lines have no common number of fields, whatever separates them."""
    splits = [split for split in rows.values() if max(map(len, split)) > 1]
    for split in splits or [[line.split() for line in lines]]:
        widths = Counter(len(row) for row in split if any(row))
        if widths.total() < 4 or 3 * max(widths.values()) > 2 * widths.total():
            return False
    return True


def _named_header(lines: list[str], source: str, names: tuple[str, ...], flag: str) -> Header:
    """Chooses the separator that gives most lines a field for each name. More are skipped."""
    lines = [line.strip(" \n") for line in lines if line.strip()]
    if names[-1] == BASKET:
        used = {separator: sum(separator in line for line in lines) for separator in SEPARATORS}
        separator = max(used, key=used.__getitem__)
        # A space separates numbers, but not the words of `rye bread`.
        spaced = len(names) > 1 or all(word.isdigit() for line in lines for word in line.split())
        return Header(0, " " if spaced and not used[separator] else separator, list(names))
    fits: list[tuple[int, bool, str, int]] = []
    for separator in "\t|;, ":
        width, count = Counter(len(_fields(line, separator)) for line in lines).most_common(1)[0]
        if width >= len(names) and (separator != " " or not fits):
            fits.append((count, width == len(names), separator, width))
    if not fits:
        raise NoHeaderError(
            f"{flag} names {len(names)} columns, and {source} has fewer: {lines[0][:80]!r}."
        )
    *_, separator, width = max(fits, key=lambda fit: fit[:2])
    padded = [*names, *[SKIPPED] * (width - len(names))]
    return Header(0, separator, padded)
