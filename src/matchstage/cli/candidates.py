"""Defines the candidates command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from matchstage.cli import output as lists
from matchstage.cli.options import (
    ClusterAddress,
    Device,
    ModelFile,
    Reading,
    Threads,
    check_output,
    check_period,
    connected,
    placed,
    reads_logs,
    reads_since,
    reads_until,
)
from matchstage.cli.output import TableOutput, writes_tables
from matchstage.cli.recommending import Count
from matchstage.cli.request import files_in, takes_options, with_ids
from matchstage.errors import InputError
from matchstage.machine import limited_to


@writes_tables
@reads_since
@reads_until
@reads_logs
@takes_options()
def candidates(
    model: ModelFile,
    everyone: Annotated[bool, typer.Option("--all", help="Every user of the fitted log.")] = False,
    histories: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Every user of this log.")
    ] = None,
    k: Count = 200,
    targets: Annotated[
        Path | None, typer.Option(metavar="LOG", help="What the users did later, for a label.")
    ] = None,
    output: TableOutput = None,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: ClusterAddress = None,
    *,
    options: dict[str, Any],
    reading: Reading,
) -> None:
    """List each user's top items with their features, for a ranker to learn from or to order."""
    if everyone == (histories is not None):
        raise InputError("Say whose candidates, with one of --all and --histories.")
    check_period(reading, histories, targets)
    folder = lists.as_folder(output)
    if cluster and folder is None:
        raise InputError("--cluster takes -o FOLDER for Parquet files.")
    if output and not cluster:
        check_output(output, model, histories, targets, *files_in(options))
        lists.check_format(output)
    with limited_to(threads):
        import matchstage as ms

        fitted = ms.load(model)
        options, like = with_ids(options, fitted.catalog, reading.encoding), fitted.record.choices
        options["targets"] = reading.read(targets, like, as_targets=True) if targets else None
        if cluster and folder:
            with connected(cluster) as workers:
                options |= reading.options()
                ms.cluster.candidates(
                    workers, model, histories, folder, k, device=device, **options
                )
            return
        log, fitted = reading.read(histories, like) if histories else None, placed(fitted, device)
        lists.write(fitted.candidate_batches(log, k, force=reading.force, **options), output)
