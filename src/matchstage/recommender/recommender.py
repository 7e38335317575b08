"""The fitted model that users call: it takes ids and gives ids."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.errors import InputError, whole_number
from matchstage.index.calibration.choosing import RECALL
from matchstage.index.filters import Filter
from matchstage.ragged import Ragged
from matchstage.recommender import export
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.exclusions import exclusions_of, is_per_user
from matchstage.recommender.explaining import effects
from matchstage.recommender.handover import candidate_tables
from matchstage.recommender.indexing import reindexed
from matchstage.recommender.interests import leading_interests
from matchstage.recommender.likeness import Likeness
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.many import Owners, list_tables, owners_of
from matchstage.recommender.new_items import with_catalog
from matchstage.recommender.record import Record
from matchstage.recommender.related.similar import related
from matchstage.recommender.request import (
    Ids,
    Options,
    Request,
    Seen,
    SimilarKind,
    documents_options,
    drops,
    request_of,
)
from matchstage.recommender.resolving import Asked, resolve, user_rows
from matchstage.recommender.results import (
    Explanation,
    Hits,
    Interest,
    Reason,
    lists_as_hits,
    skipped,
)
from matchstage.recommender.retriever import Retriever
from matchstage.recommender.rules import Where
from matchstage.recommender.selecting import Lists
from matchstage.recommender.shaping import Shape
from matchstage.storage import archive, large, parts
from matchstage.storage.parts import saved

if TYPE_CHECKING:
    import polars as pl

notes = logging.getLogger(__name__)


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
        return self.answer([(items, user)], self.request(k, options))[0]

    def similar(
        self, item: Any, k: int = 20, *, kind: SimilarKind | None = None, **options: Unpack[Options]
    ) -> Hits:
        """Lists the top k items that go with one item, never with the item itself.

        The options and the result are those of `recommend`.

        Args:
            kind: "alike" gives substitutes, and "together" what goes in the same basket. None gives
                the model's own list for a history of this one item.

        Raises:
            InputError: An option is wrong, or the kind needs histories and the model has none.
        """
        request = self.request(k, {**options, "seen": "drop"})
        return related(self, kind).answer([([item], None)], request)[0]

    def audience(self, item: Any, k: int = 1_000, *, seen: Seen | None = None) -> pl.DataFrame:
        """Lists the k stored users who are most likely to take an item next.

        Args:
            item: Any item of the catalogue. It may have no events.
            seen: Whether users who already have the item may be listed: keep or drop. By default,
                the rule that `fit` learned.

        Returns:
            A table of item, rank, user and score. A score of 3 estimates that the user is three
            times as likely to take the item as the average user who may be listed.

        Raises:
            InputError: The model has no histories, or does not know the item.
        """
        from matchstage.recommender.audience.ranking import audience

        return audience(self, item, k, seen)

    def request(self, k: int, options: Mapping[str, Any]) -> Request:
        """Returns the request for a call's keyword arguments, and logs its warnings."""
        if not is_per_user(exclude := options.get("exclude")):
            return self.checked(request_of(k, options))
        per_user = exclusions_of(exclude, self.catalog)
        request = request_of(k, {**options, "exclude": per_user.for_everyone})
        return self.checked(replace(request, per_user=per_user))

    def checked(self, request: Request) -> Request:
        """Raises InputError for a wrong rule or cap, and warns of values that no item has."""
        self.catalog.caps(request.max_per)
        for warning in self.catalog.on_offer(request.where).warnings:
            notes.warning(warning)
        return request

    def answer(self, asked: Asked, request: Request) -> list[Hits]:
        """Runs `recommend` for several histories at once. It logs nothing."""
        histories, barred, unknown, unknown_users = resolve(self, asked, request.seen)
        lists = self.top_k(histories, request, [user for _, user in asked], barred)
        unusable = self._unusable(self.retriever.kinds.liked(histories)).tolist()
        remarks = zip(unknown, unusable, unknown_users, strict=True)
        warnings = self.catalog.on_offer(request.where).warnings
        return lists_as_hits(lists, self.catalog, self.retriever.sources, remarks, warnings)

    def top_k(
        self, histories: Histories, request: Request, users: Sequence[Any] = (None,),
        barred: Ragged | None = None,
    ) -> Lists:  # fmt: skip
        """Returns lists of item numbers, under the stored rules and all of a request's options.

        `users` owns the histories, for an exclusion list for each. `barred` has the events whose
        items may not be listed even where the seen rule keeps the rest.
        """
        caps, variety = self.catalog.caps(request.max_per), request.variety
        return self.retriever_for(request.seen).top_k(
            histories,
            request.k,
            drop_seen=self.drops(request.seen),
            barred=barred,
            allowed=self.catalog.allowed(request),
            excluded=None if request.per_user is None else request.per_user.of(users),
            shape=Shape(caps, variety, self._likeness) if caps or variety else None,
        )

    def mean_likeness(self, lists: Ints) -> Floats:
        """Returns how alike the items are in each list of item numbers, from about 0 to 1."""
        return self._common_likeness.within(lists)

    def explain(
        self, item: Any, items: Ids = (), k: int = 10, *, user: Any = None, seen: Seen | None = None
    ) -> Explanation:
        """Finds the k items of a history without which the score of `item` would fall most.

        `items`, `user` and `seen` are as for `recommend`.

        Raises:
            InputError: The model does not know `item`, or leaves it out of the list as seen.
        """
        (id_,), k = as_ids([item], "item"), whole_number(k, "k")
        history, barred, (unknown,), (stranger,) = resolve(self, [(items, user)], seen)
        if (row := int(self.catalog.rows([id_])[0])) < 0:
            raise InputError(f"The model does not know the item {id_[:60]!r}.")
        prepared = self.retriever_for(seen).prepared(history, barred)
        if prepared.barred is not None and row in prepared.barred.values:
            raise InputError(f"{id_} is in the history, so it is never listed. Pass --seen keep.")
        new = bool(self.catalog.is_new(np.array(row)))
        covered = any(row < len(channel.index) for channel in self.retriever.channels)
        if not covered or self._unusable(prepared.histories)[0]:
            return Explanation(id_, None, [], unknown, stranger, new)
        score, rows, falls, channels = effects(self.retriever, prepared, row)
        ids = self.items.take(rows[:k])
        names = self.catalog.names_of(rows[:k]) or repeat(None)
        reasons = map(Reason, ids, falls.tolist(), channels, names, strict=False)
        return Explanation(id_, score, list(reasons), unknown, stranger, new)

    def interests(
        self, items: Ids = (), k: int = 5, *, user: Any = None, count: int = 3,
        **options: Unpack[Options],
    ) -> list[Interest]:  # fmt: skip
        """Finds the `count` strongest interests of a history, each with its top k items.

        `items`, `user`, `seen`, `exclude`, `only` and `where` are as for `recommend`. A history
        with no known item has no interests.

        Raises:
            InputError: The model has no matrix head.
        """
        found, unknown = self.interests_of((items, user), self.request(k, options), count)
        if user is not None and not self.knows(user):
            notes.warning(f"The model does not know the user {str(user)[:40]!r}.")
        if unknown:
            notes.warning(skipped(unknown))
        return found

    def interests_of(
        self, asked: tuple[Ids, Any], request: Request, count: int
    ) -> tuple[list[Interest], list[str]]:
        """Runs `interests` for a server. Returns the unknown items too."""
        history, barred, (unknown,), _ = resolve(self, [asked], request.seen)
        if request.max_per or request.variety or request.per_user:
            raise InputError("interests takes no max_per, variety or exclusions for each user.")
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
        self,
        log: Any = None,
        k: int = 20,
        *,
        users: Ids | None = None,
        force: bool = False,
        **options: Unpack[Options],
    ) -> pl.DataFrame:
        """Lists the top k items for many users.

        Args:
            log: Anything that `read` takes. Each of its users gets a list from that log's rows
                alone. None gives a list for every stored user.
            users: Only these users get lists, in this order. One with no history gets the popular
                items, and a warning.
            force: Go on even if the model knows no item of a log of 50 events or more.
            {options}

        `exclude` may have a list for each user: a mapping from users to ids, or a table or a
        `Path` with a user and an item column, such as an earlier result of this method.

        Returns:
            A table of user, rank, item, score and channel. It has name if the model has names, and
            new if it has items with no events.

        Raises:
            InputError: An option or the log is wrong, the model knows no item of a large log, or
                there is no log and no stored user.
        """
        import polars as pl

        return pl.concat(self.recommend_batches(log, k, users=users, force=force, **options))

    def recommend_batches(
        self,
        log: Any = None,
        k: int = 20,
        *,
        users: Ids | None = None,
        force: bool = False,
        **options: Unpack[Options],
    ) -> Iterator[pl.DataFrame]:
        """Yields the table of `recommend_many` in pieces, for results too large to hold."""
        request = self.request(k, options)
        return list_tables(self, owners_of(self, log, users, force), request)

    @documents_options
    def candidates(
        self, log: Any = None, k: int = 200, *, targets: Any = None, users: Ids | None = None,
        force: bool = False, **options: Unpack[Options],
    ) -> pl.DataFrame:  # fmt: skip
        """Lists the top k items for many users, with the features that a ranker learns from.

        Args:
            log, users, force: As for `recommend_many`.
            targets: A log of what the users did later. It gives each row a label. If the model
                was fitted on these events, or `log` has them, a warning says so.
            {options}

        Returns:
            A table of user, rank, item, score and channel, then `score_NAME` for each channel,
            the combiner's other features by name, and with `targets` a `label` of 0 or 1.

        Raises:
            InputError: As for `recommend_many`, or `targets` shares no user or no item.
        """
        import polars as pl

        batches = self.candidate_batches(
            log, k, targets=targets, users=users, force=force, **options
        )
        return pl.concat(batches)

    def candidate_batches(
        self, log: Any = None, k: int = 200, *, targets: Any = None, users: Ids | None = None,
        force: bool = False, **options: Unpack[Options],
    ) -> Iterator[pl.DataFrame]:  # fmt: skip
        """Yields the table of `candidates` in pieces, for results too large to hold."""
        return candidate_tables(self, log, targets, users, force, self.request(k, options))

    def similar_batches(
        self, k: int = 20, *, kind: SimilarKind | None = None, **options: Unpack[Options]
    ) -> Iterator[pl.DataFrame]:
        """Yields `similar` for every item, in pieces. `user` holds the item asked about."""
        each = Histories.of_table(np.arange(len(self.items), dtype=np.int32)[:, None])
        request = self.request(k, {**options, "seen": "drop"})
        return list_tables(related(self, kind), Owners(self.items, each), request)

    @property
    def stored_rules(self) -> list[str]:
        """The rules that every list follows, as the command line writes them."""
        return list(map(str, self.catalog.rules))

    def with_rules(self, where: Where | None) -> Recommender:
        """Returns the model with rules that every list follows, such as {"in_stock": True}.

        `where` is as for `recommend`. It replaces the stored rules, and {} clears them.

        Raises:
            InputError: A rule does not suit the catalogue, or no item passes them all.
        """
        return replace(self, catalog=self.catalog.with_rules(where))

    def with_catalog(self, catalog: Any) -> Recommender:
        """Returns the model with the items, names and attributes of a file or table.

        What it does not give stays as it is.

        Raises:
            InputError: Its ids or its columns' types do not match the model's.
        """
        return with_catalog(self, self.catalog.with_source(catalog).with_rules(None))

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
        return export.write(Path(folder), self.catalog, self.retriever, self.record)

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
        return self.users is not None and bool(user_rows(self, [user])[0] >= 0)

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

    def retriever_for(self, seen: Seen | None) -> Retriever:
        return self.retriever.keeping_targets() if seen == "keep" else self.retriever

    def _unusable(self, histories: Histories) -> Mask:
        usable = (channel.usable(histories).offsets for channel in self.retriever.channels)
        offsets = sum(usable, np.zeros(1, int))
        return np.asarray(offsets[1:] == offsets[:-1])

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness(self.catalog, self.retriever.channels, self.histories)

    @cached_property
    def _common_likeness(self) -> Likeness:
        """A measure that is the same for every model of one log, if the log is stored."""
        return self._likeness if self.users is None else replace(self._likeness, channels=[])


def load(path: str | os.PathLike[str], *, verify: bool = False) -> Recommender:
    """Opens a model file. It needs no PyTorch.

    Args:
        path: A file from `Recommender.save` or `matchstage fit`.
        verify: Check every checksum now. By default, a large catalogue's arrays are read and
            checked when first used, and those of a file over 1 GiB are mapped and not checked.

    Raises:
        InputError: The file is missing, damaged, or from a newer release.
    """
    tree = archive.read(Path(path), verify=verify, deferring=_catalog_arrays)
    return from_tree(tree, Path(path))


def _catalog_arrays(manifest: archive.Tree) -> tuple[str, ...]:
    """Returns how the names start of a file's arrays that grow with its catalogue."""
    if not manifest.get("columns"):
        return ()
    channels = enumerate(manifest["ranker"]["channels"])
    embedded = (f"ranker/channels/{at}/" for at, channel in channels if channel.get("embedder"))
    return "items/", "names/", "columns/", "ranker/fallback/", *embedded


def from_tree(tree: archive.Tree, path: Path) -> Recommender:
    """Makes a model of what `archive.read` returns. `path` is for messages."""
    if "index" in tree:
        raise InputError(f"{path} is an index alone, not a model. Open it with ms.index.load.")
    try:
        tree["catalog"] = {key: tree.pop(key) for key in tree.keys() - parts.keys(Recommender)}
        model: Recommender = parts.from_tree(Recommender, tree)
        # `replace` would read the fields that wait for their first use.
        vars(model.catalog)["choices"] = model.record.choices
        return model
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise archive.damaged(path, error) from error
