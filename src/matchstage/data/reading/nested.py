"""Flattens records whose events or ids are nested, as JSON often has them."""

import polars as pl

from matchstage.data.reading.columns import normalised
from matchstage.data.reading.layout import BOTH, Layout
from matchstage.data.reading.limits import check_shape


def flattened(table: pl.DataFrame, source: str, layout: Layout) -> pl.DataFrame:
    """Unpacks the records, and lists of records, that hold a column we lack.

    A list gives one row for each of its entries. A table that needs nothing is returned as it is.
    """
    while (found := _count_found(table, layout)) < BOTH:
        empty = table.clear()
        nested = (name for name, dtype in table.schema.items() if _holds_records(dtype))
        useful = (name for name in nested if _leads_further(_unpacked(empty, name), found, layout))
        if (name := next(useful, None)) is None:
            break
        if table[name].dtype == pl.List:
            rows = int(table[name].list.len().sum())
            check_shape(source, table.width, rows, int(table.estimated_size()))
        table = _unpacked(table, name)
    return table


def _count_found(table: pl.DataFrame, layout: Layout) -> int:
    return layout.recognise([name for name, dtype in table.schema.items() if not dtype.is_nested()])


def _holds_records(dtype: pl.DataType) -> bool:
    return (dtype.inner if isinstance(dtype, pl.List) else dtype) == pl.Struct


def _leads_further(empty: pl.DataFrame, found: int, layout: Layout) -> bool:
    """Says whether a column that we lack is here, or one level down."""
    deeper = (_unpacked(empty, n) for n, dtype in empty.schema.items() if _holds_records(dtype))
    return any(_count_found(table, layout) > found for table in (empty, *deeper))


def _unpacked(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Replaces a column by its fields. An `id`, or a name that is taken, becomes `name.field`."""
    if table[name].dtype == pl.List:
        table = table.explode(name)
    taken = {"id", *map(normalised, table.columns)}
    fields = table[name].struct.unnest()
    return table.drop(name).with_columns(
        field.alias(f"{name}.{field.name}") if normalised(field.name) in taken else field
        for field in fields
    )
