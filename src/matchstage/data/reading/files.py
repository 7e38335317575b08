"""The files that a path stands for: itself, a folder's, or a pattern's."""

import glob
import re
from pathlib import Path

from matchstage.errors import InputError

SUFFIXES = (
    ".csv", ".tsv", ".txt", ".dat", ".gz", ".parquet", ".pq", ".jsonl", ".ndjson", ".json",
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods",
)  # fmt: skip
HIDDEN = (".", "_", "~$")
"""How the system's, Spark's and Excel's own files begin."""


def files_of(path: Path) -> tuple[list[Path], list[Path]]:
    """In the order of their names. Then the files of a folder that are no kind of table."""
    if path.is_dir():
        found = [
            file
            for file in sorted(path.rglob("*"), key=_in_order)
            if file.is_file()
            and not any(p.startswith(HIDDEN) for p in file.relative_to(path).parts)
        ]
        tables = [file for file in found if file.suffix.lower() in SUFFIXES]
        if not tables:
            raise InputError(f"The folder {path} has no CSV, Parquet, Excel or JSON Lines file.")
        return tables, [file for file in found if file.suffix.lower() not in SUFFIXES]
    if path.exists() or not glob.has_magic(str(path)):
        return [path], []
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (found := [m for m in matches if m.is_file() and not m.name.startswith("~$")]):
        raise InputError(f"No file matches {path}.")
    return sorted(found, key=_in_order), []


def _in_order(path: Path) -> list[str]:
    """day9 comes before day10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
