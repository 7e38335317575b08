"""The fitted model that users call: it takes ids and gives ids."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import NO_TIME, Histories
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.errors import InputError, some_of, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.index.filters import Filter
from matchstage.ragged import Ragged
from matchstage.recommender import export
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.entries import read_entries
from matchstage.recommender.explaining import effects
from matchstage.recommender.indexing import reindexed
from matchstage.recommender.interests import leading_interests
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.new_items import with_catalog
from matchstage.recommender.record import Record
from matchstage.recommender.request import (
    Ids,
    Options,
    Request,
    Seen,
    documents_options,
    drops,
    request_of,
)
from matchstage.recommender.results import (
    Explanation,
    Hits,
    Interest,
    Reason,
    lists_as_hits,
    lists_table,
)
from matchstage.recommender.retriever import Retriever, batches
from matchstage.storage import archive, large, parts
from matchstage.storage.parts import saved

if TYPE_CHECKING:
    import polars as pl

type Asked = Sequence[tuple[Ids, Any]]
"""For each history, its items and its user, who may be None."""
notes = logging.getLogger(__name__)


class Resolved(NamedTuple):
    """Some callers' histories in item numbers."""

    histories: Histories
    barred: Ragged | None
    """The events whose items may not be listed."""
    unknown: list[list[str]]
    unknown_users: list[bool]


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """A fitted model, as `Model.fit` and `load` return it. It takes ids and gives ids.

    Ids are text, and the numbers 7 and 7.0 both mean the id "7". It never changes: each `with_`
    method returns a copy. `record` says how it was fitted.
    """

    catalog: Catalog = saved("catalog", Catalog)
    retriever: Retriever = saved("ranker", Retriever)
    record: Record = saved("record", Record)
    users: Vocabulary | None = saved("users", Vocabulary, default=None)
    histories: Histories | None = saved("histories", Histories, default=None)
    """The stored history of each of `users`."""

    @property
    def items(self) -> Vocabulary:
        """The items' ids. `len` counts them, and `tolist` lists them."""
        large.check_unchanged(self.catalog.ids.keys)
        return self.catalog.ids

    def __repr__(self) -> str:
        return f"<{self.record.model} recommender of {len(self.items):,} items>"

    @documents_options
    def recommend(
        self, items: Ids = (), k: int = 20, *, user: Any = None, **options: Unpack[Options]
    ) -> Hits:
        """Lists the top k items for one history.

        Args:
            items: A history, oldest first. Each entry is an id, or a mapping such as
                {"item": "A", "event": "cart", "time": "2027-01-05T10:00:00Z"}. One with no event
                has the log's commonest kind, and one with no time counts as the newest. Unknown
                items are skipped, and reported in the result.
            user: A user of the fitted log. `items` then follow that user's stored history.
            {options}

        Returns:
            The list. With no usable history, it has the popular items and `fallback` is True.

        Raises:
            InputError: An option or a kind of event is wrong, or `user` is given and the model
                has no histories.
        """
        return self.answer([(items, user)], request_of(k, options))[0]

    def similar(self, item: Any, k: int = 20, **options: Unpack[Options]) -> Hits:
        """Lists the top k for a history of this one item, never with the item itself.

        The options, the result and the errors are those of `recommend`.
        """
        return self.answer([([item], None)], replace(request_of(k, options), seen="drop"))[0]

    def answer(self, asked: Asked, request: Request) -> list[Hits]:
        """Runs `recommend` for several histories at once."""
        histories, barred, unknown, unknown_users = self.resolve(asked, request.seen)
        allowed = self.catalog.allowed(request)
        retriever = self.retriever_for(request.seen)
        lists = retriever.top_k(histories, request.k, barred=barred, allowed=allowed)
        remarks = zip(
            unknown,
            self._unusable(self.retriever.kinds.liked(histories)).tolist(),
            unknown_users,
            strict=True,
        )
        return lists_as_hits(lists, self.catalog, self.retriever.sources, remarks)

    def explain(
        self, item: Any, items: Ids = (), k: int = 10, *, user: Any = None, seen: Seen | None = None
    ) -> Explanation:
        """Finds the k items of a history without which the score of `item` would fall most.

        `items`, `user` and `seen` are as for `recommend`.

        Raises:
            InputError: The model does not know `item`, or leaves it out of the list as seen.
        """
        (id_,), k = as_ids([item], "item"), whole_number(k, "k")
        history, barred, (unknown,), (stranger,) = self.resolve([(items, user)], seen)
        if (row := int(self.catalog.rows([id_])[0])) < 0:
            raise InputError(f"The model does not know the item {id_[:60]!r}.")
        prepared = self.retriever_for(seen).prepared(history, barred)
        if prepared.barred is not None and row in prepared.barred.values:
            raise InputError(f"{id_} is in the history, so it is never listed. Pass --seen keep.")
        if self._unusable(prepared.histories)[0]:
            return Explanation(id_, None, [], unknown, stranger)
        score, rows, falls, channels = effects(self.retriever, prepared, row)
        ids = self.items.take(rows[:k])
        names = self.catalog.names_of(rows[:k]) or repeat(None)
        reasons = map(Reason, ids, falls.tolist(), channels, names, strict=False)
        return Explanation(id_, score, list(reasons), unknown, stranger)

    def interests(
        self, items: Ids = (), k: int = 5, *, user: Any = None, count: int = 3,
        **options: Unpack[Options],
    ) -> list[Interest]:  # fmt: skip
        """Finds the `count` strongest interests of a history, each with its top k items.

        `items`, `user` and the options are as for `recommend`. A history with no known item has
        no interests.

        Raises:
            InputError: The model has no matrix head.
        """
        found, unknown = self.interests_of((items, user), request_of(k, options), count)
        if user is not None and not self.knows(user):
            notes.warning(f"The model does not know the user {str(user)[:40]!r}.")
        if unknown:
            notes.warning(f"Skipped items that the model does not know: {some_of(unknown)}.")
        return found

    def interests_of(
        self, asked: tuple[Ids, Any], request: Request, count: int
    ) -> tuple[list[Interest], list[str]]:
        """Runs `interests` for a server. Returns the unknown items too."""
        history, barred, (unknown,), _ = self.resolve([asked], request.seen)
        history, barred, _ = self.retriever_for(request.seen).prepared(history, barred)
        where, k = Filter(self.catalog.allowed(request), barred), min(request.k, len(self.items))
        channels, count = self.retriever.channels, whole_number(count, "count")
        found = leading_interests(channels, history, count, k, where)
        ids, names = self.items.take, self.catalog.names_of
        return [
            Interest(weight, share, direction.tolist(), ids(rows), scores.tolist(), names(rows))
            for weight, share, direction, rows, scores in found
        ], unknown

    @documents_options
    def recommend_many(
        self, log: Any = None, k: int = 20, **options: Unpack[Options]
    ) -> pl.DataFrame:
        """Lists the top k items for many users.

        Args:
            log: Anything that `read` takes. Each of its users gets a list from that log's rows
                alone. None gives a list for every stored user.
            {options}

        Returns:
            A table of user, rank, item, score and channel, and name if the model has names.

        Raises:
            InputError: An option or the log is wrong, or there is no log and no stored user.
        """
        import polars as pl

        return pl.concat(self.recommend_batches(log, k, **options))

    def recommend_batches(
        self, log: Any = None, k: int = 20, **options: Unpack[Options]
    ) -> Iterator[pl.DataFrame]:
        """Yields the table of `recommend_many` in pieces, for results too large to hold."""
        request = request_of(k, options)
        if log is None:
            return self._tables(*self.stored(), request)
        log = self.read(log)
        rows = self.catalog.rows(log.items.tolist())
        histories = self.retriever.kinds.adopt(log.histories, log.kinds).renumbered(rows)
        if (rows < 0).any():
            notes.warning(
                f"Skipped {len(log) - len(histories.items):,} events of items that the model "
                f"does not know, such as {log.items.take(np.flatnonzero(rows < 0)[:1])[0]}. "
                f"{np.sum(histories.lengths == 0):,} users had no other, and get the fallback."
            )
        return self._tables(log.users, histories, request)

    def similar_batches(self, k: int = 20, **options: Unpack[Options]) -> Iterator[pl.DataFrame]:
        """Yields `similar` for every item, in pieces. `user` holds the item asked about."""
        each = Histories.of_table(np.arange(len(self.items), dtype=np.int32)[:, None])
        return self._tables(self.items, each, replace(request_of(k, options), seen="drop"))

    def with_catalog(self, catalog: Any) -> Recommender:
        """Returns the model with the items, names and attributes of a file or table.

        What it does not give stays as it is. Raises InputError if it has none of the model's items.
        """
        return with_catalog(self, self.catalog.with_source(catalog))

    def with_index(self, kind: str = "auto", recall: float = RECALL) -> Recommender:
        """Returns the model under another index.

        Args:
            kind: auto, exact, clustered, ann, flatten or decomposition.
            recall: The share of the exact top 100 that the index must find.

        Raises:
            InputError: That kind does not suit the model, or cannot reach the recall.
        """
        large.check_unchanged(self.catalog.ids.keys)
        retriever = reindexed(
            self.retriever, self.histories, kind, recall, self.drops(None), notes.info
        )
        record = replace(self.record, index=kind, recall=float(recall))
        return replace(self, retriever=retriever, record=record)

    def without_histories(self) -> Recommender:
        """Returns the model with no user ids and no events in it. It cannot be updated."""
        return replace(self, users=None, histories=None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model to one file. An earlier file is replaced only by a whole new one."""
        tree = parts.to_tree(self)
        # The catalogue's columns are top-level keys of the file.
        archive.write(Path(path), tree.pop("catalog") | tree)

    def export(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes networks, item vectors, tables and ids as plain files, and returns their names."""
        return export.write(Path(folder), self.items, self.retriever, self.record)

    def read(self, source: Any, **choices: Any) -> Interactions:
        """Reads a log as this model's own log was read. It takes the options of `ms.read`."""
        from matchstage.data.reading.logs import read

        log = read(source, like=self.record.choices, **choices)
        channels = self.retriever.channels
        if log.ordered:
            return log
        if all(channel.encoder.kind == SequenceEncoder.kind for channel in channels):
            log.note_order()
            return log
        if any(channel.encoder.reads_order for channel in channels):
            notes.warning(
                f"{log.source} has no times or positions, so its events come in no real order. "
                "If its rows are in order, pass --ordered."
            )
        return log.sorted()

    def knows(self, user: Any) -> bool:
        """Returns whether the model has a stored history for this user."""
        return self.users is not None and bool(self._user_rows([user])[0] >= 0)

    def drops(self, seen: Seen | None) -> bool:
        """Returns whether a stored history's items are left out of its list."""
        return drops(seen, self.record.seen)

    def stored(self) -> tuple[Vocabulary, Histories]:
        """Returns the users and their histories. Raises InputError if the model has none."""
        large.check_unchanged(self.catalog.ids.keys)
        if self.users is None or self.histories is None:
            raise InputError(
                "This model was saved without histories, so it knows no users. "
                "Give the history itself, with --items or --histories."
            )
        return self.users, self.histories

    def resolve(self, asked: Asked, seen: Seen | None) -> Resolved:
        """Looks up each history's user and items, and applies the seen rule."""
        offsets, ids, names, times = read_entries([items for items, _ in asked])
        kinds, users = self.retriever.kinds, any(user is not None for _, user in asked)
        given = Histories(
            offsets, self.catalog.rows(ids), times, None if names is None else kinds.numbers(names)
        )
        unknown: list[dict[str, None]] = [{} for _ in asked]
        if len(skipped := (given.items < 0).nonzero()[0]):
            for owner, at in zip(given.owners[skipped].tolist(), skipped.tolist(), strict=True):
                unknown[owner][ids[at]] = None
            given = given.where(given.items >= 0)
        histories, strangers = given, [False] * len(asked)
        if users:
            # No user has the empty id.
            rows = self._user_rows(["" if user is None else user for _, user in asked])
            strangers = [
                user is not None and row < 0
                for (_, user), row in zip(asked, rows.tolist(), strict=True)
            ]
            histories = self.stored()[1].take(rows)
            histories = self._joined(histories, given) if ids else histories
        elif times is not None:
            histories = self._joined(given.take(np.full(len(asked), -1)), given)
        barred = histories if self.drops(seen) else given if ids and seen is None else None
        return Resolved(histories, barred, list(map(list, unknown)), strangers)

    def retriever_for(self, seen: Seen | None) -> Retriever:
        return self.retriever.keeping_targets() if seen == "keep" else self.retriever

    def _joined(self, earlier: Histories, given: Histories) -> Histories:
        """Appends the events of a request, after giving both sides the same columns."""
        if earlier.kinds is not None or given.kinds is not None:
            earlier, given = map(self.retriever.kinds.filled, (earlier, given))
        if earlier.times is None or given.times is None:
            times = None if earlier.times is None else np.full(len(given.items), NO_TIME)
            given = replace(given, times=times)
        both = earlier.then(given)
        return both if self.record.choices.time else replace(both, times=None)

    def _user_rows(self, users: Ids) -> Ints:
        return self.stored()[0].find(as_ids(users, "user"), self.record.choices.verbatim_users)

    def _unusable(self, histories: Histories) -> Mask:
        usable = (channel.usable(histories).offsets for channel in self.retriever.channels)
        offsets = sum(usable, np.zeros(1, int))
        return np.asarray(offsets[1:] == offsets[:-1])

    def _tables(
        self, owners: Vocabulary, histories: Histories, request: Request
    ) -> Iterator[pl.DataFrame]:
        k, order = min(request.k, len(self.items)), owners.natural_order()
        drop_seen, retriever = self.drops(request.seen), self.retriever_for(request.seen)
        allowed = self.catalog.allowed(request)
        for part in batches(histories.lengths[order], k):
            rows = order[part]
            lists = retriever.top_k(histories.take(rows), k, drop_seen=drop_seen, allowed=allowed)
            yield lists_table(lists, owners.take(rows), self.catalog, retriever.sources)


def load(path: str | os.PathLike[str], *, verify: bool = False) -> Recommender:
    """Opens a model file. It needs no PyTorch.

    Args:
        path: A file from `Recommender.save` or `matchstage fit`.
        verify: Check every checksum even if the file is over 1 GiB.

    Raises:
        InputError: The file is missing, damaged, or from a newer release.
    """
    return from_tree(archive.read(Path(path), verify=verify), Path(path))


def from_tree(tree: archive.Tree, path: Path) -> Recommender:
    """Makes a model of what `archive.read` returns. `path` is for messages."""
    if "index" in tree:
        raise InputError(f"{path} is an index alone, not a model. Open it with ms.index.load.")
    try:
        tree["catalog"] = {key: tree.pop(key) for key in tree.keys() - parts.keys(Recommender)}
        model: Recommender = parts.from_tree(Recommender, tree)
        return replace(model, catalog=replace(model.catalog, choices=model.record.choices))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise archive.damaged(path, error) from error
