"""Turns the users and the items that callers name into histories of item numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import NO_TIME, Histories
from matchstage.ragged import Ragged
from matchstage.recommender.entries import read_entries
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.request import Ids, Seen

if TYPE_CHECKING:
    from matchstage.recommender.recommender import Recommender

type Asked = Sequence[tuple[Ids, Any]]
"""For each history, its items and its user, who may be None."""


class Resolved(NamedTuple):
    """Some callers' histories in item numbers."""

    histories: Histories
    barred: Ragged | None
    """The events whose items may not be listed."""
    unknown: list[list[str]]
    unknown_users: list[bool]


def resolve(model: Recommender, asked: Asked, seen: Seen | None) -> Resolved:
    """Looks up each history's user and items, and applies the seen rule."""
    offsets, ids, names, times = read_entries([items for items, _ in asked])
    kinds, users = model.retriever.kinds, any(user is not None for _, user in asked)
    given = Histories(
        offsets, model.catalog.rows(ids), times, None if names is None else kinds.numbers(names)
    )
    unknown: list[dict[str, None]] = [{} for _ in asked]
    if len(skipped := (given.items < 0).nonzero()[0]):
        for owner, at in zip(given.owners[skipped].tolist(), skipped.tolist(), strict=True):
            unknown[owner][ids[at]] = None
        given = given.where(given.items >= 0)
    histories, strangers = given, [False] * len(asked)
    if users:
        # No user has the empty id.
        rows = user_rows(model, ["" if user is None else user for _, user in asked])
        strangers = [
            user is not None and row < 0
            for (_, user), row in zip(asked, rows.tolist(), strict=True)
        ]
        histories = model.stored()[1].take(rows)
        histories = _joined(model, histories, given) if ids else histories
    elif times is not None:
        histories = _joined(model, given.take(np.full(len(asked), -1)), given)
    barred = histories if model.drops(seen) else given if ids and seen is None else None
    return Resolved(histories, barred, list(map(list, unknown)), strangers)


def user_rows(model: Recommender, users: Ids) -> Ints:
    """Returns each user's row in the stored histories, or -1."""
    return model.stored()[0].find(as_ids(users, "user"), model.record.choices.verbatim_users)


def _joined(model: Recommender, earlier: Histories, given: Histories) -> Histories:
    """Appends the events of a request, after giving both sides the same columns."""
    if earlier.kinds is not None or given.kinds is not None:
        earlier, given = map(model.retriever.kinds.filled, (earlier, given))
    if earlier.times is None or given.times is None:
        times = None if earlier.times is None else np.full(len(given.items), NO_TIME)
        given = replace(given, times=times)
    both = earlier.then(given)
    return both if model.record.choices.time else replace(both, times=None)
