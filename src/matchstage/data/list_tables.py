"""Replaces a table of lists in one transaction, so that a reader sees the old rows or the new."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from matchstage.data.databases.address import SQLITE, Database, Table
from matchstage.data.databases.connection import cursor_on, fetch, quoted
from matchstage.data.reading.columns import candidates
from matchstage.errors import InputError

STAGING = "matchstage_new_rows"
LIST_COLUMNS = ("user", "rank", "item", "score", "channel", "name")
LONGEST_NAME = 63
"""PostgreSQL cuts a longer name silently, and might then replace another table."""


def write_table(rows: pl.DataFrame | Iterable[pl.DataFrame], url: str, table: str) -> None:
    """Replaces the rows of a database's table in one transaction, or creates the table.

    A table of lists keeps its types, indexes, grants and views, and its own names for columns, such
    as user_id. It gains any column that it lacks. A table of anything else is refused: its name may
    be a typing mistake.

    Args:
        rows: A Polars table, or several with the same columns, as `recommend_batches` gives them.
        url: `postgresql://user:password@host:port/name` or `sqlite:///file.db`.
        table: The table's name, exactly. In PostgreSQL it may start with a schema's name and a dot.

    Raises:
        InputError: The table holds something else, the database refused, or the connection was
            lost. The table is as it was.
    """
    target = Table(Database(url), table)
    is_sqlite = target.database.kind == SQLITE
    with cursor_on(target.database, True, f"Cannot write {target}") as cursor:
        name = _sql_name(cursor, target)
        _old_columns(cursor, target, name)
        # Scoring may take long, so the rows gather in a temporary table before any lock is taken.
        if not is_sqlite:
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        _stage(cursor, [rows] if isinstance(rows, pl.DataFrame) else rows)
        if is_sqlite:
            cursor.execute("BEGIN IMMEDIATE")
            staging = f"temp.{STAGING}"
            new = _sqlite_columns(cursor, STAGING)
        else:
            # Two writers at once would each delete the old rows, and both add their own.
            lock = "SELECT pg_advisory_xact_lock(hashtext($1))::text"
            fetch(cursor, lock, table.rpartition(".")[2])
            staging = f"pg_temp.{STAGING}"
            new = _postgresql_columns(cursor, staging)
        old = _old_columns(cursor, target, name)
        for statement in _replacing(name, staging, old, new, cast=not is_sqlite):
            cursor.execute(statement)
        cursor.execute(f"DROP TABLE {staging}")
        cursor.execute("COMMIT")


def check_table(target: Table) -> None:
    """Raises InputError if the database cannot be reached, or the table holds no lists."""
    if target.database.kind != SQLITE or target.database.file.exists():
        with cursor_on(target.database, True, f"Cannot write {target}") as cursor:
            _old_columns(cursor, target, _sql_name(cursor, target))


def _sql_name(cursor: Any, target: Table) -> str:
    name = target.name
    if not name.isprintable() or not 0 < len(name.encode()) <= LONGEST_NAME or name == STAGING:
        raise InputError(f"--table needs a name of 1 to {LONGEST_NAME} bytes, not {name[:80]!r}.")
    if target.database.kind == SQLITE:
        return f"main.{quoted(name)}"
    schema, dot, rest = name.partition(".")
    if dot and len(fetch(cursor, "SELECT 1 FROM pg_namespace WHERE nspname = $1", schema)):
        return f"{quoted(schema)}.{quoted(rest)}"
    return quoted(name)


def _old_columns(cursor: Any, target: Table, sql_name: str) -> dict[str, str]:
    """Returns the table's columns and their types, if it exists. It must be a table of lists."""
    if target.database.kind == SQLITE:
        old = _sqlite_columns(cursor, target.name)
    else:
        old = _postgresql_columns(cursor, sql_name)
    if old and not _holds_lists(cursor, sql_name, list(old)):
        raise InputError(
            f"Will not replace {target}: it holds no lists, which have one item for each user and "
            f"rank. Its columns are: {', '.join(old)}. Choose another --table, or drop this one."
        )
    return old


def _holds_lists(cursor: Any, table: str, columns: list[str]) -> bool:
    """Says whether a table is one of lists, under our names or others, or is made to be one."""
    if {"item", "rank"} <= set(columns):
        return True
    own = _own_names(LIST_COLUMNS, columns)
    if own.keys() >= {"user", "rank", "item"}:
        # A log of clicks on lists has these columns too, but gives a user's rank many rows.
        pair = f"{quoted(own['user'])}, {quoted(own['rank'])}"
        return fetch(
            cursor, f"SELECT 1 FROM {table} GROUP BY {pair} HAVING count(*) > 1 LIMIT 1"
        ).is_empty()
    has_no_others = len(own) == len(columns) and own.keys() >= {"user", "item"}
    return has_no_others and fetch(cursor, f"SELECT 1 FROM {table} LIMIT 1").is_empty()


def _own_names(ours: Iterable[str], columns: list[str]) -> dict[str, str]:
    """Returns the table's name for each of our columns that it has, such as user_id for user."""
    own = {}
    for name in ours:
        found = [one for one in columns if one == name]
        found = found or [one for one in columns if one.lower() == name.lower()]
        if not found and name in ("user", "item"):
            found = candidates(name, columns)
        if len(found) == 1:
            own[name] = found[0]
    return own


def _stage(cursor: Any, batches: Iterable[pl.DataFrame]) -> None:
    mode = "create"
    for batch in batches:
        plain = batch.with_columns(
            pl.col(pl.Categorical, pl.Enum, pl.Null).cast(pl.String),
            pl.col(pl.Int8, pl.UInt8, pl.UInt16).cast(pl.Int32),
            pl.col(pl.UInt32, pl.UInt64).cast(pl.Int64),
        )
        cursor.adbc_ingest(STAGING, plain.__arrow_c_stream__(), mode, temporary=True)
        mode = "append"
    if mode == "create":
        raise InputError("There is no table of rows to write, not even an empty one.")


def _sqlite_columns(cursor: Any, table: str) -> dict[str, str]:
    return dict(fetch(cursor, "SELECT name, type FROM pragma_table_info(?)", table).rows())


def _postgresql_columns(cursor: Any, table: str) -> dict[str, str]:
    """Returns each column's type, without a length: a cast to varchar(5) would cut an id."""
    query = (
        "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute "
        "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )
    return dict(fetch(cursor, query, table).rows())


def _replacing(
    table: str, staging: str, old: dict[str, str], new: dict[str, str], cast: bool
) -> list[str]:
    """Returns the statements that move the staged rows. `old` and `new` map columns to types."""
    definitions = {name: f"{quoted(name)} {type_}" for name, type_ in new.items()}
    own = _own_names(new, list(old))
    if old:
        lacking = (text for name, text in definitions.items() if name not in own)
        steps = [f"ALTER TABLE {table} ADD COLUMN {text}" for text in lacking]
        # TRUNCATE is faster, but it blocks readers, and shows an empty table to an older snapshot.
        steps.append(f"DELETE FROM {table}")
        new = new | {name: old[column] for name, column in own.items()}
    else:
        steps = [f"CREATE TABLE {table} ({', '.join(definitions.values())})"]
    values = (f"CAST({quoted(name)} AS {new[name]})" if cast else quoted(name) for name in new)
    columns = ", ".join(quoted(own.get(name, name)) for name in new)
    return [*steps, f"INSERT INTO {table} ({columns}) SELECT {', '.join(values)} FROM {staging}"]
