"""Makes lists for many users, a batch at a time."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError, some_of
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.request import Ids, Request
from matchstage.recommender.results import lists_table
from matchstage.recommender.retriever import batches
from matchstage.recommender.selecting import Lists

if TYPE_CHECKING:
    import polars as pl

    from matchstage.recommender.recommender import Recommender

notes = logging.getLogger(__name__)


class Owners(NamedTuple):
    """Those who get a list, each with a history in the model's item numbers."""

    ids: Vocabulary
    histories: Histories
    order: Ints | None = None
    """The order of the lists, if not that of the ids."""


class ListBatch(NamedTuple):
    users: list[str]
    histories: Histories
    lists: Lists


def list_batches(model: Recommender, owners: Owners, request: Request) -> Iterator[ListBatch]:
    """Yields the lists in batches that fit in little memory. There is always one batch."""
    if request.per_user is not None:
        request.per_user.note_strangers([owners.ids, model.users])
    order = owners.ids.natural_order() if owners.order is None else owners.order
    for part in batches(owners.histories.lengths[order], min(request.k, len(model.items))):
        users, histories = owners.ids.take(order[part]), owners.histories.take(order[part])
        yield ListBatch(users, histories, model.top_k(histories, request, users))


def list_tables(model: Recommender, owners: Owners, request: Request) -> Iterator[pl.DataFrame]:
    """Yields the same batches as tables."""
    for users, _, lists in list_batches(model, owners, request):
        yield lists_table(lists, users, model.catalog, model.retriever.sources)


def owners_of(
    model: Recommender, log: Any, users: Ids | None = None, force: bool = False
) -> Owners:
    """Returns the users of a log, or with no log the stored ones. `users` picks some of them."""
    if log is None:
        owners = Owners(*model.stored())
    else:
        check_known(model, log := model.read(log), force)
        owners = numbered(model, log)
    if users is None:
        return owners
    ids = list(dict.fromkeys(as_ids(users, "users")))
    rows = owners.ids.find(ids, model.record.choices.verbatim_users)
    if unknown := [id_ for id_, row in zip(ids, rows.tolist(), strict=True) if row < 0]:
        notes.warning(
            f"{len(unknown):,} users have no history, and get the fallback: {some_of(unknown)}."
        )
    chosen, places = Vocabulary.number(ids)
    histories = owners.histories.take(rows[np.unique(places, return_index=True)[1]])
    return Owners(chosen, histories, places)


def numbered(model: Recommender, log: Interactions) -> Owners:
    """Returns a log's users, without their events of items that the model does not know."""
    rows = model.catalog.rows(log.items.tolist())
    histories = model.retriever.kinds.adopt(log.histories, log.kinds).renumbered(rows)
    if (rows < 0).any():
        notes.warning(
            f"Skipped {len(log) - len(histories.items):,} events of items that the model "
            f"does not know, such as {log.items.take(np.flatnonzero(rows < 0)[:1])[0]}. "
            f"{np.sum(histories.lengths == 0):,} users had no other, and get the fallback."
        )
    return Owners(log.users, histories)


def check_known(model: Recommender, log: Interactions | None, force: bool) -> None:
    """Refuses a large log of which the model knows no item: its ids are in another format."""
    if log is None or force:
        return
    if (model.catalog.rows(ids := log.items.tolist()) < 0).all():
        refuse_unknown(len(log), log.source, ids[0])


def refuse_unknown(events: int, source: str, example: str) -> None:
    """Raises InputError for a log with no known item, unless it is too small to tell why."""
    from matchstage.data.merging import MANY_EVENTS

    if events >= MANY_EVENTS:
        raise InputError(
            f"The model knows no item of {source}, such as {example[:40]!r}, so everyone would get "
            "the popular items. Correct the ids, or pass --force."
        )
