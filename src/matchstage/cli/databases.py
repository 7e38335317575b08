"""Lets a command take a database's URL wherever it takes a log, a catalogue or an output."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from matchstage.data.databases.address import Database, is_url
from matchstage.errors import InputError

type Command = Callable[..., None]
CATALOG = "catalog_path"
"""The parameter that `reads_catalog` adds for --catalog."""
DATABASE_ARGUMENT = re.compile(r"(?:(--[\w-]+)=|(-\w))?((?!https?:)[a-z][\w+:]+://.*)", re.I | re.S)


class _MaskedUrl(str):
    """Reads as a URL without its password, and keeps the whole one for `taking_urls`."""

    url: str


def masked(arguments: list[str]) -> Iterator[str]:
    """Yields the arguments with passwords hidden, so that no error about a URL shows one."""
    for argument in arguments:
        found = DATABASE_ARGUMENT.fullmatch(argument)
        if not found or not (database := Database(found[3])).passwords:
            yield argument
            continue
        yield from filter(None, found.groups()[:2])
        text = _MaskedUrl(database)
        text.url = database.url
        yield text


def with_parameters(
    command: Command, parameters: list[inspect.Parameter], convert: Callable[[dict[str, Any]], Any]
) -> Command:
    """Gives a command other parameters. `convert` changes their values, in place, to its own."""

    @functools.wraps(command)
    def converted(**given: Any) -> None:
        convert(given)
        command(**given)

    converted.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    converted.__annotations__ = {p.name: p.annotation for p in parameters}
    return converted


def text_option(name: str, flag: str, metavar: str, meaning: str) -> inspect.Parameter:
    """Returns a parameter for an option that takes text and may be left out."""
    annotation = Annotated[str | None, typer.Option(flag, metavar=metavar, help=meaning)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def taking_urls(parameter: inspect.Parameter) -> inspect.Parameter:
    """Returns a parameter that gives a Path or a Database. As a Path, a URL would lose a slash."""
    about = copy(parameter.annotation.__metadata__[0])
    about.parser = _path_or_database
    return parameter.replace(annotation=Annotated[Any, about])


def _path_or_database(text: str) -> Path | Database:
    whole = text.url if isinstance(text, _MaskedUrl) else text
    return Database(whole) if is_url(whole) else Path(whole)


def with_queries(command: Command) -> Command:
    """Lets each LOG of a command and its --catalog be a URL, and adds options for their queries."""
    own = dict(inspect.signature(command).parameters)
    sources = [name for name, one in own.items() if name == CATALOG or _is_log(one)]
    flags = {name: f"--{name.removesuffix('_path').replace('_', '-')}" for name in sources}
    options = [name for name in sources if name != "log"] if len(sources) > 1 else []
    added = [
        text_option(f"{name}_query", f"{flags[name]}-query", "SQL", f"For a {flags[name]} URL.")
        for name in options
    ]
    meaning = "The rows to read from a URL such as postgresql://host/shop or sqlite:///shop.db."
    added.append(text_option("reading_query", "--query", "SQL", meaning))

    def attach_queries(given: dict[str, Any]) -> None:
        queries = {name: given.pop(f"{name}_query") for name in options}
        urls = [name for name in sources if isinstance(given[name], Database)]
        for name, query in queries.items():
            if query and name not in urls:
                raise InputError(f"{flags[name]}-query needs a database's URL as {flags[name]}.")
        lacking = [name for name in urls if not queries.get(name)]
        if shared := given.pop("reading_query"):
            if not lacking:
                raise InputError("--query needs a database's URL, such as sqlite:///shop.db.")
            queries[lacking.pop(0)] = shared
            if lacking:
                flag = flags[lacking[0]]
                raise InputError(f"--query serves one URL. Give {flag} its {flag}-query.")
        given.update({name: replace(given[name], query=queries.get(name)) for name in urls})

    changed = [taking_urls(one) if name in sources else one for name, one in own.items()]
    return with_parameters(command, [*changed, *added], attach_queries)


def _is_log(parameter: inspect.Parameter) -> bool:
    about = getattr(parameter.annotation, "__metadata__", [None])[0]
    return getattr(about, "metavar", None) in ("LOG", "[LOG]")
