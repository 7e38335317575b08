"""Fits a model on a cluster, from a log that no single process holds in memory."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from matchstage import machine
from matchstage.arrays import digest
from matchstage.cluster.channels import Learner
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog, number_items
from matchstage.cluster.shards import dealt
from matchstage.cluster.totals import CountedLog
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import as_choices
from matchstage.errors import InputError, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.models.base import (
    LEARNING_SHARE,
    Job,
    Model,
    build_recommender,
    note_repeats,
)
from matchstage.models.budget import Deadline, Duration
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.new_items import note_new_items
from matchstage.recommender.recommender import Recommender
from matchstage.storage.atomic import scratch_folder


def fit(
    cluster: Cluster,
    model: Model,
    log: Any,
    checkpoint: str | os.PathLike[str],
    *,
    histories: bool = True,
    catalog: Any = None,
    where: Mapping[str, Any] | None = None,
    target: str | Iterable[str] | None = None,
    validation: tuple[Any, Any] | None = None,
    index: str = "auto",
    recall: float = RECALL,
    budget: Duration | None = None,
    resume: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    **reading: Any,
) -> Recommender:
    """Fits a model on a cluster. `auto` chooses on a sample of users, in this process.

    Args:
        cluster: What `connect` yields.
        model: The model and its settings.
        log: A folder or pattern of Parquet files that every node sees at the same path. Any other
            source that `read` takes is first read whole by this process.
        checkpoint: The file in which a network keeps its progress. Every node must see its folder,
            which also holds the job's temporary files.
        histories: Store the users' events in the model. This process then needs memory for them.
        catalog: A file or table of the items, with their names and attributes.
        where: Rules on the catalogue's columns that every list obeys. They are stored.
        target: The kinds of event that lists should lead to.
        validation: (histories, targets) to stop early on, in place of users held out of the log.
        index: The kind of index to build.
        recall: The share of the exact top 100 that an approximate index must find.
        budget: A time limit, as text such as "10m", seconds or a timedelta.
        resume: Continue from `checkpoint`.
        seed: The seed of all random draws.
        threads: The most threads that this process uses. By default, every core.
        device: The PyTorch device on which workers train, such as "cuda".
        **reading: The options of `read`, for `log`.

    Returns:
        The fitted model, which is not saved yet.

    Raises:
        InputError: The log or an argument is wrong, or memory or the budget is too small.
    """
    model.check(validation, index, recall)
    deadline = Deadline.after(budget).share(LEARNING_SHARE)
    seed, checkpoint = whole_number(seed, "seed", least=0), Path(checkpoint).resolve()
    with scratch_folder(checkpoint) as folder, machine.threads(threads):
        whole = number_items(dealt(cluster, log, as_choices(**reading), None, folder), folder)
        if histories:
            job_name = f"Storing {whole.events:,} events in the model"
            whole.require_memory_for_events(job_name, "Pass --no-histories.")
        counted, as_read = _counted(cluster, whole, model, target)
        whole, items = counted.whole, Catalog.of(counted, catalog).with_rules(where)
        sample = whole.cleaned(as_read)
        job = Job(sample, note_repeats(counted), seed, device, deadline=deadline, catalog=items)
        job = model.equipped(job, validation, checkpoint, resume, digest(counted.popularity()))
        if not resume:
            # A worker that restarts reads it.
            checkpoint.unlink(missing_ok=True)
        stored = whole.gathered().sorted() if histories and whole.share < 1 else as_read
        job = replace(job, log=counted)
        learn = partial(Learner(counted, sample, folder).learn, model)
        found = build_recommender(job, learn, model.record(job, index, recall), stored, items)
        if not histories:
            record = replace(found.record, extent=whole.extent(cluster))
            found = replace(found, record=record).without_histories()
    note_new_items(None, items, found.retriever.channels)
    return found


def _counted(
    cluster: Cluster, whole: ShardedLog, model: Model, target: str | Iterable[str] | None
) -> tuple[CountedLog, Interactions]:
    """Settles the log's order, limits and targets. Returns it, and its sample as it was read."""
    if not len(sample := whole.gathered(whole.share)):
        raise InputError(
            f"{sample.source} has too few users for a cluster. Fit it without --cluster."
        )
    sample = model.prepared(sample, target)
    counted = CountedLog.of(cluster, whole.changed(choices=sample.choices).described(), target)
    return counted, replace(sample, kinds=counted.kinds)
