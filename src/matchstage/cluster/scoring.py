"""Writes a list for every user of a log, or of a model, to a folder of Parquet files."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchstage.cluster.connection import Cluster
from matchstage.cluster.shards import ROWS_A_TASK, TASKS_A_CORE, dealt
from matchstage.data.interactions import Interactions
from matchstage.data.reading.files import files_of
from matchstage.data.reading.logs import as_choices
from matchstage.data.summary import describe_choices
from matchstage.errors import InputError
from matchstage.models.devices import on_device
from matchstage.recommender.handover import Handover
from matchstage.recommender.many import Owners, list_tables, numbered, refuse_unknown
from matchstage.recommender.recommender import Recommender, from_tree, load
from matchstage.recommender.request import OPTIONS, Request, documents_options
from matchstage.storage import archive
from matchstage.storage.atomic import copy_permissions, scratch_folder, sync_folder, write_parquet
from matchstage.storage.temporary import tracking_output

type Tables = Callable[[Recommender, Owners, Request], Iterator[pl.DataFrame]]
LIST_FILE = re.compile(r"lists-\d+-\d+\.parquet")
notes = logging.getLogger(__name__)


class Written(NamedTuple):
    """What one task did."""

    files: list[str]
    users: int
    known_events: int = 0
    unknown_events: int = 0
    example_item: str = ""


@documents_options
def recommend(
    cluster: Cluster,
    model: str | os.PathLike[str],
    histories: Any,
    output: str | os.PathLike[str],
    k: int = 20,
    *,
    device: str = "cpu",
    **options: Any,
) -> None:
    """Runs `recommend_many` on a cluster, and writes the lists to a folder of Parquet files.

    Args:
        cluster: What `connect` yields.
        model: The model's file.
        histories: A log of the users to recommend for, or None for the model's stored users.
        output: The folder to write. It replaces only an earlier folder of lists. Every node must
            see its parent folder, and `histories`, at the same paths.
        {options}
        device: The PyTorch device that searches a network's items.
        **options: Those of `read` too, for `histories`.

    Raises:
        InputError: The model or the log cannot be read, or `output` holds something else.
    """
    write_tables(cluster, model, histories, output, k, device, options, lambda _: list_tables)


def candidates(
    cluster: Cluster,
    model: str | os.PathLike[str],
    histories: Any,
    output: str | os.PathLike[str],
    k: int = 200,
    *,
    targets: Any = None,
    device: str = "cpu",
    **options: Any,
) -> None:
    """Runs `Recommender.candidates` on a cluster, and writes a folder of Parquet files.

    `targets` is a log for the labels, which this machine reads. The other arguments and the errors
    are those of `recommend`.
    """

    def tables_of(fitted: Recommender) -> Tables:
        handover = Handover.of(fitted, targets)
        if histories is None:
            handover.check_users(fitted.stored()[0])
        return handover.tables

    write_tables(cluster, model, histories, output, k, device, options, tables_of)


def write_tables(
    cluster: Cluster, model: str | os.PathLike[str], histories: Any,
    output: str | os.PathLike[str], k: int, device: str, options: dict[str, Any],
    tables_of: Callable[[Recommender], Tables],
) -> None:  # fmt: skip
    """Works as `recommend`, for any tables. `tables_of` runs here, and its result in the tasks."""
    output = Path(output)
    _check_folder(output)
    if isinstance(histories, str | os.PathLike) and (
        output.resolve().is_relative_to(Path(histories).resolve())
        or any(output.resolve() in file.resolve().parents for file in files_of(Path(histories))[0])
    ):
        raise InputError(f"-o {output} is or lies in the log's folder. Choose another name.")
    filters = {name: options.pop(name) for name in OPTIONS.keys() & options}
    with tracking_output(Path(model), output), scratch_folder(output) as folder:
        # Tasks must all see one model, even if its file is replaced meanwhile.
        copy, written = Path(shutil.copyfile(model, folder / "model")), folder / "written"
        fitted = load(copy)
        request, tables = fitted.request(k, filters), tables_of(fitted)
        written.mkdir()

        def write(shard: int, chosen: Recommender, owners: Owners) -> list[str]:
            names = []
            for at, table in enumerate(tables(chosen, owners, request)):
                names.append(f"lists-{shard:05}-{at:04}.parquet")
                write_parquet(table, written / names[-1], private=False)
            return names

        def of_stored(shard: int) -> Written:
            chosen = _loaded(copy, device)
            users, events = chosen.stored()
            rows = np.arange(len(users) * shard // count, len(users) * (shard + 1) // count)
            owners = Owners(users.subset(rows), events.take(rows))
            return Written(write(shard, chosen, owners), len(rows))

        def of_log(shard: int, log: Interactions) -> Written:
            chosen = _loaded(copy, device)
            owners, example = numbered(chosen, chosen.read(log)), log.items.take(np.arange(1))[0]
            known = len(owners.histories.items)
            names = write(shard, chosen, owners)
            return Written(names, len(log.users), known, len(log) - known, example)

        if histories is None:
            users, events = fitted.stored()
            count = max(len(events.items) // ROWS_A_TASK, TASKS_A_CORE * cluster.width(device))
            count = min(count, len(users))
            found = cluster.map(of_stored, range(count), device)
        else:
            shards = dealt(cluster, histories, as_choices(**options), fitted.record.choices, folder)
            found = shards.map(of_log, device)
            for line in describe_choices(shards.choices, shards.events, shards.left_out):
                notes.info(line)
        names, listed, known, unknown, examples = zip(*found, strict=True)
        if not (any(known) or options.get("force")):
            refuse_unknown(sum(unknown), "the histories", examples[0])
        _publish(folder, written, [name for some in names for name in some], output)
    if sum(unknown):
        notes.warning(f"Skipped {sum(unknown):,} events of items that the model does not know.")
    notes.info(f"Wrote lists for {sum(listed):,} users to the folder {output}.")


@lru_cache(maxsize=1)
def _loaded(path: Path, device: str) -> Recommender:
    """Opens the job's copy of the model once a worker. A node's workers share its memory."""
    return on_device(from_tree(archive.read(path, shared=True), path), device)


def _check_folder(output: Path) -> None:
    if output.exists() and not (
        output.is_dir() and all(LIST_FILE.fullmatch(file.name) for file in output.iterdir())
    ):
        raise InputError(
            f"On a cluster, -o is a folder of Parquet files, and {output} holds something else. "
            "Choose another name."
        )


def _publish(folder: Path, written: Path, names: list[str], output: Path) -> None:
    """Moves the files that finished tasks reported to `output`, and no killed task's draft."""
    _check_folder(output)
    output, complete, earlier = output.resolve(), folder / "complete", folder / "earlier"
    complete.mkdir()
    for name in names:
        (written / name).rename(complete / name)
    sync_folder(complete)
    # Two folders cannot be swapped in one step. The earlier one is removed with the work folder.
    try:
        if output.exists():
            copy_permissions(output, complete)
            output.rename(earlier)
        complete.rename(output)
    finally:
        if earlier.exists() and not output.exists():
            earlier.rename(output)
    sync_folder(output.parent)
