"""Reads lists of ids, and catalogues of item names."""

import csv
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchstage.arrays import Mask
from matchstage.data.choices import Choices
from matchstage.data.reading.columns import candidates, choose
from matchstage.data.reading.headers import SEPARATORS
from matchstage.data.reading.ids import WHOLE_NUMBER, read_ids
from matchstage.data.reading.layout import BOTH, Layout, column_names
from matchstage.data.reading.sources import open_source
from matchstage.data.reading.text import as_utf8, read_bytes
from matchstage.data.vocabulary import Texts, Vocabulary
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


def read_names(
    source: Any, items: Vocabulary, choices: Choices, name_column: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Texts:  # fmt: skip
    """Returns a name for each of `items` from a catalogue, empty where there is none.

    Of several names, the commonest wins. Ids are read by the log's `choices`. `name_column` is the
    column of names, if it has no usual name, and `columns` names those of a file with no header.
    Raises InputError if the table lacks an item or a name column, or names none of the items.
    """

    def wanted(names: Sequence[str]) -> dict[str, str | None]:
        as_in_log = choices.item and candidates("item", names, choices.item)
        bare_id = not candidates("item", names, loosely=False) and candidates("item", names, "id")
        item = next(iter(as_in_log or bare_id or []), None)
        return {"item": item, "name": name_column or next(iter(candidates("name", names)), None)}

    def recognise(names: Sequence[str]) -> int:
        return sum(bool(candidates(role, names, name)) for role, name in wanted(names).items())

    flag, movielens = "--catalog-columns", ("item", "name", "genres")
    layout = Layout(recognise, choices.encoding, column_names(columns, flag), flag, movielens)
    source = open_source(source, layout)
    if recognise(source.columns) < BOTH:
        raise InputError(
            f"{source.name} needs an item column and a column called "
            f"{name_column or 'name, title or description'}. "
            f"Its columns are: {', '.join(source.columns[:30])}. "
            f"Choose the names with --name-col, or if it has no header, pass {flag}."
        )
    named = choose(source.name, source.columns, wanted(source.columns), ["item", "name"])
    ids = read_ids(
        source, named["item"], anonymous=False, verbatim=choices.verbatim_items, later=True
    )
    rows = np.append(items.rows(ids.vocabulary.tolist()), -1)[ids.rows]
    text = source.table[named["name"]].cast(pl.String).str.strip_chars()
    best = (
        pl.DataFrame({"row": rows, "name": text})
        .filter(pl.col("row") >= 0, pl.col("name") != "")
        .group_by("row", "name")
        .len()
        .sort("len", "name", descending=[True, False])
        .unique("row", keep="first")
    )
    if best.is_empty():
        raise InputError(
            f"{source.name} names none of the log's items. "
            f"Check that its column {named['item']} has the same ids as the log."
        )
    names = pl.Series([""]).new_from_index(0, len(items)).scatter(best["row"], best["name"])
    return Texts.of(names.to_list())
