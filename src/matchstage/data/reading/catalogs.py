"""Reads a catalogue: a table of items, with their names and attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from matchstage.data.attributes import Column, ItemTable, Labels, Numbers
from matchstage.data.choices import Choices
from matchstage.data.reading.columns import candidates, choose
from matchstage.data.reading.files import CatalogFile
from matchstage.data.reading.ids import read_ids
from matchstage.data.reading.layout import BOTH, Layout, column_names
from matchstage.data.reading.sources import open_source
from matchstage.data.vocabulary import Texts
from matchstage.errors import InputError


def read_catalog(source: Any, choices: Choices, known: ItemTable | None = None) -> ItemTable:
    """Reads a file or table that has a row or more for each item.

    Of an item's several values, the commonest wins. Ids are read by the log's `choices`.
    Raises InputError if the table lacks an item or a name column, or has none of the `known` items.
    """
    file = source if isinstance(source, CatalogFile) else CatalogFile(source)
    source, name_column, columns = file.path, file.name_column, file.columns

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
    if known is not None and (known.ids.rows(ids.vocabulary.tolist()) < 0).all():
        raise InputError(
            f"{source.name} names none of the log's items. "
            f"Check that its column {named['item']} has the same ids as the log."
        )
    items, name = len(ids.vocabulary), named["name"]
    texts = {
        column: _commonest(ids.rows, source.table[column], items)
        for column in source.table.columns
        if column != named["item"] and not source.table[column].dtype.is_nested()
    }
    typed = tuple(_typed(column, cells, column == name) for column, cells in texts.items())
    return ItemTable(ids.vocabulary, Texts.of(texts[name].fill_null("").to_list()), typed)


def _commonest(rows: Any, cells: pl.Series, items: int) -> pl.Series:
    best = (
        pl.DataFrame({"row": rows, "text": cells.cast(pl.String).str.strip_chars()})
        .filter(pl.col("row") >= 0, pl.col("text") != "")
        .group_by("row", "text")
        .len()
        .sort("len", "text", descending=[True, False])
        .unique("row", keep="first")
    )
    return pl.Series([], dtype=pl.String).clear(items).scatter(best["row"], best["text"])


def _typed(name: str, cells: pl.Series, is_name: bool) -> Column:
    numbers = cells.cast(pl.Float64, strict=False)
    if not is_name and numbers.null_count() == cells.null_count():
        return Numbers(name, "number", np.array(numbers.to_numpy()))
    given = cells.is_not_null().to_numpy(), cells.drop_nulls().to_list()
    return Labels.of(name, "text" if is_name else "category", *given)
