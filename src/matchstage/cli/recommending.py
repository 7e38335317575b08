"""The commands that make lists: recommend, similar, audience, explain and interests."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from matchstage.cli import output as lists
from matchstage.cli.options import (
    ClusterAddress,
    Device,
    ModelFile,
    Reading,
    Seen,
    Threads,
    check_output,
    connected,
    placed,
    reads_logs,
)
from matchstage.cli.output import TableOutput, writes_tables
from matchstage.cli.request import files_in, takes_options, with_ids
from matchstage.data.databases.address import Table
from matchstage.errors import InputError
from matchstage.machine import limited_to
from matchstage.recommender.request import SimilarKind
from matchstage.recommender.rules import cells

if TYPE_CHECKING:
    from matchstage.recommender.recommender import Recommender
    from matchstage.recommender.results import Explanation, Hits

notes = logging.getLogger(__name__)

Items = Annotated[list[str] | None, typer.Option(metavar="A,B,C", help="A history, oldest first.")]
Events = Annotated[
    list[str] | None,
    typer.Option(metavar="KIND,KIND", help="The kind of each of --items, or one for all."),
]
Times = Annotated[
    list[str] | None,
    typer.Option(metavar="T,T", help="The time of each of --items, or one for all."),
]
User = Annotated[str | None, typer.Option(metavar="U", help="A user of the fitted log.")]
Count = Annotated[int, typer.Option("-k", min=1, metavar="K", help="The length of a list.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="OUT", help="A .csv, .parquet or .jsonl file."),
]


@writes_tables
@reads_logs
@takes_options()
def recommend(
    model: ModelFile,
    items: Items = None,
    events: Events = None,
    times: Times = None,
    user: User = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user of the fitted log.")] = False,
    histories: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Every user of this log.")
    ] = None,
    k: Count = 20,
    output: TableOutput = None,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: ClusterAddress = None,
    *,
    options: dict[str, Any],
    reading: Reading,
) -> None:
    """List the top items for a history, a user, or many users."""
    single = items is not None or user is not None
    if single + everyone + (histories is not None) != 1:
        raise InputError(
            "Say whom to recommend for, with one of --items, --user, --all and --histories."
        )
    if (events or times) and items is None:
        raise InputError("--events and --times describe --items. Give those too.")
    folder = lists.as_folder(output)
    if cluster and (single or folder is None):
        raise InputError("--cluster takes --histories or --all, and -o FOLDER for Parquet files.")
    with limited_to(threads):
        file = None if cluster else output
        fitted, filters = _open(model, options, file, histories, reading.encoding)
        if cluster and folder:
            import matchstage as ms

            with connected(cluster) as workers:
                filters |= reading.options()
                ms.cluster.recommend(workers, model, histories, folder, k, device=device, **filters)
            return
        fitted = placed(fitted, device)
        if single:
            hits = fitted.recommend(_history(items, events, times), k, user=user, **filters)
            _write_one(hits, user, output)
        else:
            log = reading.read(histories, fitted.record.choices) if histories else None
            lists.write(fitted.recommend_batches(log, k, force=reading.force, **filters), output)


@writes_tables
@takes_options("seen")
def similar(
    model: ModelFile,
    item: Annotated[str | None, typer.Argument(metavar="[ITEM]", help="An item's id.")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every item; `user` holds the one asked about.")
    ] = False,
    kind: Annotated[
        SimilarKind | None,
        typer.Option(
            case_sensitive=False,
            help="Substitutes, or what goes in the same basket. Default: the model's own list.",
        ),
    ] = None,
    k: Count = 20,
    output: TableOutput = None,
    threads: Threads = None,
    *,
    options: dict[str, Any],
) -> None:
    """List the items that go with one item, or with each."""
    if every == (item is not None):
        raise InputError("Give an ITEM or --all, and not both.")
    with limited_to(threads):
        fitted, filters = _open(model, options, output)
        if every:
            lists.write(fitted.similar_batches(k, kind=kind, **filters), output)
        else:
            _write_one(fitted.similar(item, k, kind=kind, **filters), item, output)


@writes_tables
def audience(
    model: ModelFile,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An item's id. It may be new.")],
    k: Annotated[
        int, typer.Option("-k", min=1, metavar="K", help="The most users to list.")
    ] = 1_000,
    seen: Annotated[
        Literal["keep", "drop"] | None,
        typer.Option(
            case_sensitive=False,
            help="Whether users who have ITEM may be listed. Default: the rule that `fit` printed.",
        ),
    ] = None,
    output: TableOutput = None,
    threads: Threads = None,
) -> None:
    """List the users who are most likely to take ITEM next."""
    with limited_to(threads):
        fitted, _ = _open(model, {}, output)
        lists.write([fitted.audience(item, k, seen=seen)], output)


def explain(
    model: ModelFile,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item that was recommended.")],
    items: Items = None,
    events: Events = None,
    times: Times = None,
    user: User = None,
    k: Count = 10,
    seen: Seen = None,
    output: Output = None,
) -> None:
    """List the items of a history without which ITEM's score would fall most."""
    if items is None and user is None:
        raise InputError("Say whose recommendation, with --items or --user.")
    fitted, _ = _open(model, {}, output)
    found = fitted.explain(item, _history(items, events, times), k, user=user, seen=seen)
    _note_unknown(found, user, found.score is None and not found.new)
    names = fitted.catalog.names_of(fitted.catalog.rows([found.item])) or []
    subject = " ".join([found.item, *names]).strip() + " is new, and" * found.new
    if found.score is not None:
        notes.info(f"{subject} scores {found.score:.4f}.")
    elif found.new:
        notes.warning(f"{subject} only the fallback can list it here, so it has no score.")
    lists.write([found.table(named=fitted.catalog.names is not None)], output)


@takes_options("max_per", "variety")
def interests(
    model: ModelFile,
    items: Items = None,
    events: Events = None,
    times: Times = None,
    user: User = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="The most interests to show.")] = 3,
    k: Count = 5,
    output: Output = None,
    *,
    options: dict[str, Any],
) -> None:
    """List a session's separate interests, by a matrix model, each with its top items."""
    if items is None and user is None:
        raise InputError("Say whose interests, with --items or --user.")
    from matchstage.recommender.results import interests_table

    fitted, filters = _open(model, options, output)
    found = fitted.interests(_history(items, events, times), k, user=user, count=count, **filters)
    if not found:
        notes.warning(
            "No interests: the history has no known item, or its matrix no positive eigenvalue."
        )
    lists.write([interests_table(found, named=fitted.catalog.names is not None)], output)


def _history(
    items: list[str] | None, events: list[str] | None, times: list[str] | None
) -> list[Any]:
    ids = [id_ for id_ in cells(items or []) if id_.strip()]
    columns: dict[str, list[Any]] = {"item": ids}
    for field, given in (("event", events), ("time", times)):
        if given:
            values = [cell.strip() or None for cell in cells(given)]
            if len(values) not in (1, len(ids)):
                raise InputError(
                    f"--{field}s has {len(values)} values for {len(ids)} items. Give one for each."
                )
            columns[field] = values * (len(ids) // len(values))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _open(
    model: Path, options: dict[str, Any], output: Path | Table | None,
    histories: Path | None = None, encoding: str | None = None,
) -> tuple[Recommender, dict[str, Any]]:  # fmt: skip
    """Checks the output's name, and returns the model and the options as Python takes them."""
    from matchstage.recommender.recommender import load

    if output:
        check_output(output, model, histories, *files_in(options))
        lists.check_format(output)
    fitted = load(model)
    return fitted, with_ids(options, fitted.catalog, encoding)


def _write_one(hits: Hits, owner: str | None, output: Path | Table | None) -> None:
    _note_unknown(hits, owner, hits.fallback)
    lists.write([hits.table(owner and owner.strip().encode(errors="replace").decode())], output)


def _note_unknown(found: Hits | Explanation, user: str | None, fallback: bool) -> None:
    from matchstage.recommender.results import skipped

    if found.unknown_user:
        notes.warning(f"The model does not know the user {str(user)[:40]!r}.")
    if unknown := found.unknown:
        notes.warning(skipped(unknown))
    if fallback:
        notes.warning(
            "The model knows nothing of this history, so it gets popular items (the fallback)."
        )
