"""Defines the commands that read a model and write files: index and export."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from matchstage.cli.options import (
    IndexName,
    ModelFile,
    ModelOutput,
    Recall,
    Threads,
    check_output,
)
from matchstage.machine import limited_to

notes = logging.getLogger(__name__)


def index(
    model: ModelFile,
    output: ModelOutput,
    kind: IndexName = "auto",
    recall: Recall = 0.95,
    threads: Threads = None,
) -> None:
    """Give a model another index, calibrated to a recall. -o may name the model itself."""
    check_output(output)
    with limited_to(threads):
        from matchstage.recommender.recommender import load

        load(model, verify=True).with_index(kind, recall).save(output)
    notes.info(f"Saved {output} ({output.stat().st_size / 1e6:,.1f} MB).")


def export(
    model: ModelFile,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
) -> None:
    """Write networks, item vectors, tables and ids as plain files. Histories are never written."""
    from matchstage.recommender.recommender import load

    notes.info(f"Wrote to {folder}: {', '.join(load(model, verify=True).export(folder))}.")
