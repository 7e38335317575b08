"""Turns the options of a list into command-line options, and reads their files."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matchstage.cli.options import spread
from matchstage.errors import InputError, some_of
from matchstage.recommender.request import ID_OPTIONS, OPTIONS
from matchstage.recommender.rules import parse_caps, parse_rules

if TYPE_CHECKING:
    from matchstage.recommender.catalog import Catalog

RULE_SYNTAX = "COLUMN=A,B, COLUMN!=A,B, or COLUMN<N with <, <=, > or >=; repeatable."
TEXT_OPTIONS: dict[str, tuple[str, str, Callable[[list[str]], Any]]] = {
    "where": ("RULE", f"List only items that pass: {RULE_SYNTAX}", parse_rules),
    "max_per": ("COLUMN=N", "At most N items with one value of COLUMN; repeatable.", parse_caps),
}
"""The options that Python takes as data and the command line as texts: metavar, help, parser."""
StoredRules = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="RULE",
        help=f"Store a rule for every list: {RULE_SYNTAX} They replace earlier ones; none clears.",
    ),
]

notes = logging.getLogger(__name__)


def stored_rules(texts: list[str] | None) -> Any:
    """Returns the `where` for a fit or an update: None to keep the stored rules, or new ones."""
    if not texts:
        return None
    return () if [text.lower() for text in texts] == ["none"] else parse_rules(texts)


def takes_options(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's `options` parameter by a flag for each field of `Request` but k."""
    parameters = []
    for name, entry in OPTIONS.items():
        kind, meaning, flag = entry.type, entry.metadata["meaning"], f"--{name.replace('_', '-')}"
        option = typer.Option(flag, help=meaning, case_sensitive=False)
        if name in ID_OPTIONS:
            kind = list[Path] | None
            table = ", or a table with a user column" * (name == "exclude")
            option = typer.Option(flag, help=f"{meaning} One id a line{table}.", metavar="FILE")
        elif name in TEXT_OPTIONS:
            metavar, meaning, _ = TEXT_OPTIONS[name]
            kind, option = list[str] | None, typer.Option(flag, help=meaning, metavar=metavar)
        elif name == "variety":
            option = typer.Option(flag, help=meaning, metavar="0..1", show_default=False)
        if name not in ("k", *left_out):
            about: dict[str, Any] = {
                "default": None if name in TEXT_OPTIONS else entry.default,
                "annotation": Annotated[kind, option],
            }
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, **about))
    return lambda command: spread(command, "options", parameters, dict)


def files_in(options: dict[str, Any]) -> list[Path]:
    return [path for name in ID_OPTIONS for path in options.get(name) or []]


def parsed(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with their rules and caps as data."""
    texts = {name: given for name in TEXT_OPTIONS if (given := options.get(name))}
    return options | {name: TEXT_OPTIONS[name][-1](given) for name, given in texts.items()}


def with_ids(options: dict[str, Any], catalog: Catalog, encoding: str | None) -> dict[str, Any]:
    """Returns the options as Python takes them, with the ids of each file in place of its path."""
    options = parsed(options)
    files = {name: paths for name in ID_OPTIONS if (paths := options.pop(name, None))}
    read = {"only": _ids, "exclude": _exclusions}
    return options | {name: read[name](paths, catalog, encoding) for name, paths in files.items()}


def _exclusions(paths: list[Path], catalog: Catalog, encoding: str | None) -> Any:
    """Reads files of ids, and tables that have a user column."""
    from matchstage.recommender.exclusions import from_tables, has_both_columns, open_table

    tables = {}
    # A pipe can be read only once.
    for path in filter(lambda path: path.is_file() or path.is_dir(), paths):
        # What is no table is a list of ids, whose reader refuses a line of several fields.
        with suppress(InputError):
            if has_both_columns((table := open_table(path, catalog, encoding)).columns, catalog):
                tables[path] = table
    ids = _ids([path for path in paths if path not in tables], catalog, encoding)
    return replace(from_tables([*tables.values()], catalog), for_everyone=ids) if tables else ids


def _ids(paths: list[Path], catalog: Catalog, encoding: str | None) -> list[str]:
    from matchstage.data.reading.lists import read_id_list

    ids = [id_ for path in paths for id_ in read_id_list(path, catalog.ids, encoding)]
    if unknown := [id_ for id_, row in zip(ids, catalog.rows(ids), strict=True) if row < 0]:
        notes.warning(
            f"{len(unknown):,} of the {len(ids):,} ids in {', '.join(map(str, paths))} are not "
            f"items of this model: {some_of(unknown)}."
        )
    return ids
