"""Brings a fitted model up to date, without selecting or training it from the start."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from matchstage import machine
from matchstage.data import merging
from matchstage.data.interactions import Interactions, size_in_words
from matchstage.data.reading.catalogs import read_catalog
from matchstage.data.reading.dropped import NoEventsError
from matchstage.data.reading.logs import read
from matchstage.data.summary import describe_outliers
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError, counted
from matchstage.models.auto.fine_tuning import fine_tuned
from matchstage.models.base import Fitted, Job, build_recommender, check_learnable, note_repeats
from matchstage.models.budget import Duration, seconds
from matchstage.models.registry import model_named
from matchstage.models.training.neural import INSTALL_TORCH_HINT, Neural, can_train
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.new_items import note_new_items, with_catalog
from matchstage.recommender.recommender import Recommender

TRAINING_SHARE = 0.05
"""Networks and `content` train again once this share of the events is new to them."""
WHOLE_CATALOG_SHARE = 0.5
"""A catalogue with a smaller share of the items that have events is taken for a list of changes."""

notes = logging.getLogger(__name__)


def unless_empty(reader: Callable[[], Interactions], force: bool) -> Interactions | None:
    """Returns the log that `reader` gives, or None if it has no rows: a day may have no sales.

    A log whose rows are all dropped raises InputError, unless `force` is given.
    """
    try:
        return reader()
    except NoEventsError as error:
        if not force and error.left_out:
            raise InputError(f"{error} To go on without these rows, pass --force.") from error
        notes.warning(f"No event is added. {error}")
        return None


def update(
    model: Recommender,
    log: Any = None,
    *,
    catalog: Any = None,
    where: Mapping[str, Any] | None = None,
    keep: Duration | None = None,
    forget: Iterable[Any] | None = None,
    force: bool = False,
    threads: int | None = None,
    device: str = "cpu",
) -> Recommender:
    """Gives a model new events or a new catalogue, and erases from it. No file is written.

    If other jobs may write the model's file, load, update and save inside `ms.locked(path)`.

    Args:
        model: It is not changed. It needs its histories for `log`, `keep` and `forget`.
        log: New events, as anything that `read` takes or returns. It is read as the model's own
            log was. Events that the model has already are not added again.
        catalog: A file or table of items, all of them or only the new and the changed ones.
        where: Rules that replace the stored ones. {} clears them.
        keep: A time such as "365d". Events that much older than the newest are erased. If
            `catalog` is a whole one, so are the items that it lacks and that have no events left.
        forget: The ids of the users to erase, with their events.
        force: Go on even if most rows of `log` are dropped, or its ids look like another format.
        threads: The most threads to use. The default is every core.
        device: The PyTorch device on which networks train, such as "cuda".

    Returns:
        The updated model, or `model` itself if nothing changed.

    Raises:
        InputError: The model has no histories and needs them, an input cannot be read or does not
            match the model, or no user would be left.
    """
    period = None if keep is None else seconds(keep, "keep")
    fresh = None if catalog is None else read_catalog(catalog, model.catalog.choices, model.catalog)
    items = model.catalog if fresh is None else model.catalog.updated_by(fresh)
    with machine.threads(threads):
        if any(given is not None for given in (log, keep, forget)):
            change = _changed_log(model, items, log, period, forget, force)
            if change is not None:
                items = items.carried_to(change.log)
                if keep is not None and fresh is not None:
                    items = _without_retired(items, fresh.ids)
                return _relearned(model, change, items.with_rules(where), device)
        if (items := items.with_rules(where)).same_as(model.catalog):
            notes.info("Nothing is new, so the model is unchanged.")
            return model
        return with_catalog(model, items)


def _without_retired(items: Catalog, offered: Vocabulary) -> Catalog:
    """Erases the items that have no events and are not `offered`, if that is a whole catalogue."""
    stays, logged = offered.rows(items.ids.tolist()) >= 0, items.ids.logged
    if stays[: len(logged)].mean() < WHOLE_CATALOG_SHARE or stays[len(logged) :].all():
        return items
    rest = items.over(logged.with_new(items.ids.subset(np.flatnonzero(stays))))
    gone = counted(len(items) - len(rest), "item")
    notes.info(f"Erased {gone} with no event left and no row in this catalogue.")
    return rest


class Change(NamedTuple):
    log: Interactions
    """All of the model's events, as they now are."""
    added: int
    applied: list[str]


def _changed_log(
    model: Recommender, items: Catalog, log: Any, keep: float | None,
    forget: Iterable[Any] | None, force: bool,
) -> Change | None:  # fmt: skip
    """Adds, expires and erases events. Returns None if that changes nothing."""
    if model.users is None or model.histories is None:
        raise InputError(
            "This model was saved without histories, so its events cannot be updated. Fit again."
        )
    record, kinds = model.record, model.retriever.kinds
    whole = stored = Interactions(
        model.users, model.items.logged, model.histories, record.choices, kinds=kinds
    )
    new = (
        None
        if log is None
        else unless_empty(lambda: read(log, like=record.choices, force=force), force)
    )
    # Untimed events cannot be told from repeats, so each log is remembered, the fitted one first.
    applied = [] if stored.timed else record.applied or [merging.unordered_digest(stored)]
    # Format 1 files hold the second kind of digest, which depends on the order of the rows.
    digests = [merging.unordered_digest(new), new.digest()] if new and applied else []
    if new and set(digests).isdisjoint(applied):
        if not force:
            merging.check_ids(stored, new, items.ids)
        whole, applied = merging.merged(stored, new), applied + digests[:1]
    expired = 0
    if keep is not None:
        whole, expired = merging.within(whole, stored, keep, force)
        notes.info(f"{expired:,} events have expired.")
    added, gone = len(whole) - len(stored) + expired, np.empty(0, int)
    new_users = int(np.sum(stored.users.rows(whole.users.tolist()) < 0)) if added else 0
    if forget is not None:
        rows = whole.users.find(ids := as_ids(forget, "forget"), whole.choices.verbatim_users)
        gone = np.unique(rows[rows >= 0])
        whole = merging.without(whole, gone) if len(gone) else whole
        if not force:
            merging.check_erased(whole, list(compress(ids, rows < 0)))
        notes.info(f"Erased {len(gone):,} users. {np.sum(rows < 0):,} ids were not in the model.")
    if not (len(gone) or expired) and np.array_equal(whole.kind_counts(), stored.kind_counts()):
        return None
    new_items = int(np.sum(stored.items.rows(whole.items.tolist()) < 0))
    notes.info(f"Added {size_in_words(added, new_users, new_items)}. The model now has {whole!r}.")
    return Change(whole, added, applied)


def _relearned(model: Recommender, change: Change, items: Catalog, device: str) -> Recommender:
    """Fits the tables again, and carries the trained channels and the combiner over."""
    record, (whole, drop_seen) = model.record, _aimed(change.log.sorted(), model)
    rows = model.items.rows(whole.items.tolist())
    earlier = np.where(rows < len(model.items.logged), rows, -1)
    chosen = record.channels or {record.model: record.settings}
    models = [model_named(name)(**settings) for name, settings in chosen.items()]
    untrained = record.untrained + change.added
    train = untrained >= TRAINING_SHARE * len(whole) and any(one.trains for one in models)
    networks = train and any(isinstance(one, Neural) for one in models)
    if networks and not (train := can_train()):
        notes.warning(f"The network is due to train, which needs PyTorch. {INSTALL_TORCH_HINT}")

    def learn(job: Job) -> Fitted:
        channels = [
            one.updated(job, channel, earlier, train)
            for one, channel in zip(models, model.retriever.channels, strict=True)
        ]
        blend = fine_tuned(model, job.log, rows) if change.added else model.retriever.blend
        if networks and train:
            notes.info("Trained the network for one more cycle.")
        note_new_items(model.catalog, items, channels)
        return Fitted(
            channels, record.validation, blend and blend.refreshed(job.log), record.channels
        )

    record = replace(record, choices=whole.choices, untrained=0 if train else untrained)
    record = replace(record, seen="drop" if drop_seen else "keep", applied=change.applied)
    job = Job(whole, drop_seen, record.seed, device, quiet=True)
    return build_recommender(job, learn, record, whole, items)


def _aimed(log: Interactions, model: Recommender) -> tuple[Interactions, bool]:
    """Returns the log with its targets, and whether lists drop every seen item.

    Both stay the model's own, unless new kinds of event give a fresh fit other targets or signals.
    """
    own, asked = model.retriever.kinds, log.kinds.targets if log.kinds.asked else None
    fresh = log.kinds.with_targets(asked, log.kind_counts())
    if (fresh.targets, fresh.has_signals) == (own.targets, own.has_signals):
        check_learnable(log)
        for line in describe_outliers(log):
            notes.info(line)
        return log, model.drops(None)
    if model.retriever.blend is not None:
        notes.warning("The kinds of event have changed. Fit again for the combiner to learn them.")
    return (log := log.aimed_at(asked)), note_repeats(log)
