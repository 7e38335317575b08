"""Lists as callers receive them: one as Hits, many as a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.errors import some_of
from matchstage.index.base import NO_ITEM
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.notebook import html_table
from matchstage.recommender.selecting import Lists

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Hits:
    """One list, best first.

    `items`, `scores`, `channels`, `found_by`, `names` and `new` run in step.
    """

    items: list[str]
    scores: list[float]
    channels: list[str]
    """For each item, the channel that ranks it highest, or "fallback"."""
    found_by: list[list[str]]
    """For each item, every channel that gave it as a candidate."""
    names: list[str] | None
    """None if the model has no catalogue."""
    unknown: list[str]
    """The history's items that the model does not know, and skipped."""
    fallback: bool
    """True if the model could use nothing of the history, so these are the popular items."""
    unknown_user: bool = False
    """True if a user was given and the model has no stored history for them."""
    new: list[bool] = field(default_factory=list)
    """For each item, whether it is in the catalogue and has no events."""
    warnings: list[str] = field(default_factory=list)
    """About the values in `where` that no item has, or else that no item passes it."""
    marks_new: bool = field(default=False, repr=False)
    """Whether the model has any new item. Its tables then have the column `new`."""

    def __len__(self) -> int:
        return len(self.items)

    def table(self, user: str | None = None) -> pl.DataFrame:
        """Returns the list with the columns of `recommend_many`, and `user` in the first."""
        each = np.arange(len(self))
        scores = np.array(self.scores, np.float32)
        names = None if self.names is None else (self.names, each)
        items, channels = (self.items, each), (self.channels, each)
        new = np.array(self.new, bool) if self.marks_new else None
        return _table(([user], each * 0), each, items, scores, channels, names, new)

    def _repr_html_(self) -> str:
        caption = f"{len(self):,} popular items." if self.fallback else f"{len(self):,} items."
        columns: dict[str, Any] = {
            "rank": range(1, len(self) + 1),
            "item": self.items,
            "name": self.names,
            "score": self.scores,
            "channel": self.channels,
            "new": self.new if self.marks_new else None,
        }
        return html_table(" ".join([caption, *unknowns(self), *self.warnings]), columns)


@dataclass(frozen=True)
class Interest:
    """One interest of a session, which is an eigenvector of its matrix, with its top items."""

    weight: float
    """The eigenvalue."""
    share: float
    """Its share of the sum of all the positive eigenvalues."""
    direction: list[float]
    """The unit eigenvector, with the sign that points at `items`."""
    items: list[str]
    scores: list[float]
    """Within this interest. They are not the scores of `recommend`."""
    names: list[str] | None

    def _repr_html_(self) -> str:
        columns: dict[str, Any] = {"item": self.items, "name": self.names, "score": self.scores}
        return html_table(f"An interest with a share of {self.share:.0%}.", columns)


class Reason(NamedTuple):
    """An item of the history, and its effect on the explained item's score."""

    item: str
    effect: float
    """How far the score falls without it."""
    channel: str
    """The channel that carries most of the effect."""
    name: str | None


@dataclass(frozen=True)
class Explanation:
    """Why an item is listed for a history."""

    item: str
    score: float | None
    """None if only the fallback can list the item: the model can use nothing of the history, or
    the item is new and no channel covers it."""
    reasons: list[Reason]
    """The largest effect first."""
    unknown: list[str]
    """The history's items that the model does not know, and skipped."""
    unknown_user: bool = False
    new: bool = False
    """Whether the item is in the catalogue and has no events."""

    def table(self, named: bool) -> pl.DataFrame:
        import polars as pl

        schema = {"item": str, "effect": pl.Float32, "channel": str, "name": str}
        table = pl.DataFrame(self.reasons, schema, orient="row").with_row_index("rank", 1)
        return table if named else table.drop("name")

    def _repr_html_(self) -> str:
        subject = f"The new item {self.item}" if self.new else self.item
        verdict = "has no score" if self.score is None else f"scores {self.score:.4g}"
        columns = {name: [getattr(one, name) for one in self.reasons] for name in Reason._fields}
        shown = {name: cells for name, cells in columns.items() if None not in cells}
        return html_table(" ".join([f"{subject} {verdict}.", *unknowns(self)]), shown)


def unknowns(result: Hits | Explanation) -> list[str]:
    """Returns a sentence for each part of the request that the model does not know."""
    user = ["The model does not know the user."] * result.unknown_user
    return [*user, *([skipped(result.unknown)] if result.unknown else [])]


def skipped(unknown: list[str]) -> str:
    return f"Skipped items that the model does not know: {some_of(unknown)}."


def lists_as_hits(
    lists: Lists,
    catalog: Catalog,
    sources: list[str],
    remarks: Iterable[tuple[list[str], bool, bool]],
    warnings: list[str],
) -> list[Hits]:
    """`remarks` has each list's `unknown`, `fallback` and `unknown_user`."""
    real = lists.rows != NO_ITEM
    rows, found = lists.rows[real], lists.found[real].tolist()
    givers = {bits: [s for at, s in enumerate(sources) if bits >> at & 1] for bits in {*found}}
    ids, scores, found_by = (
        catalog.ids.take(rows),
        lists.scores[real].tolist(),
        [givers[b] for b in found],
    )
    channels = [sources[source] for source in lists.sources[real].tolist()]
    named, marks_new = catalog.names_of(rows), catalog.ids.new > 0
    new = catalog.is_new(rows).tolist() if marks_new else [False] * len(ids)
    parts = starmap(slice, pairwise(accumulate(real.sum(1).tolist(), initial=0)))
    return [
        Hits(
            ids[at], scores[at], channels[at], found_by[at], named and named[at], *remark,
            new[at], [*warnings], marks_new,
        )
        for at, remark in zip(parts, remarks, strict=True)
    ]  # fmt: skip


def lists_table(
    lists: Lists, owners: list[str], catalog: Catalog, sources: list[str]
) -> pl.DataFrame:
    real = lists.rows != NO_ITEM
    owner, place = np.nonzero(real)
    rows = lists.rows[real]
    # Each item's text is decoded once, however many lists it is in.
    used = np.bincount(rows) > 0
    distinct, item = np.flatnonzero(used), (np.cumsum(used) - 1)[rows]
    return _table(
        (owners, owner),
        place,
        (catalog.ids.take(distinct), item),
        lists.scores[real],
        (sources, lists.sources[real]),
        None if (names := catalog.names_of(distinct)) is None else (names, item),
        catalog.is_new(rows) if catalog.ids.new else None,
    )


def interests_table(interests: list[Interest], named: bool) -> pl.DataFrame:
    import polars as pl

    rows = [
        (number, one.weight, one.share, at + 1, item, one.scores[at], one.names and one.names[at])
        for number, one in enumerate(interests, 1)
        for at, item in enumerate(one.items)
    ]
    numbers = dict.fromkeys(["weight", "share"], pl.Float32)
    schema = {
        "interest": int,
        **numbers,
        "rank": int,
        "item": str,
        "score": pl.Float32,
        "name": str,
    }
    table = pl.DataFrame(rows, schema, orient="row")
    return table if named else table.drop("name")


type _Picked = tuple[list[str] | list[str | None], Ints]
"""Distinct texts, and which of them each row has."""


def _table(
    user: _Picked,
    place: Ints,
    item: _Picked,
    score: Floats,
    channel: _Picked,
    name: _Picked | None,
    new: Mask | None,
) -> pl.DataFrame:
    import polars as pl

    def texts(picked: _Picked) -> pl.Series:
        return pl.Series(picked[0], dtype=pl.String).gather(picked[1])

    columns = {
        "user": texts(user),
        "rank": place + 1,
        "item": texts(item),
        "score": score,
        "channel": texts(channel),
        "name": name and texts(name),
        "new": new,
    }
    return pl.DataFrame({key: cells for key, cells in columns.items() if cells is not None})
