"""Loads the rows of an SQL query as a table, with every value exact."""

import re
from typing import Any

import polars as pl

from matchstage.data.databases.address import SQLITE, Database
from matchstage.data.databases.connection import cursor_on, fetch, quoted
from matchstage.errors import InputError

SQLITE_BATCH_ROWS = 2**16
LATE_TEXT = re.compile(r"Type mismatch in column (\d+)")
EXACT_TYPES = re.compile(
    r"(smallint|integer|bigint|real|double precision|text|character varying)(\[\])?"
    r"|boolean|bytea|date|timestamp with(out)? time zone"
)
"""PostgreSQL's types that the driver converts. The server writes any other as text."""


def query_rows(database: Database) -> pl.DataFrame:
    """Returns the query's rows, and changes nothing. Raises InputError if the query fails."""
    load = _from_sqlite if database.kind == SQLITE else _from_postgresql
    if not (query := re.sub(r";\s*(--[^'\n]*\s*)*$", "", database.query or "").strip()):
        raise InputError(
            f"{database} is a database. Say which rows to read, as in "
            "--query 'SELECT customer, product, created_at FROM orders'."
        )
    with cursor_on(database, False, f"Cannot read {database}") as cursor:
        try:
            # The line break ends a comment at the end of the query.
            return load(cursor, f"(\n{query}\n) AS rows_to_read")
        except pl.exceptions.DuplicateError:
            raise InputError(
                f"The query on {database} gives two columns of one name. Rename one with AS."
            ) from None


def _from_postgresql(cursor: Any, rows: str) -> pl.DataFrame:
    """The driver gives a UUID, a vector, an amount of money or citext as raw bytes."""
    cursor.execute("BEGIN READ ONLY")
    names = fetch(cursor, f"SELECT * FROM {rows} LIMIT 0").columns
    each = ", ".join(f"pg_typeof(empty.{quoted(name)})::text AS {quoted(name)}" for name in names)
    # The outer join gives one row of nulls, and does not run the query.
    one_row = f"(SELECT) AS one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) AS empty ON true"
    types = fetch(cursor, f"SELECT {each} FROM {one_row}").row(0)
    columns = (
        f"{quoted(name)}{'' if EXACT_TYPES.fullmatch(type_) else '::text'}"
        for name, type_ in zip(names, types, strict=True)
    )
    return fetch(cursor, f"SELECT {', '.join(columns)} FROM {rows}")


def _from_sqlite(cursor: Any, rows: str) -> pl.DataFrame:
    """A column may mix types, and the driver guesses one from the first batch of rows.

    It rounds a float to seven digits beside text, and so also a large integer beside a float.
    Floats are therefore sent as text. A column whose first text comes later is read again as text.
    """
    names = [*map(quoted, fetch(cursor, f"SELECT * FROM {rows} LIMIT 0").columns)]
    columns = [f"iif(typeof({n}) = 'real', CAST({n} AS TEXT), {n}) AS {n}" for n in names]
    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(SQLITE_BATCH_ROWS)})
    while True:
        try:
            return fetch(cursor, f"SELECT {', '.join(columns)} FROM {rows}")
        except pl.exceptions.ComputeError as error:
            if not (late := LATE_TEXT.search(str(error))):
                raise
            name = names[at := int(late[1])]
            columns[at] = (
                f"iif(typeof({name}) = 'blob', hex({name}), coalesce(CAST({name} AS TEXT), '')) "
                f"AS {name}"
            )
