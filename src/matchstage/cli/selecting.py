"""Defines the commands that choose among models and settings: compare and tune."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matchstage.cli.evaluating import AsJson
from matchstage.cli.fitting import DEFAULT_MODEL, Target, model_from, models_from, save
from matchstage.cli.options import (
    Budget,
    Changes,
    ClusterAddress,
    Device,
    LogFile,
    ModelOutput,
    NoHistories,
    Reading,
    Seed,
    Seen,
    Threads,
    check_output,
    connected,
    reads_catalog,
    reads_logs,
    reads_until,
    time_left,
)
from matchstage.cli.request import parsed, takes_options
from matchstage.cli.terminal import print_table, printable
from matchstage.data.reading.files import CatalogFile
from matchstage.machine import limited_to

if TYPE_CHECKING:
    from matchstage.selection.comparison import Comparison

Split = Annotated[
    str,
    typer.Option(metavar="HOW", help="What is held out: users, sessions, last, time or time:30d."),
]


@reads_until
@reads_logs
@reads_catalog
@takes_options("seen", "exclude", "only")
def compare(
    log: LogFile,
    models: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Models besides the baselines. Default: those that suit the log."
        ),
    ] = None,
    changes: Changes = None,
    split: Split = "auto",
    k: Annotated[int, typer.Option("-k", metavar="K", help="Rank the models by NDCG@K.")] = 20,
    seen: Seen = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a report.")] = None,
    target: Target = None,
    as_json: AsJson = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: ClusterAddress = None,
    *,
    options: dict[str, Any],
    catalog: CatalogFile | None,
    reading: Reading,
) -> None:
    """Fit several models on one part of a log, and test them on the rest."""
    if report:
        check_output(report, log, catalog)
    with limited_to(threads), connected(cluster) as workers:
        import matchstage as ms

        names = None if models is None else [name for name in models.split(",") if name.strip()]
        asked = models_from(names or [DEFAULT_MODEL], changes) if changes else names
        found = ms.compare(
            reading.read(log), asked, split=split, k=k, seen=seen, catalog=catalog, target=target,
            seed=seed, device=device, cluster=workers, **parsed(options),
        )  # fmt: skip
    if as_json:
        print(json.dumps(found.as_dict()))
    else:
        show(found)
    if report:
        ms.write_report(found, report)


def show(found: Comparison) -> None:
    """Prints a comparison's verdict and metrics."""
    print(printable(found.verdict))
    header, rows = found.table()
    # There are several tables, so that each fits 80 columns.
    for part in (slice(1, 3), slice(5, None), slice(3, 5)):
        print_table([header[0], *header[part]], [[row[0], *row[part]] for row in rows])
    print(printable(f"{found.scope}. Brackets hold 95% intervals."))


@reads_until
@reads_logs
@reads_catalog
def tune(
    log: LogFile,
    output: ModelOutput,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="`settings` lists them. auto needs --set channels=.")
    ] = DEFAULT_MODEL,
    budget: Budget = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Total. Default: 30, or as --budget allows.")
    ] = None,
    split: Split = "auto",
    changes: Changes = None,
    target: Target = None,
    no_histories: NoHistories = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: ClusterAddress = None,
    *,
    catalog: CatalogFile | None,
    reading: Reading,
) -> None:
    """Search a model's settings, and save the best. A second run continues from MODEL.trials."""
    started = time.monotonic()
    check_output(output, log, catalog)
    check_output(journal := output.with_name(f"{output.name}.trials"), log, catalog)
    with limited_to(threads), connected(cluster) as workers:
        import matchstage as ms

        left, chosen = time_left(budget, started), model_from(model, changes)
        events = reading.read(log)
        fitted = ms.tune(
            events, chosen, budget=left(), trials=trials, split=split, journal=journal, seed=seed,
            catalog=catalog, target=target, device=device, cluster=workers,
        )  # fmt: skip
    save(fitted, output, no_histories, started)
