"""Converts a typed column to text, so that no rounded id can pass for an exact one."""

import polars as pl

EXACT_BELOW = 2**53
"""From here on, a 64-bit float cannot tell a whole number from the next."""
UUID_GROUPS = "^(.{8})(.{4})(.{4})(.{4})(.{12})$"


def as_text(cells: pl.Series) -> pl.Series:
    """Returns the cells as text. Times are in UTC, and 16 bytes are written as a UUID.

    A float that is too large to be exact is written as 1.2e+18, which `read_ids` refuses.
    """
    if cells.dtype == pl.Datetime:
        cells = cells.dt.epoch("us").cast(pl.Datetime("us"))
    elif is_uuid(cells):
        return cells.bin.encode("hex").str.replace(UUID_GROUPS, "$1-$2-$3-$4-$5")
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
        limit = EXACT_BELOW if cells.dtype == pl.Float64 else 2**24
        if (rounded := cells.abs() >= limit).any():
            large = cells.filter(rounded)
            return cells.cast(pl.String).scatter(rounded.arg_true(), [f"{x:.16e}" for x in large])
    return cells.cast(pl.String)


def is_uuid(cells: pl.Series) -> bool:
    """Says whether a column holds UUIDs, which Polars loads as 16 plain bytes."""
    return cells.dtype == pl.Binary and (cells.bin.size() == 16).all()
