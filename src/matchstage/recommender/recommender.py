"""A fitted model: ids in, ids out."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.errors import InputError, some_of, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.index.filters import Allowed, Filter
from matchstage.ragged import offsets_of
from matchstage.recommender import export
from matchstage.recommender.explaining import effects
from matchstage.recommender.indexing import reindexed
from matchstage.recommender.interests import leading_interests
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.record import Record, Seen, drops
from matchstage.recommender.results import (
    Explanation,
    Hits,
    Interest,
    Reason,
    lists_as_hits,
    lists_table,
)
from matchstage.recommender.retriever import Retriever, batches
from matchstage.storage import archive, parts
from matchstage.storage.parts import saved

if TYPE_CHECKING:
    import polars as pl

type Ids = Iterable[Any]
type Asked = Sequence[tuple[Ids, Any]]
"""For each history, its items and its user, who may be None."""
notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    items: Vocabulary = saved("items", Vocabulary)
    retriever: Retriever = saved("ranker", Retriever)
    record: Record = saved("record", Record)
    users: Vocabulary | None = saved("users", Vocabulary, default=None)
    histories: Histories | None = saved("histories", Histories, default=None)
    """The stored history of each of `users`."""
    names: Texts | None = saved("names", Texts, default=None)

    def __repr__(self) -> str:
        return f"<{self.record.model} recommender of {len(self.items):,} items>"

    def recommend(
        self,
        items: Ids = (),
        k: int = 20,
        *,
        user: Any = None,
        seen: Seen | None = None,
        exclude: Ids | None = None,
        only: Ids | None = None,
    ) -> Hits:
        """The top k after a history: the stored one of `user`, then `items`, oldest first."""
        asked, allowed = [(items, user)], self.allowed(exclude, only)
        return self.answer(asked, whole_number(k, "k"), self.drops(seen), allowed)[0]

    def answer(self, asked: Asked, k: int, drop_seen: bool, allowed: Allowed | None) -> list[Hits]:
        """`recommend` for several at once, as a server needs it."""
        histories, unknown = self.known(asked)
        lists = self.retriever.top_k(histories, k, drop_seen=drop_seen, allowed=allowed)
        unusable = self._unusable(histories).tolist()
        return lists_as_hits(
            lists, self.items, self.retriever.sources, self.names, unknown, unusable
        )

    def similar(
        self, item: Any, k: int = 20, *, exclude: Ids | None = None, only: Ids | None = None
    ) -> Hits:
        """The top k after a history of this one item, which never returns itself."""
        return self.recommend([item], k, seen="drop", exclude=exclude, only=only)

    def explain(
        self, item: Any, items: Ids = (), k: int = 10, *, user: Any = None, seen: Seen | None = None
    ) -> Explanation:
        """The k items of a history without which `item`'s score would fall most."""
        (id_,), k = as_ids([item], "item"), whole_number(k, "k")
        history, (unknown,) = self.known([(items, user)])
        if (row := int(self.item_rows([id_])[0])) < 0:
            raise InputError(f"The model does not know the item {id_[:60]!r}.")
        if self.drops(seen) and row in history.items:
            raise InputError(f"{id_} is in the history, so it is never listed. Pass --seen keep.")
        if self._unusable(history)[0]:
            return Explanation(id_, None, [], unknown)
        score, rows, falls, channels = effects(self.retriever, history, row, self.drops(seen))
        ids = self.items.take(rows[:k])
        names = [None] * len(ids) if self.names is None else self.names.take(rows[:k])
        return Explanation(
            id_,
            score,
            list(map(Reason, ids, falls.tolist(), channels, names, strict=False)),
            unknown,
        )

    def interests(
        self,
        items: Ids = (),
        k: int = 5,
        *,
        user: Any = None,
        count: int = 3,
        seen: Seen | None = None,
        exclude: Ids | None = None,
        only: Ids | None = None,
    ) -> list[Interest]:
        """A matrix model's `count` strongest interests after a history, each with its top k items.

        A history with no known item has none.
        """
        history, (unknown,) = self.known([(items, user)])
        if unknown:
            notes.warning(f"Skipped items that the model does not know: {some_of(unknown)}.")
        sizes = whole_number(count, "count"), whole_number(k, "k")
        return self.interests_of(history, *sizes, self.drops(seen), self.allowed(exclude, only))

    def interests_of(
        self, history: Histories, count: int, k: int, drop_seen: bool, allowed: Allowed | None
    ) -> list[Interest]:
        where, k = Filter(allowed, history if drop_seen else None), min(k, len(self.items))
        found = leading_interests(self.retriever.channels, history, count, k, where)
        return [
            Interest(
                weight,
                share,
                direction.tolist(),
                self.items.take(rows),
                scores.tolist(),
                None if self.names is None else self.names.take(rows),
            )
            for weight, share, direction, rows, scores in found
        ]

    def recommend_many(
        self,
        log: Any = None,
        k: int = 20,
        *,
        seen: Seen | None = None,
        exclude: Ids | None = None,
        only: Ids | None = None,
    ) -> pl.DataFrame:
        """A list for each user of `log`, from that log's rows alone, or for each stored user.

        The columns are user, rank, item, score, channel, and name if there is a catalogue.
        """
        import polars as pl

        return pl.concat(self.recommend_batches(log, k, seen=seen, exclude=exclude, only=only))

    def recommend_batches(
        self,
        log: Any = None,
        k: int = 20,
        *,
        seen: Seen | None = None,
        exclude: Ids | None = None,
        only: Ids | None = None,
    ) -> Iterator[pl.DataFrame]:
        """`recommend_many` in pieces, for results too large to hold."""
        if log is None:
            users, histories = self.stored()
        else:
            log = self.read(log)
            rows = self.item_rows(log.items.tolist())
            users, histories = log.users, log.histories.renumbered(rows)
            if (rows < 0).any():
                notes.warning(
                    f"Skipped {len(log) - len(histories.items):,} events of items that the model "
                    f"does not know, such as {log.items.take(np.flatnonzero(rows < 0)[:1])[0]}. "
                    f"{np.sum(histories.lengths == 0):,} users had no other, and get the fallback."
                )
        return self._tables(users, histories, k, self.drops(seen), self.allowed(exclude, only))

    def similar_batches(
        self, k: int = 20, *, exclude: Ids | None = None, only: Ids | None = None
    ) -> Iterator[pl.DataFrame]:
        """`similar` for every item, in pieces. The `user` column holds the item asked about."""
        each = Histories.of_table(np.arange(len(self.items), dtype=np.int32)[:, None])
        return self._tables(self.items, each, k, True, self.allowed(exclude, only))

    def with_catalog(self, catalog: Any) -> Recommender:
        """The same model with names, from any table that has an item column and a name column.

        An item that it does not name keeps the name that it had.
        """
        from matchstage.data.reading.lists import read_names

        names = read_names(catalog, self.items, self.record.choices)
        if self.names is not None:
            pairs = zip(names.tolist(), self.names.tolist(), strict=True)
            names = Texts.of([new or old for new, old in pairs])
        return replace(self, names=names)

    def with_index(self, kind: str = "auto", recall: float = RECALL) -> Recommender:
        """The same model under an index that finds `recall` of the exact top 100."""
        retriever = reindexed(self.retriever, self.histories, kind, recall, self.drops(None))
        record = replace(self.record, index=kind, recall=float(recall))
        return replace(self, retriever=retriever, record=record)

    def without_histories(self) -> Recommender:
        """The same model with no user ids and no events in it."""
        return replace(self, users=None, histories=None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the one-file model. An earlier file is replaced only by a whole new one."""
        archive.write(Path(path), parts.to_tree(self))

    def export(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write networks, item vectors, tables and ids as plain files, and return their names."""
        return export.write(Path(folder), self.items, self.retriever, self.record)

    def read(self, source: Any, **choices: Any) -> Interactions:
        """Read a log the way that this model's own log was read."""
        from matchstage.data.reading.logs import read

        return read(source, like=self.record.choices, **choices)

    def item_rows(self, ids: list[str]) -> Ints:
        return self.items.find(ids, self.record.choices.verbatim_items)

    def knows(self, user: Any) -> bool:
        """Whether it has a stored history for this user."""
        return self.users is not None and bool(self._user_rows([user])[0] >= 0)

    def _user_rows(self, users: Ids) -> Ints:
        return self.stored()[0].find(as_ids(users, "user"), self.record.choices.verbatim_users)

    def drops(self, seen: Seen | None) -> bool:
        return drops(seen, self.record.seen)

    def stored(self) -> tuple[Vocabulary, Histories]:
        if self.users is None or self.histories is None:
            raise InputError(
                "This model was saved without histories, so it knows no users. "
                "Give the history itself, with --items or --histories."
            )
        return self.users, self.histories

    def known(self, asked: Asked) -> tuple[Histories, list[list[str]]]:
        """A row of the known items for each, and the ids of the others."""
        each = [as_ids(items, "items") for items, _ in asked]
        ids = list(chain.from_iterable(each))
        histories = Histories(offsets_of(list(map(len, each))), self.item_rows(ids))
        unknown: list[dict[str, None]] = [{} for _ in asked]
        if len(skipped := np.flatnonzero(histories.items < 0)):
            for owner, at in zip(histories.owners[skipped].tolist(), skipped.tolist(), strict=True):
                unknown[owner][ids[at]] = None
            histories = histories.where(histories.items >= 0)
        if any(user is not None for _, user in asked):
            # No user has the empty id.
            rows = self._user_rows(["" if user is None else user for _, user in asked])
            stored = self.stored()[1].take(rows)
            histories = stored.followed_by(histories) if ids else stored
        return histories, list(map(list, unknown))

    def allowed(
        self, exclude: Ids | None, only: Ids | None, banned: Ints | None = None
    ) -> Allowed | None:
        """`banned` holds the rows of further items to exclude."""

        def rows_of(ids: Ids, argument: str) -> Ints:
            return (rows := self.item_rows(as_ids(ids, argument)))[rows >= 0]

        if exclude is not None:
            own = rows_of(exclude, "exclude")
            banned = own if banned is None else np.concatenate([banned, own])
        return Allowed.of(len(self.items), None if only is None else rows_of(only, "only"), banned)

    def _unusable(self, histories: Histories) -> Mask:
        usable = (channel.usable(histories).offsets for channel in self.retriever.channels)
        offsets = sum(usable, np.zeros(1, int))
        return np.asarray(offsets[1:] == offsets[:-1])

    def _tables(
        self,
        owners: Vocabulary,
        histories: Histories,
        k: int,
        drop_seen: bool,
        allowed: Allowed | None,
    ) -> Iterator[pl.DataFrame]:
        k, order = min(whole_number(k, "k"), len(self.items)), owners.natural_order()
        for part in batches(histories.lengths[order], k):
            rows = order[part]
            lists = self.retriever.top_k(
                histories.take(rows), k, drop_seen=drop_seen, allowed=allowed
            )
            yield lists_table(
                lists, owners.take(rows), self.items, self.retriever.sources, self.names
            )


def load(path: str | os.PathLike[str], *, verify: bool = False) -> Recommender:
    """Open a model file by memory map. `verify` checks every checksum even above 1 GiB."""
    tree = archive.read(Path(path), verify=verify)
    if "index" in tree:
        raise InputError(f"{path} is an index alone, not a model. Open it with ms.index.load.")
    try:
        return cast(Recommender, parts.from_tree(Recommender, tree))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise archive.damaged(Path(path), error) from error
