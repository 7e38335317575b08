"""Reads lists of ids."""

import csv
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from matchstage.arrays import Mask
from matchstage.data.reading.headers import SEPARATORS
from matchstage.data.reading.ids import WHOLE_NUMBER
from matchstage.data.reading.text import as_utf8, read_bytes
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError


class BadLineError(InputError):
    """A line of an id list has several fields."""

    ids: Sequence[str] = ()
    """The ids on the other lines."""


def read_id_list(
    path: Path, known: Vocabulary, encoding: str | None = None, role: str = "item"
) -> list[str]:
    """Returns the ids in a file that has one on each line.

    A line that is not a `known` id is parsed as a spreadsheet row. Raises BadLineError if it has a
    known id among other fields. `role` is the word for the ids in that message.
    """
    text = as_utf8(read_bytes(path), str(path), encoding).decode()
    lines = [line.strip() for line in text.split("\n")]
    problems, ids_have_spaces = [], cache(lambda: ord(" ") in known.utf8)
    for at in np.flatnonzero(known.rows(lines) < 0).tolist():
        line = lines[at][: csv.field_size_limit()]
        rows = [next(csv.reader([line], delimiter=separator), []) for separator in SEPARATORS]
        cells = min(
            ([cell.strip() for cell in row if cell.strip()] for row in rows), key=_text_length
        )
        if len(cells) <= 1 or re.match(WHOLE_NUMBER, line):
            lines[at] = line if len(cells) > 1 else "".join(cells)
            words = _are_known(known, line.split()) if " " in line else np.zeros(1, bool)
            several = words.all() or (words[0] and not ids_have_spaces())
        else:
            several = _are_known(known, cells).any()
        if several:
            problems.append(f"Line {at + 1} of {path} has several fields: {line[:60]!r}.")
    ids = [line for line in lines if line]
    if problems:
        # Skipping the line would leave its items in the lists.
        error = BadLineError(f"{problems[0]} Give one {role} id a line.")
        error.ids = ids
        raise error
    return ids


def _are_known(known: Vocabulary, cells: list[str]) -> Mask:
    return np.asarray(known.find(cells, verbatim=False) >= 0)


def _text_length(cells: list[str]) -> int:
    """The right separator leaves the least text: it strips quotes and padding."""
    return len("".join(cells))
