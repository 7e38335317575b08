"""Fits a model on a cluster, from a log that no single process holds in memory."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from matchstage.arrays import Floats, digest
from matchstage.cluster import counting, training
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import number_items
from matchstage.cluster.shards import dealt
from matchstage.data import recency
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import as_choices
from matchstage.errors import InputError, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.models.base import Fitted, Job, Model, build_recommender, note_repeats
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.training.neural import Neural
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.recommender import Recommender
from matchstage.storage.atomic import scratch_folder


def can_distribute(model: Model) -> bool:
    """Returns whether this model can be fitted on a cluster."""
    return isinstance(model, Cooccurrence | Neural)


def _touches_and_users(part: Interactions) -> Floats:
    users = np.full(len(part.items), len(part.users))
    return np.vstack([part.touches(part.character.half_life), users])


def fit(
    cluster: Cluster,
    model: Model,
    log: Any,
    checkpoint: str | os.PathLike[str],
    *,
    histories: bool = True,
    catalog: Any = None,
    target: str | Iterable[str] | None = None,
    validation: tuple[Any, Any] | None = None,
    index: str = "auto",
    recall: float = RECALL,
    resume: bool = False,
    seed: int = 0,
    device: str = "cpu",
    **reading: Any,
) -> Recommender:
    """Fits `cooccurrence` or a network on a cluster. It takes no budget or limit on threads.

    Args:
        cluster: What `connect` yields.
        model: The model and its settings.
        log: A folder or pattern of Parquet files that every node sees at the same path. Any other
            source that `read` takes is first read whole by this process.
        checkpoint: The file in which a network keeps its progress. Every node must see its folder,
            which also holds the job's temporary files.
        histories: Store the users' events in the model. This process then needs memory for them.
        catalog: A table of items and their names.
        target: The kinds of event that lists should lead to.
        validation: (histories, targets) to stop early on, in place of users held out of the log.
        index: The kind of index to build.
        recall: The share of the exact top 100 that an approximate index must find.
        resume: Continue from `checkpoint`.
        seed: The seed of all random draws.
        device: The PyTorch device on which workers train, such as "cuda".
        **reading: The options of `read`, for `log`.

    Returns:
        The fitted model, which is not saved yet.

    Raises:
        InputError: The model cannot use a cluster, the log cannot be read, or memory is too small.
    """
    if not can_distribute(model):
        raise InputError(f"{model.name} is fitted on one machine. Call its own fit.")
    model.check(validation, index, recall)
    seed, checkpoint = whole_number(seed, "seed", least=0), Path(checkpoint).resolve()
    with scratch_folder(checkpoint) as folder:
        whole, sample = number_items(
            dealt(cluster, log, as_choices(**reading), None, folder), folder
        )
        if histories:
            whole.require_memory_for_histories()
        sample = model.prepared(sample, target)
        items, (whole, cleaned) = Catalog.of(sample, catalog), whole.described_by(sample)
        *touched, users = whole.summed(cluster, _touches_and_users)
        recent = recency.popularity(np.array(touched), users[0])
        job = Job(cleaned, note_repeats(cleaned), seed, device)
        job = model.equipped(job, validation, checkpoint, resume, digest(touched[0]))

        def learn(job: Job) -> Fitted:
            if isinstance(model, Cooccurrence):
                table = counting.table(cluster, model, whole, model.trend_factors(recent))
                return replace(model.fitted(cleaned, table), popularity=recent)
            if not resume:
                Path(checkpoint).unlink(missing_ok=True)
            trained = training.train(cluster, cast(Neural, model), whole, job, folder)
            return replace(trained, popularity=recent)

        stored = whole.gathered().sorted() if histories and whole.share < 1 else sample
        found = build_recommender(job, learn, model.record(job, index, recall), stored, items)
        return found if histories else found.without_histories()
