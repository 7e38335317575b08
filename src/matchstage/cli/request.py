"""Turns the options of a list into command-line options, and reads their files."""

import logging
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matchstage.cli.options import spread
from matchstage.errors import some_of
from matchstage.recommender.request import ID_OPTIONS, OPTIONS

if TYPE_CHECKING:
    from matchstage.recommender.catalog import Catalog

notes = logging.getLogger(__name__)


def takes_options(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's `options` parameter by a flag for each field of `Request` but k."""
    parameters = []
    for name, entry in OPTIONS.items():
        kind, meaning, flag = entry.type, entry.metadata["meaning"], f"--{name.replace('_', '-')}"
        option = typer.Option(flag, help=meaning, case_sensitive=False)
        if name in ID_OPTIONS:
            kind = list[Path] | None
            option = typer.Option(flag, help=f"{meaning} One id a line.", metavar="FILE")
        if name not in ("k", *left_out):
            about: dict[str, Any] = {
                "default": entry.default,
                "annotation": Annotated[kind, option],
            }
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, **about))
    return lambda command: spread(command, "options", parameters, dict)


def files_in(options: dict[str, Any]) -> list[Path]:
    return [path for name in ID_OPTIONS for path in options.get(name) or []]


def with_ids(options: dict[str, Any], catalog: Catalog, encoding: str | None) -> dict[str, Any]:
    """Returns the options as Python takes them, with the ids of each file in place of its path."""
    files = {name: paths for name in ID_OPTIONS if (paths := options.pop(name, None))}
    return options | {name: _ids(paths, catalog, encoding) for name, paths in files.items()}


def _ids(paths: list[Path], catalog: Catalog, encoding: str | None) -> list[str]:
    from matchstage.data.reading.lists import read_id_list

    ids = [id_ for path in paths for id_ in read_id_list(path, catalog.ids, encoding)]
    if unknown := [id_ for id_, row in zip(ids, catalog.rows(ids), strict=True) if row < 0]:
        notes.warning(
            f"{len(unknown):,} of the {len(ids):,} ids in {', '.join(map(str, paths))} are not "
            f"items of this model: {some_of(unknown)}."
        )
    return ids
