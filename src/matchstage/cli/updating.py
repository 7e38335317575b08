"""Defines the update command."""

import logging
import time
from pathlib import Path
from typing import Annotated

import typer

from matchstage.cli.fitting import save
from matchstage.cli.options import (
    Device,
    ModelFile,
    ModelOutput,
    Reading,
    Threads,
    check_output,
    reads_catalog,
    reads_logs,
)
from matchstage.data.reading.files import CatalogFile
from matchstage.errors import InputError
from matchstage.machine import limited_to

notes = logging.getLogger(__name__)


@reads_logs
@reads_catalog
def update(
    model: ModelFile,
    output: ModelOutput,
    log: Annotated[Path | None, typer.Argument(metavar="[LOG]", help="New events.")] = None,
    forget: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Erase these users: one id a line.")
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
    *,
    catalog: CatalogFile | None,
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

        old, events, users = ms.load(model, verify=True), None, None
        if log:
            events = unless_empty(lambda: reading.read(log, old.record.choices), reading.force)
        if forget:
            users = read_id_list(forget, old.stored()[0], reading.encoding, "user")
        updated = ms.update(old, events, forget=users, force=reading.force, device=device)
        named = updated.with_catalog(catalog) if catalog else updated
        same = updated is old and named.catalog.same_as(old.catalog)
        if same and output.exists() and output.samefile(model):
            notes.info(f"{output} was not rewritten.")
        else:
            save(named, output, False, started)
