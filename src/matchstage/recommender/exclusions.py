"""An exclusion list for each user, such as the items of their last mailing."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.databases.address import Database
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError, some_of
from matchstage.ragged import Ragged, offsets_of
from matchstage.recommender.lookup import as_ids

if TYPE_CHECKING:
    from matchstage.data.reading.sources import Source
    from matchstage.recommender.catalog import Catalog

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Exclusions:
    """The items that each of some users must not be offered."""

    users: Vocabulary
    items: Ragged
    """A row of item numbers for each of `users`."""
    verbatim: bool
    for_everyone: list[str] | None = None
    """Ids from the command line's files that have no user column."""

    def of(self, users: Sequence[Any]) -> Ragged:
        """Returns a row for each of these users, which is empty if they have no exclusions."""
        if None in users:
            raise InputError("With no user, exclude takes one list, not a mapping or a table.")
        return self.items.take(self.users.find(as_ids(list(users), "user"), self.verbatim))

    def note_strangers(self, known: Sequence[Vocabulary | None]) -> None:
        """Warns if none of the users is `known`: their ids are probably in another format."""
        ids = self.users.tolist()
        if ids and all(one is None or (one.find(ids, self.verbatim) < 0).all() for one in known):
            notes.warning(
                f"No user of the exclusions is known, so they change no list: {some_of(ids)}. "
                "Check that the ids have the same format."
            )


def is_per_user(exclude: Any) -> bool:
    """Returns whether an `exclude` is a mapping or a table, and not one list of ids."""
    is_table = len(getattr(exclude, "shape", ())) == 2 and hasattr(exclude, "columns")
    is_lazy = hasattr(type(exclude), "collect_schema")
    others = Mapping, os.PathLike, Exclusions, Database, Interactions
    return is_lazy or isinstance(exclude, others) or is_table


def exclusions_of(exclude: Any, catalog: Catalog) -> Exclusions:
    """Reads a mapping from users to ids, or a table with a user and an item column.

    Raises InputError if it is neither.
    """
    if isinstance(exclude, Exclusions):
        return exclude
    if isinstance(exclude, Interactions):
        exclude = exclude.table()
    choices = catalog.choices
    column_names = ({"user", "item"}, {choices.user, choices.item})
    if not isinstance(exclude, Mapping) or any(names <= exclude.keys() for names in column_names):
        table = open_table(exclude, catalog)
        if not has_both_columns(table.columns, catalog):
            raise InputError(
                f"exclude takes a table only with a user and an item column, and {table.name} has: "
                f"{some_of(table.columns)}. For one list for everyone, give one of its columns."
            )
        return from_tables([table], catalog)
    lists = [as_ids(ids, f"exclude[{user!r:.40}]") for user, ids in exclude.items()]
    users, owners = Vocabulary.number(as_ids(list(exclude), "exclude"))
    items = _item_rows(list(chain.from_iterable(lists)), catalog)
    return _gathered(users, np.repeat(owners, [len(ids) for ids in lists]), items, catalog)


def open_table(source: Any, catalog: Catalog, encoding: str | None = None) -> Source:
    """Loads a file or table whose header may name a user and an item column."""
    from matchstage.data.reading.layout import Layout
    from matchstage.data.reading.sources import open_source

    return open_source(source, Layout(lambda names: len(_columns(names, catalog)), encoding))


def has_both_columns(names: Sequence[str], catalog: Catalog) -> bool:
    return _columns(names, catalog).keys() == {"user", "item"}


def from_tables(tables: list[Source], catalog: Catalog) -> Exclusions:
    """Joins tables that have both columns."""
    from matchstage.data.reading.ids import read_ids

    user_ids, owners, items, choices = list[str](), [], [], catalog.choices
    for table in tables:
        user, item = (
            read_ids(table, column, anonymous=False, verbatim=verbatim, later=True)
            for column, verbatim in zip(
                _columns(table.columns, catalog).values(),
                (choices.verbatim_users, choices.verbatim_items),
                strict=True,
            )
        )
        whole = (user.rows >= 0) & (item.rows >= 0)
        if not whole.all():
            notes.warning(f"Skipped {np.sum(~whole):,} rows of {table.name} with no user or item.")
        owners.append(user.rows[whole] + len(user_ids))
        items.append(_item_rows(item.vocabulary.tolist(), catalog)[item.rows[whole]])
        user_ids += user.vocabulary.tolist()
    users, rows = Vocabulary.number(user_ids)
    return _gathered(users, rows[np.concatenate(owners)], np.concatenate(items), catalog)


def _columns(names: Sequence[str], catalog: Catalog) -> dict[str, str]:
    """Finds the user and item columns: named as in the model's log, or by a usual name."""
    from matchstage.data.reading.columns import candidates

    found = {
        role: (own and candidates(role, names, own)) or candidates(role, names)
        for role, own in (("user", catalog.choices.user), ("item", catalog.choices.item))
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def _item_rows(ids: list[str], catalog: Catalog) -> Ints:
    rows = catalog.rows(ids)
    if unknown := list(dict.fromkeys(ids[at] for at in np.flatnonzero(rows < 0).tolist())):
        notes.warning(f"{len(unknown):,} excluded ids are not this model's: {some_of(unknown)}.")
    return rows


def _gathered(users: Vocabulary, owners: Ints, items: Ints, catalog: Catalog) -> Exclusions:
    owners, items = owners[items >= 0], items[items >= 0]
    lengths = np.bincount(owners, minlength=len(users))
    rows = Ragged(offsets_of(lengths), items[np.argsort(owners, kind="stable")])
    return Exclusions(users, rows, catalog.choices.verbatim_users)
