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
    reads_until,
)
from matchstage.cli.request import StoredRules, stored_rules
from matchstage.data.reading.files import CatalogFile
from matchstage.errors import InputError
from matchstage.machine import limited_to

notes = logging.getLogger(__name__)


@reads_until
@reads_logs
@reads_catalog
def update(
    model: ModelFile,
    output: ModelOutput,
    log: Annotated[Path | None, typer.Argument(metavar="[LOG]", help="New events.")] = None,
    forget: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Erase these users: one id a line.")
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Erase events this much older than the newest: 365d."),
    ] = None,
    where: StoredRules = None,
    threads: Threads = None,
    device: Device = "cpu",
    *,
    catalog: CatalogFile | None,
    reading: Reading,
) -> None:
    """Give a model new events, a catalogue or rules, or erase from it. -o may name the model."""
    started = time.monotonic()
    if not (log or catalog or where or keep or forget):
        raise InputError("Give a LOG of new events, or --catalog, --where, --keep or --forget.")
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
        updated = ms.update(
            old, events, catalog=catalog, where=stored_rules(where), keep=keep, forget=users,
            force=reading.force, device=device,
        )  # fmt: skip
        if updated is old and output.exists() and output.samefile(model):
            notes.info(f"{output} was not rewritten.")
        else:
            save(updated, output, False, started)
