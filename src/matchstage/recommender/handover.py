"""Hands lists over to a ranker: every listed item with its features by name, and a label."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.index.base import NO_ITEM
from matchstage.index.batches import split_for_threads
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.candidates import DEPTH, Candidates, Retrieved
from matchstage.recommender.describing import Describer
from matchstage.recommender.features import IS_NEW, OF_CANDIDATE, OF_QUERY
from matchstage.recommender.fitted_log import fitted_log, note_leak
from matchstage.recommender.many import Owners, list_batches, owners_of
from matchstage.recommender.request import Ids, Request
from matchstage.recommender.results import lists_table

if TYPE_CHECKING:
    import polars as pl

    from matchstage.recommender.recommender import Recommender

LIST_COLUMNS = ("user", "rank", "item", "score", "channel")
REFUSED = re.compile(r'[\s",:\[\]{}<%]')
"""What LightGBM or XGBoost refuses or rewrites in a feature's name, and our escape character."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Handover:
    """Adds features and labels to a model's lists. It is small enough to send to a cluster."""

    describer: Describer
    users: Vocabulary | None = None
    targets: Ragged | None = None
    """The items that each of `users` took later."""

    @classmethod
    def of(cls, model: Recommender, targets: Any, shown: Interactions | None = None) -> Handover:
        """Prepares the features of a whole model, and the labels of the log `targets`, if any.

        It warns if the targets are in the fitted log or in the `shown` histories.
        Raises InputError if no event of `targets` could be a label of 1.
        """
        from matchstage.data.reading.logs import read

        describer = model.retriever.blend or _describer_of_one_channel(model)
        if targets is None:
            return cls(describer)
        log, kinds = read(targets, like=model.record.choices), model.retriever.kinds
        wanted = kinds.targets_among(kinds.adopt_targets(log.histories, log.kinds))
        taken = log.histories.bare.where(wanted).renumbered(model.catalog.rows(log.items.tolist()))
        if not len(taken.values):
            raise InputError(
                f"{log.source} has no {' or '.join(kinds.targets) or 'positive event'} of an item "
                "that the model knows, so every label would be 0. Check its ids and its kinds."
            )
        note_leak(model, log, wanted, "the labels are not honest", shown)
        return cls(describer, log.users, taken.sets())

    def tables(
        self, model: Recommender, owners: Owners, request: Request
    ) -> Iterator[pl.DataFrame]:
        """Works as `list_tables`, with a column for each feature and one for the label."""
        import polars as pl

        for users, histories, lists in list_batches(model, owners, request):
            found = self._described(model, histories, lists.rows, request)
            values = *found.features.T, *(np.repeat(one, found.lengths) for one in found.context.T)
            names = map(column_name, [*found.names, *found.context_names])
            columns: dict[str, Any] = dict(zip(names, values, strict=True))
            if self.users is not None and self.targets is not None:
                taken = self.targets.take(self.users.rows(users))
                columns["label"] = taken.holds(found).astype(np.int8)
            table = lists_table(lists, users, model.catalog, model.retriever.sources)
            yield table.select(LIST_COLUMNS).hstack(pl.DataFrame(columns))

    def check_users(self, listed: Vocabulary) -> None:
        """Raises InputError if none of the users who get a list could have a label of 1."""
        if self.users is not None and (listed.rows(self.users.tolist()) < 0).all():
            raise InputError(
                "No user of --targets gets a list, so every label would be 0. "
                "Check that the users' ids have the same format."
            )

    def _described(
        self, model: Recommender, histories: Histories, rows: Ints, request: Request
    ) -> Candidates:
        """Describes the listed items as the combiner saw them, and the fallback's likewise."""
        retriever = model.retriever_for(request.seen)
        prepared = retriever.prepared(histories, histories if model.drops(request.seen) else None)

        def for_part(part: Ints) -> Candidates:
            (shown, barred, _), listed = prepared.take(part), rows[part]
            searches = [
                one.search(shown, DEPTH, Filter(None, barred)) for one in retriever.channels
            ]
            items, padded = Ragged.of_table(listed), np.where(listed == NO_ITEM, 0, listed)
            unused = np.zeros(len(items.values), np.uint8)
            retrieved = Retrieved(items.offsets, items.values, unused, unused, padded, searches)
            return self.describer.describe(retriever.channels, shown, retrieved)

        return Candidates.joined(in_parallel(for_part, split_for_threads(len(rows))))


def candidate_tables(
    model: Recommender, log: Any, targets: Any, users: Ids | None, force: bool, request: Request
) -> Iterator[pl.DataFrame]:
    """Checks the input of `Recommender.candidates`, and returns its batches."""
    shown = None if log is None else model.read(log)
    owners = owners_of(model, shown, users, force)
    handover = Handover.of(model, targets, shown)
    handover.check_users(owners.ids)
    return handover.tables(model, owners, request)


def column_name(feature: str) -> str:
    """Spells a feature so that rankers take it: `seen_count:cart` becomes `seen_count_cart`."""
    return REFUSED.sub(lambda found: f"%{ord(found[0]):02X}", feature.replace(":", "_", 1))


def _describer_of_one_channel(model: Recommender) -> Describer:
    """Gives a model with no combiner the features that a combiner would have."""
    choices = model.record.choices
    ordered = bool(choices.time or choices.position or choices.ordered)
    if model.histories is not None:
        return Describer.of(fitted_log(model).cleaned, ordered, new_items=True)
    notes.info("The model has no histories, so features such as item_popularity are left out.")
    is_new = model.catalog.is_new(np.arange(len(model.items))).astype(np.float32)
    return Describer(is_new[:, None], ordered, (*OF_CANDIDATE, IS_NEW, *OF_QUERY))
