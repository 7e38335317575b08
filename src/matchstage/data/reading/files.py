"""Lists the files that a path stands for: one file, a folder or a glob pattern."""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from matchstage.data.databases.address import Database
from matchstage.errors import InputError

SUFFIXES = (
    ".csv", ".tsv", ".txt", ".dat", ".jsonl", ".ndjson", ".json",
    ".gz", ".zst", ".zstd", ".bz2", ".xz",
    ".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc",
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods",
)  # fmt: skip
HIDDEN = re.compile(r"\.|~\$|_[^=]*$")
"""Matches the system's, Excel's and Spark's own files and folders, such as `_temporary`."""
PARTITION = re.compile(r"([^=]+)=(.*)")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class CatalogFile:
    """A catalogue's file, with what --name-col and --catalog-columns say about it."""

    path: Path | Database
    name_column: str | None = None
    columns: str | None = None


def files_of(path: Path) -> tuple[list[Path], list[Path]]:
    """Returns the table files in the order of their names, and a folder's other files.

    Raises InputError if a folder or pattern has no table file, or reaches into a Delta table.
    """
    if path.is_dir():
        found = _visible_files(path)
        tables = [file for file in found if file.suffix.lower() in SUFFIXES]
        others = [file for file in found if file.suffix.lower() not in SUFFIXES]
        if is_delta_table(path):
            return tables, []
        if not tables:
            raise InputError(f"The folder {path} has no CSV, Parquet, Excel or JSON Lines file.")
    elif path.exists() or not glob.has_magic(str(path)):
        return [path], []
    else:
        tables, others = _matching_files(path), []
    folders = {
        parent
        for folder in {f.parent.resolve() for f in tables}
        for parent in (folder, *folder.parents)
    }
    if delta := next(filter(is_delta_table, sorted(folders)), None):
        raise InputError(
            f"{path} takes files from the Delta table {delta}, and those may hold deleted rows. "
            "Give the table's own folder."
        )
    return tables, others


def is_delta_table(path: Path) -> bool:
    """Says whether a folder is a Delta table, where only its log knows which rows still count."""
    return (path / "_delta_log").is_dir()


def partition_values(file: Path) -> dict[str, str | None]:
    """Returns the columns that Hive partitioning keeps in folder names, as in `date=2024-01-01`."""
    folders = takewhile(bool, map(PARTITION.fullmatch, reversed(file.parent.parts)))
    pairs = (folder.groups() for folder in folders if folder)
    return {unquote(key): None if text == NULL_PARTITION else unquote(text) for key, text in pairs}


def _visible_files(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.rglob("*"), key=_natural_key)
        if file.is_file() and not any(map(HIDDEN.match, file.relative_to(folder).parts))
    ]


def _matching_files(pattern: Path) -> list[Path]:
    """A hidden name counts only where the pattern asks for one. A partition gives all its files."""
    asked_for = [part for part in pattern.parts if HIDDEN.match(part)]
    found = set()
    for match in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207
        hidden = filter(HIDDEN.match, match.parts)
        if all(any(fnmatchcase(name, part) for part in asked_for) for name in hidden):
            if match.is_file():
                found.add(match)
            elif PARTITION.fullmatch(match.name):
                found.update(_visible_files(match))
    if not found:
        raise InputError(f"No file matches {pattern}.")
    return sorted(found, key=_natural_key)


def _natural_key(path: Path) -> list[str]:
    """Sorts day9 before day10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
