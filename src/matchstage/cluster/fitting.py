"""A fit from a log that no process holds whole."""

import os
from pathlib import Path
from typing import Any

from matchstage.arrays import digest
from matchstage.cluster import counting, training
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import numbered
from matchstage.cluster.shards import dealt
from matchstage.data import recency
from matchstage.data.reading.lists import read_names
from matchstage.data.reading.logs import as_choices
from matchstage.errors import InputError, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.models.base import Job, Model, note_repeats
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.training.neural import Neural
from matchstage.recommender.recommender import Recommender
from matchstage.storage.atomic import scratch_folder


def spreads(model: Model) -> bool:
    return isinstance(model, Cooccurrence | Neural)


def fit(
    cluster: Cluster,
    model: Model,
    log: Any,
    checkpoint: str | os.PathLike[str],
    *,
    histories: bool = True,
    catalog: Any = None,
    validation: tuple[Any, Any] | None = None,
    index: str = "auto",
    recall: float = RECALL,
    resume: bool = False,
    seed: int = 0,
    device: str = "cpu",
    **reading: Any,
) -> Recommender:
    """As `Model.fit`, with the options of `read` and without a budget or threads.

    Every node must see `log`, and the folder of `checkpoint`, to work in.
    With `histories` the model stores the events, which this process must then have room for.
    """
    if not spreads(model):
        raise InputError(f"{model.name} is fitted on one machine. Call its own fit.")
    model.check(validation, index, recall)
    seed, checkpoint = whole_number(seed, "seed", least=0), Path(checkpoint).resolve()
    with scratch_folder(checkpoint) as folder:
        whole, sample = numbered(dealt(cluster, log, as_choices(**reading), None, folder), folder)
        if histories:
            whole.require_room()
        names = None if catalog is None else read_names(catalog, sample.items, sample.choices)
        touched = whole.summed(cluster, lambda part: part.touches(part.character.half_life))
        recent, sample = recency.popularity(touched, whole.users), model.prepared(sample)
        job = Job(sample, note_repeats(1 - whole.pairs / whole.events), seed, device)
        job = model.equipped(job, validation, checkpoint, resume, digest(touched[0]))
        if isinstance(model, Cooccurrence):
            fitted = model.fitted(sample, counting.table(cluster, model, whole, model.rise(recent)))
        else:
            assert isinstance(model, Neural)
            if not resume:
                checkpoint.unlink(missing_ok=True)
            fitted = training.train(cluster, model, whole, job, folder)
        stored = whole.gathered() if histories and whole.share < 1 else sample
        retriever, record = fitted.retriever(recent), model.record(job, fitted)
        found = Recommender(sample.items, retriever, record, stored.users, stored.histories, names)
        found = found.with_index(index, recall)
        return found if histories else found.without_histories()
