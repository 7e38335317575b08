"""Loads the rows of an SQL query as a table, with every value exact."""

import re
from datetime import date
from typing import Any

import polars as pl

from matchstage.data.databases.address import SQLITE, Database
from matchstage.data.databases.connection import cursor_on, fetch, quoted
from matchstage.errors import InputError

SQLITE_BATCH_ROWS = 2**16
LATE_TYPE = re.compile(r"Type mismatch in column (\d+)")
SEVEN_DIGITS = r"^-?\d\.\d{6}e[-+]\d+$"
AS_TEXT = "iif(typeof({0}) = 'blob', hex({0}), coalesce(CAST({0} AS TEXT), '')) AS {0}"
EXACT_TYPES = re.compile(
    r"(smallint|integer|bigint|real|double precision|text|character varying)(\[\])?"
    r"|boolean|bytea|date|timestamp with(out)? time zone"
)
"""PostgreSQL's types that the driver converts. The server writes any other as text."""


def query_rows(database: Database) -> pl.DataFrame:
    """Returns the query's rows, and changes nothing. Raises InputError if the query fails."""
    load = _from_sqlite if database.kind == SQLITE else _from_postgresql
    query = re.sub(r";\s*(--[^'\n]*\s*)*$", "", database.query or "").strip()
    if re.fullmatch(r'[\w."]*', query):
        raise InputError(
            f"{database} is a database. Say which rows to read, as in "
            "--query 'SELECT customer, product, created_at FROM orders'."
        )
    with cursor_on(database, False, f"Cannot read {database}") as cursor:
        # The line break ends a comment at the end of the query.
        return load(cursor, f"(\n{query}\n) AS rows_to_read")


def _from_postgresql(cursor: Any, rows: str) -> pl.DataFrame:
    """The driver gives a UUID, a vector, an amount of money or citext as raw bytes."""
    cursor.execute("BEGIN READ ONLY")
    # The outer join gives one row of nulls, and does not run the query.
    one_row = f"(SELECT) AS one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) AS empty ON true"
    # The names come as values, since Polars panics on two columns of one name.
    keys = f"SELECT json_object_keys(to_json(r.*)) FROM (SELECT empty.* FROM {one_row}) AS r"
    names = fetch(cursor, keys).to_series()
    if len(repeated := names.filter(names.is_duplicated())):
        raise InputError(f"The query gives two columns called {repeated[0]}. Rename one with AS.")
    each = ", ".join(f"pg_typeof(empty.{quoted(name)})::text AS {quoted(name)}" for name in names)
    types = fetch(cursor, f"SELECT {each} FROM {one_row}").row(0)
    columns = (
        f"{quoted(name)}{'' if EXACT_TYPES.fullmatch(type_) else '::text'}"
        for name, type_ in zip(names, types, strict=True)
    )
    table = fetch(cursor, f"SELECT {', '.join(columns)} FROM {rows}")
    return table.with_columns(_finite(cells) for cells in table if cells.dtype.is_temporal())


def _finite(times: pl.Series) -> pl.Series:
    """Puts the years 9999 and 1 for infinity and -infinity, as in a column `valid_until`.

    PostgreSQL stores them as the extreme integers, which overflow as the driver moves the epoch.
    """
    lowest = -(2**31) if times.dtype == pl.Date else -(2**63)
    dates = pl.Series([date(2000, 1, 1), date(9999, 12, 31), date(1, 1, 1)])
    epoch, last, first = dates.cast(times.dtype).to_physical()
    ends = {lowest + epoch - 1: last, lowest + epoch: first}
    numbers = times.to_physical()
    return numbers.replace(ends).cast(times.dtype) if (numbers <= lowest + epoch).any() else times


def _from_sqlite(cursor: Any, rows: str) -> pl.DataFrame:
    """A column may mix types, and the driver guesses one from the first batch of rows.

    A column that it fails on, or may have rounded, is read again as text.
    """
    names = [*map(quoted, fetch(cursor, f"SELECT * FROM {rows} LIMIT 0").columns)]
    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(SQLITE_BATCH_ROWS)})
    mixed: set[int] = set()
    while True:
        columns = (AS_TEXT.format(name) if at in mixed else name for at, name in enumerate(names))
        try:
            table = fetch(cursor, f"SELECT {', '.join(columns)} FROM {rows}")
            found = {at for at, cells in enumerate(table) if _may_be_rounded(cells)}
            if found <= mixed:
                return table
        except pl.exceptions.ComputeError as error:
            if not (late := LATE_TYPE.search(str(error))) or int(late[1]) in mixed:
                raise
            found = {int(late[1])}
        mixed |= found


def _may_be_rounded(cells: pl.Series) -> bool:
    """The driver rounds large integers beside floats, and floats beside text in its first batch."""
    if cells.dtype == pl.String:
        return cells.head(SQLITE_BATCH_ROWS).str.contains(SEVEN_DIGITS).any()
    return cells.dtype.is_float() and (cells.abs() >= 2**53).any()
