"""A fitted model brought up to date, without choosing or training from the start."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from matchstage import machine
from matchstage.data import merging
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import NoEventsError
from matchstage.errors import InputError
from matchstage.models.auto.examples import traits
from matchstage.models.auto.nudging import nudged
from matchstage.models.base import Fitted, Job
from matchstage.models.registry import model_named
from matchstage.models.training.neural import GET_TORCH, Neural, can_train
from matchstage.recommender.indexing import has_vectors
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.recommender import Recommender

TRAINING_SHARE = 0.05
"""Networks train again once this share of the events is new to them."""

notes = logging.getLogger(__name__)


def unless_empty(read: Callable[[], Interactions]) -> Interactions | None:
    """A day with no sales is no reason for a nightly job to fail."""
    try:
        return read()
    except NoEventsError as error:
        notes.warning(f"No event is added. {error}")
        return None


def update(
    model: Recommender,
    log: Any = None,
    *,
    forget: Iterable[Any] | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Recommender:
    """The model with the events of `log` added and the users in `forget` erased.

    Events that it has already are not added again, and with no change the model itself is returned.
    """
    if model.users is None or model.histories is None:
        raise InputError(
            "This model was saved without histories, so it cannot be updated. Fit again."
        )
    record = model.record
    whole = stored = Interactions(model.users, model.items, model.histories, record.choices)
    new = None if log is None else unless_empty(lambda: model.read(log))
    if new is not None and (digest := new.digest()) not in record.applied:
        whole = merging.merged(stored, new)
        # Untimed events cannot be told from repeats, so the log that brought them is remembered.
        record = record if stored.timed else replace(record, applied=[*record.applied, digest])
    added, gone = len(whole) - len(stored), np.empty(0, int)
    if forget is not None:
        rows = whole.users.find(as_ids(forget, "forget"), whole.choices.verbatim_users)
        gone = np.unique(rows[rows >= 0])
        notes.info(f"Erased {len(gone):,} users. {np.sum(rows < 0):,} ids were no user's.")
        whole = merging.without(whole, gone) if len(gone) else whole
    if not added and not len(gone):
        notes.info("Nothing is new, so the model is unchanged.")
        return model
    earlier = model.items.rows(whole.items.tolist())
    notes.info(f"Added {added:,} events and {np.sum(earlier < 0):,} items, which makes {whole!r}.")

    chosen = record.channels or {record.model: record.settings}
    models = [model_named(name)(**settings) for name, settings in chosen.items()]
    untrained = record.untrained + added
    train = untrained >= TRAINING_SHARE * len(whole) and any(isinstance(m, Neural) for m in models)
    if train and not (train := can_train()):
        notes.warning(
            f"The network is due to train on the new events, which needs PyTorch. {GET_TORCH}"
        )
    with machine.threads(threads):
        job = Job(whole, model.drops(None), record.seed, device, quiet=True)
        channels = [
            one.updated(job, channel, earlier, train)
            for one, channel in zip(models, model.retriever.channels, strict=True)
        ]
        blend = nudged(model, whole, earlier) if added else model.retriever.blend
        blend = blend and replace(blend, traits=traits(whole))
        record = replace(record, choices=whole.choices, untrained=0 if train else untrained)
        retriever = Fitted(channels, {}, blend).retriever(whole.recent)
        names = model.names and model.names.picked(earlier)
        updated = Recommender(whole.items, retriever, record, whole.users, whole.histories, names)
        if train:
            notes.info("The network has trained for a cycle.")
        vectors = any(map(has_vectors, channels))
        return updated.with_index(record.index, record.recall) if vectors else updated
