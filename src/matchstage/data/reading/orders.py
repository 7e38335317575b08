"""Completes the lines of an order whose customer and date are written only once."""

from collections.abc import Sequence

import polars as pl

FEWEST_LATER_LINES = 0.1
"""Below this share of the rows, those with no order, customer or date are taken for faults."""


def filled(
    table: pl.DataFrame, item: str, order: str | None, shared: Sequence[str]
) -> pl.DataFrame:
    """Fills empty cells in the `shared` columns from other lines of the same order.

    An order with no customer on any line gets none. `item` and `order` name columns.
    """
    names = [name for name in dict.fromkeys([order, *shared]) if name]
    blank = {name: _is_blank(table[name]) for name in names if not table[name].dtype.is_nested()}
    gaps = [name for name, marks in blank.items() if marks.any()]
    # Where even the order's number is left out, only the place of a line shows its order.
    written = [blank[name] for name in blank if not blank[name].all()]
    if len(written) > 1 and len(gaps) == len(blank):
        later = pl.select(pl.all_horizontal(written)).to_series() & ~_is_blank(table[item])
        if later.sum() >= max(2, FEWEST_LATER_LINES * len(later)):
            rows = pl.int_range(len(later), eager=True).set(later, None).forward_fill()
            table = table.with_columns(table[name].gather(rows) for name in gaps)
            blank = {name: _is_blank(table[name]) for name in blank}
    if order not in blank:
        return table
    for name in gaps:
        lacking = blank[name] & ~blank[order]
        is_source = ~blank[name] & table[order].is_in(
            table[order].filter(lacking).unique().implode()
        )
        if is_source.any():
            # An order number that several customers use settles nothing.
            known = table.select(order, name).filter(is_source).unique().unique(order, keep="none")
            found = table.select(order).join(known, on=order, how="left", maintain_order="left")
            table = table.with_columns(found[name].zip_with(lacking, table[name]))
    return table


def _is_blank(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return (cells == "").fill_null(True)
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null()
