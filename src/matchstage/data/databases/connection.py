"""Opens a database, and turns its driver's errors into messages with no password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import polars as pl

from matchstage.data.databases.address import SQLITE, Database
from matchstage.errors import InputError

BUSY_MILLISECONDS = 60_000
"""How long to wait for another program's lock on an SQLite file."""
DRIVER_NOISE = re.compile(
    r"^(got external error: |[A-Z_]+: )+|\[(libpq|SQLite)\] ?|Failed to prepare query: (ERROR:)?"
    r"|\nLINE \d+:[^\n]*\n *\^|(Query was|\nquery):.*",
    re.DOTALL,
)
"""The drivers' labels, and their copies of the query, which is ours around the user's."""


@contextmanager
def cursor_on(database: Database, writing: bool, failure: str) -> Iterator[Any]:
    """Gives a cursor in autocommit mode. Leaving the block rolls back an open transaction.

    Any error of the database becomes an InputError that starts with `failure`.
    """
    try:
        driver = import_module(f"adbc_driver_{database.kind}.dbapi")
    except ImportError as error:
        raise InputError(
            f"{database} is a database. To use it: pip install 'matchstage[databases]'."
        ) from error
    if database.kind == SQLITE:
        uri = f"{database.file.absolute().as_uri()}?mode={'rwc' if writing else 'ro'}"
    else:
        uri = database.for_libpq
    try:
        with driver.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            if database.kind == SQLITE:
                cursor.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
            yield cursor
    except (driver.Error, pl.exceptions.ComputeError) as error:
        cause = database.hide_passwords(DRIVER_NOISE.sub("", str(error)))
        # A traceback must not show the driver's own text.
        raise InputError(f"{failure}: {' '.join(cause.split())[:600]}") from None


def fetch(cursor: Any, query: str, *parameters: str) -> pl.DataFrame:
    """Runs a query, and returns all its rows."""
    cursor.execute(query, parameters or None)
    return pl.DataFrame(cursor.fetch_arrow())


def quoted(name: str) -> str:
    """Returns a table's or column's name as SQL, whatever characters it has."""
    return '"' + name.replace('"', '""') + '"'
