"""Reads a catalogue: a table of items, with their names and attributes."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from matchstage.data.attributes import Column, ItemTable, Labels
from matchstage.data.choices import NO_COLUMN, Choices
from matchstage.data.merging import nearly_in
from matchstage.data.reading.cells import as_text, is_uuid
from matchstage.data.reading.column_types import Notation, Typed, has_decimal_commas, typed
from matchstage.data.reading.columns import ID_ENDINGS, candidates, normalised
from matchstage.data.reading.files import CatalogFile
from matchstage.data.reading.ids import Ids, read_ids
from matchstage.data.reading.item_rows import ItemRows
from matchstage.data.reading.layout import BOTH, SKIPPED, Layout, column_names
from matchstage.data.reading.sources import ROW, Source, open_source
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.errors import InputError, counted, some_of

FLAG = "--catalog-columns"
SURE_ID_ENDINGS = (*ID_ENDINGS, "item", "sku", "asin", "isbn")
PEOPLES_NAMES = ("name", "displayname", "title")
"""In a log, these may be the customer's or the review's."""
TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)
NOT_OF_ITEMS = "describes a row or a user, not the item"
notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class CatalogReading:
    """Holds a catalogue, and how it was read."""

    source: str
    table: ItemTable
    left_out: dict[str, str]
    """The reason for each column that is not in `table`."""
    warnings: list[str]
    coverage: str
    """A sentence on how its items relate to the known ones, or nothing."""

    @property
    def heading(self) -> str:
        """A line on the items and their names."""
        column = self.table.name_column
        names = f"named by {column}" if column else "with no names (--name-col chooses them)"
        return (
            f"Read {self.source}: {counted(len(self.table.ids), 'item')}, {names}.{self.coverage}"
        )


def read_catalog(source: Any, choices: Choices, known: ItemTable | None = None) -> ItemTable:
    """Reads a file or table that has a row or more for each item, and logs how it was read.

    Args:
        source: Anything that `read` takes, or a `CatalogFile`.
        choices: How the log was read, which says how to read ids and which columns are users'.
        known: The items of the log or the model. Its columns keep their names and types.

    Raises:
        InputError: The table has no item column or nothing else about items, its ids are not
            spelled as the `known` ones are, or a column does not fit its type.
    """
    found = examine_catalog(source, choices, known)
    types = ", ".join(f"{column.name} ({column.type})" for column in found.table.columns)
    left_out = f" Left out: {', '.join(found.left_out)}." if found.left_out else ""
    notes.info(f"{found.heading} Columns: {types}.{left_out}")
    for warning in found.warnings:
        notes.warning(warning)
    return found.table


def examine_catalog(source: Any, choices: Choices, known: ItemTable | None) -> CatalogReading:
    """Does the work of `read_catalog`, and returns the details that `inspect` shows."""
    file = source if isinstance(source, CatalogFile) else CatalogFile(source)
    known = known or ItemTable(Vocabulary.number([])[0])
    source = open_source(file.path, _layout(file, choices, known))
    item, ids = _read_items(source, choices, known.ids)
    if has_total := _ends_with_total(source, item, known.ids):
        source = replace(source, table=source.table.head(-1))
        item, ids = _read_items(source, choices, known.ids)
    coverage = _check_ids(source.name, item, ids.vocabulary, known)
    others = Source(source.name, source.table.drop(item), source.parts)
    rows = ItemRows.of(others, ids.rows, len(ids.vocabulary), choices)
    cells, left_out = _columns_of_items(others, rows, file.name_column, known)
    name = _name_column(list(cells), file.name_column, known)
    if file.name_column not in (None, NO_COLUMN) and not name:
        raise InputError(
            f"{source.name} has no column called {file.name_column}. "
            f"Its columns are: {some_of(source.columns)}. Choose one with --name-col."
        )
    if not cells:
        raise InputError(
            f"{source.name} has no column that describes its items, such as a name, a category "
            f"or a price. Its columns are: {some_of(source.columns)}. Give a table of items, "
            "or choose a column of names with --name-col."
        )
    earlier = {column.name: column for column in known.columns if column.given.any()}
    notation = Notation(choices.time_format, has_decimal_commas(cells.values()))

    def parsed(column: str) -> Typed:
        values = rows.one_each(cells[column], recent=column != name)
        try:
            return typed(column, values, earlier.get(column), column == name, notation)
        except InputError as error:
            raise InputError(f"The column {column} of {source.name}: {error}") from error

    found = {column: parsed(column) for column in cells}
    names = _names(found[name]) if name else None
    columns = tuple(one.column for one in found.values())
    from_log = rows.is_log and bool(rows.of_events)
    table = ItemTable(ids.vocabulary, names, columns, name if names else None, from_log)
    warnings = [
        f"The column {column} of {source.name}: {one.warning}"
        for column, one in found.items()
        if one.warning
    ]
    warnings += [
        f"The column {column.name} of {source.name} is empty, which erases {erased:,} values. "
        "To keep them, leave the column out of the file."
        for column in columns
        if (erased := _erased(column, earlier.get(column.name), known, ids.vocabulary)) > 1
    ]
    if has_total:
        warnings.append(f"The last row of {source.name} is a total, not an item, and is left out.")
    return CatalogReading(source.name, table, left_out, warnings, coverage)


def _erased(column: Column, earlier: Column | None, known: ItemTable, ids: Vocabulary) -> int:
    """Counts the model's values that a wholly empty column replaces, as a broken export's would."""
    if earlier is None or column.given.any():
        return 0
    rows = known.ids.rows(ids.tolist())
    return int(earlier.given[rows[rows >= 0]].sum())


def _layout(file: CatalogFile, choices: Choices, known: ItemTable) -> Layout:
    """The header is the row that names the item column, and if possible a column of names."""
    columns = column_names(file.columns, FLAG)

    def recognise(names: Sequence[str]) -> int:
        if columns and set(columns) - {SKIPPED} <= set(names):
            return BOTH
        has_names = _name_column(names, file.name_column, known) is not None
        return bool(_item_columns(names, choices)) + has_names

    return Layout(recognise, choices.encoding, columns, FLAG, ("item", "name", "genres"))


def _item_columns(names: Sequence[str], choices: Choices) -> list[str]:
    """Returns the likeliest columns of ids. Here `stock`, `artist` or `video` may be attributes."""
    if choices.item and (as_in_log := candidates("item", names, choices.item)):
        return as_in_log
    sure = [name for name in names if normalised(name).endswith(SURE_ID_ENDINGS)]
    bare_id = candidates("item", names, "id")
    products = candidates("item", [name for name in names if normalised(name) != "stock"])
    if not set(products) & set(sure):
        return bare_id or products or candidates("item", names)
    return candidates("item", sure, loosely=False) or bare_id or candidates("item", sure)


def _read_items(source: Source, choices: Choices, known: Vocabulary) -> tuple[str, Ids]:
    """Returns the column of ids, and the ids. Of several columns, it is the one with known ids."""
    if not source.table.height:
        raise InputError(f"{source.name} is empty, or has no rows below its header.")
    found = {
        name: read_ids(source, name, anonymous=False, verbatim=choices.verbatim_items, later=True)
        for name in _item_columns(source.columns, choices)
    }
    if not found:
        raise InputError(
            f"{source.name} has no item column. Its columns are: {some_of(source.columns)}. "
            f"Call one {choices.item or 'item'}, or if it has no header, pass {FLAG}."
        )
    if len(found) > 1:
        matching = [n for n in found if (known.rows(found[n].vocabulary.tolist()) >= 0).any()]
        if len(matching) != 1:
            raise InputError(
                f"{source.name} has more than one column that could be the item: "
                f"{', '.join(found)}. Call the right one {choices.item or 'item'}."
            )
        found = {matching[0]: found[matching[0]]}
    name, ids = found.popitem()
    if not len(ids.vocabulary):
        raise InputError(f"The column {name} of {source.name} is empty. It needs the items' ids.")
    return name, ids


def _ends_with_total(source: Source, item: str, known: Vocabulary) -> bool:
    """Says whether the last row is a spreadsheet's sum, which would be listed as a new item."""
    last = source.table.tail(1)
    label = as_text(last[item]).str.strip_chars()[0] or ""
    if source.table.height < 2 or not TOTAL.fullmatch(label) or known.rows([label])[0] >= 0:
        return False
    others = last.drop(item, ROW).row(0)
    return not any(isinstance(cell, str) and re.fullmatch(r"\D+", cell) for cell in others)


def _check_ids(source: str, column: str, ids: Vocabulary, known: ItemTable) -> str:
    """Raises InputError unless the ids are of the known kind. Returns how the two sets overlap."""
    if not len(known.ids):
        return ""
    is_update = bool(known.columns) or known.names is not None
    whose = "the model's" if is_update else "the log's"
    rows = known.ids.rows(ids.tolist())
    new = np.flatnonzero(rows < 0)
    lacking = np.setdiff1d(np.arange(len(known.ids)), rows)
    fix = f"Check that its column {column} has the same ids as the log."
    if 2 * len(new) > len(ids) and len(lacking):
        respelled = nearly_in(texts := ids.take(new), known.ids.subset(lacking))
        if 2 * respelled.sum() > (len(ids) if is_update else min(len(ids), len(known.ids))):
            raise InputError(
                f"Most ids of {source}, such as {texts[respelled.argmax()][:40]!r}, differ from "
                f"{whose} only in case, punctuation or leading zeros. {fix}"
            )
    if len(new) == len(ids) and not is_update:
        raise InputError(f"{source} names none of the log's items. {fix}")
    said = f" {len(new):,} of them {'is' if len(new) == 1 else 'are'} new." if len(new) else ""
    if len(lacking):
        fate = "keep their old values" if is_update else "have no values"
        said += f" It lacks {len(lacking):,} of {whose} {len(known.ids):,} items, which {fate}."
    return said


def _columns_of_items(
    source: Source, rows: ItemRows, given_name: str | None, known: ItemTable
) -> tuple[dict[str, pl.Series], dict[str, str]]:
    """Returns the cells of each column to keep, and the reason for leaving out each other one."""
    kept: dict[str, pl.Series] = {}
    left_out, earlier = {}, [column.name for column in known.columns]
    for cells in _plain_columns(source.table.drop(ROW)):
        name = re.sub(r":(token|float)(_seq)?$", "", cells.name.strip())
        if name in ("", SKIPPED, "Unnamed: 0"):
            continue
        name = next(iter(candidates("", earlier, name)), name)
        if name.casefold() in map(str.casefold, kept):
            left_out[f"{name} (a second one)"] = "has the name of an earlier column"
        elif not _is_readable(cells.dtype):
            left_out[name] = f"holds {cells.dtype.base_type()}, which is no type of attribute"
        elif given_name and candidates("", [name], given_name):
            kept[name] = cells
        elif cells.name in rows.of_events or not _is_of_items(name, cells, rows, name in earlier):
            left_out[name] = NOT_OF_ITEMS
        else:
            kept[name] = cells
    return kept, left_out


def _is_of_items(name: str, cells: pl.Series, rows: ItemRows, in_model: bool) -> bool:
    """Says whether to keep a column. Where the rows of a log do not tell, it stays out."""
    is_name = bool(candidates("name", [name]))
    if not rows.has_many or (is_name and not rows.is_log):
        return True
    if (found := rows.describes_items(cells)) is not None:
        return found
    return not rows.is_log or (normalised(name) not in PEOPLES_NAMES and (is_name or in_model))


def _plain_columns(table: pl.DataFrame) -> Iterator[pl.Series]:
    """Yields the columns with null for each empty cell. A record gives `name.field` columns."""
    for cells in table:
        if cells.dtype == pl.Struct:
            fields = cells.struct.unnest()
            yield from _plain_columns(fields.select(pl.all().name.prefix(f"{cells.name}.")))
        elif cells.dtype == pl.Array:
            yield cells.arr.to_list()
        elif cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null) or is_uuid(cells):
            yield as_text(cells).str.strip_chars().replace("", None)
        else:
            yield cells.fill_nan(None) if cells.dtype.is_float() else cells


def _is_readable(dtype: Any) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _is_readable(dtype.inner)
    return dtype not in (pl.Struct, pl.Binary, pl.Object, pl.Duration)


def _name_column(names: Sequence[str], given: str | None, known: ItemTable) -> str | None:
    """Returns the column of names. In a model, no other attribute takes over from that column."""
    if given:
        return next(iter(candidates("name", names, given)), None)
    as_before = candidates("name", names, known.name_column) if known.name_column else []
    attributes = {normalised(column.name) for column in known.columns}
    others = [name for name in names if normalised(name) not in attributes]
    return next(iter(as_before or candidates("name", others)), None)


def _names(found: Typed) -> Texts | None:
    """Returns each item's first label, or an empty text."""
    if not isinstance(column := found.column, Labels):
        return None
    labels = np.full(len(column.of_items), -1)
    labels[column.given] = column.of_items.values[column.of_items.offsets[:-1][column.given]]
    return column.labels.picked(labels)
