"""Writes lists to a file, a database, a pipe or a terminal, one batch at a time."""

import inspect
import io
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from matchstage.cli.databases import Command, taking_urls, text_option, with_parameters
from matchstage.cli.terminal import print_table
from matchstage.data.databases.address import Database, Table
from matchstage.errors import InputError
from matchstage.storage.atomic import replacing, scratch_folder, write_parquet

if TYPE_CHECKING:
    import polars as pl

ROWS_ON_A_TERMINAL = 2_000
TEXT_FORMATS = (".csv", ".jsonl", ".ndjson")
TableOutput = Annotated[
    Path | Table | None,
    typer.Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A .csv, .parquet or .jsonl file, or a database's URL.",
    ),
]
notes = logging.getLogger(__name__)


def writes_tables(command: Command) -> Command:
    """Adds --table to a command. Its `output` is then a `Table` if -o is a database's URL."""
    own = inspect.signature(command).parameters.values()
    changed = [taking_urls(one) if one.name == "output" else one for one in own]
    added = text_option("table", "--table", "NAME", "The table to replace, if -o is a URL.")

    def attach_table(given: dict[str, Any]) -> None:
        name, is_database = given.pop("table"), isinstance(given["output"], Database)
        if is_database != (name is not None):
            raise InputError("To write to a database, give both -o URL and --table NAME.")
        if is_database:
            given["output"] = Table(given["output"], name)

    return with_parameters(command, [*changed, added], attach_table)


def check_format(path: Path | Table) -> None:
    """Raises InputError unless a file's name ends like a format that `write` knows."""
    if isinstance(path, Path) and path.suffix.lower() not in (*TEXT_FORMATS, ".parquet"):
        raise InputError(
            f"Cannot tell how to write {path}. End its name in .csv, .parquet or .jsonl."
        )


def as_folder(path: Path | Table | None) -> Path | None:
    """Returns the output if a cluster can write it as a folder of Parquet files, or else None."""
    return path if isinstance(path, Path) and path.suffix.lower() not in TEXT_FORMATS else None


def write(tables: Iterable[pl.DataFrame], path: Path | Table | None) -> None:
    """Writes the tables as one, to `path` or else to standard output."""
    if path is None and sys.stdout.isatty():
        _show(tables)
    elif path is None:
        _write_csv(tables, sys.stdout.buffer)
        sys.stdout.flush()
    elif isinstance(path, Table):
        from matchstage.data.list_tables import write_table

        write_table(tables, path.database.url, path.name)
        notes.info(f"Wrote {path}.")
    else:
        with replacing(path, private=False) as file:
            if path.suffix.lower() == ".csv":
                _write_csv(tables, file)
            elif path.suffix.lower() == ".parquet":
                _join_parquet(tables, file, path)
            else:
                for table in tables:
                    file.write(table.write_ndjson().encode())


def _write_csv(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    import polars as pl

    for at, table in enumerate(tables):
        if "name" in table:
            # A spreadsheet would run a name that starts like a formula.
            table = table.with_columns(pl.col("name").str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
        # Python does the writing, so that a full disk or a closed pipe is an ordinary OSError.
        table.write_csv(buffer := io.BytesIO(), include_header=at == 0)
        file.write(buffer.getbuffer())


def _join_parquet(tables: Iterable[pl.DataFrame], file: BinaryIO, path: Path) -> None:
    """Collects the batches on disk and then joins them, since Parquet cannot be appended to."""
    import polars as pl

    with scratch_folder(path) as folder:
        batches: list[Path] = []
        for table in tables:
            batches.append(folder / str(len(batches)))
            write_parquet(table, batches[-1], private=True)
        try:
            pl.scan_parquet(batches, glob=False).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(error) from error


def _show(tables: Iterable[pl.DataFrame]) -> None:
    pieces = iter(tables)
    table = next(pieces)
    if "user" in table and table["user"].is_null().all():
        table = table.drop("user")
    print_table(table.columns, table.head(ROWS_ON_A_TERMINAL).iter_rows())
    if table.height > ROWS_ON_A_TERMINAL or next(pieces, None) is not None:
        print(
            f"These are the first {ROWS_ON_A_TERMINAL:,} rows. For all, use -o or a pipe.",
            file=sys.stderr,
        )
