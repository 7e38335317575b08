"""The update command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from matchstage.cli.fitting import save
from matchstage.cli.options import (
    Catalog,
    Device,
    ModelFile,
    ModelOutput,
    Reading,
    Threads,
    check_output,
    limited_to,
    reads_logs,
)
from matchstage.errors import InputError


@reads_logs
def update(
    model: ModelFile,
    output: ModelOutput,
    log: Annotated[Path | None, typer.Argument(metavar="[LOG]", help="New events.")] = None,
    forget: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Erase these users: one id a line.")
    ] = None,
    catalog: Catalog = None,
    threads: Threads = None,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Add new events to a model, or erase users from it. -o may name the model itself."""
    started = time.monotonic()
    if log is None and forget is None and catalog is None:
        raise InputError("Give a LOG of new events, or --forget FILE.")
    check_output(output, log, forget, catalog)
    with limited_to(threads):
        import matchstage as ms
        from matchstage.data.reading.lists import read_id_list
        from matchstage.models.updating import unless_empty

        fitted = ms.load(model, verify=True)
        events = unless_empty(lambda: reading.read(log, fitted.record.choices)) if log else None
        users = (
            read_id_list(forget, fitted.stored()[0], reading.encoding, "user") if forget else None
        )
        fitted = ms.update(fitted, events, forget=users, device=device)
        save(fitted.with_catalog(catalog) if catalog else fitted, output, False, started)
