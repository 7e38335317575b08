"""Lists an item's substitutes (`alike`), or what goes in the same basket (`together`)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from matchstage.arrays import Floats, Ints, Mask, runs
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.errors import InputError
from matchstage.index.base import Index, Top
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.recommender.channel import Channel
from matchstage.recommender.request import SimilarKind

if TYPE_CHECKING:
    from scipy import sparse

    from matchstage.recommender.recommender import Recommender
    from matchstage.recommender.related.baskets import Baskets

type Rows = Callable[[Ints], sparse.csr_array]
"""Computes the scores for some items: (count,) -> (count, catalogue)."""

CONTEXT_SHARE = 0.1
"""Beside attributes, behaviour is this share of `alike`. It orders the items that look the same."""
SCORES_AT_ONCE = 2**23

_related: WeakKeyDictionary[Recommender, dict[str, Recommender]] = WeakKeyDictionary()


def related(model: Recommender, kind: SimilarKind | None) -> Recommender:
    """Returns the model with one channel of this kind in place of its own, or itself for None.

    The channel is made from the stored histories and the catalogue, once for each model.

    Raises:
        InputError: There is no such kind, or the model has nothing to make it from.
    """
    if kind is None:
        return model
    if kind not in ("alike", "together"):
        raise InputError(f"kind must be 'alike' or 'together', not {kind!r}.")
    made = _related.setdefault(model, {})
    if kind not in made:
        rows, known = _alike(model) if kind == "alike" else _together(model)
        channel = Channel(kind, TriggerEncoder(), ComputedTable(len(known), rows), {}, known)
        retriever = replace(model.retriever, channels=[channel], blend=None)
        made[kind] = replace(model, retriever=retriever)
    return made[kind]


def _together(model: Recommender) -> tuple[Rows, Mask]:
    """Returns the scores, and a mask of the items that have any."""
    baskets = _baskets(model, "together needs the users' histories")
    return baskets.together, baskets.users > 0


def _alike(model: Recommender) -> tuple[Rows, Mask]:
    """Returns the scores, and a mask of the items that have any."""
    from matchstage.recommender.related.resemblance import Resemblance

    resemblance = Resemblance(model.catalog)
    if model.histories is None and resemblance.described.any():
        return resemblance.of, resemblance.described
    baskets = _baskets(model, "alike needs the items' attributes or the users' histories")

    def rows(items: Ints) -> sparse.csr_array:
        share = np.where(resemblance.described[items], CONTEXT_SHARE, 1)
        behaviour = baskets.same_context(items)
        behaviour.data *= np.repeat(share, np.diff(behaviour.indptr))
        return resemblance.of(items) * np.float32(1 - CONTEXT_SHARE) + behaviour

    return rows, resemblance.described | (baskets.users > 0)


def _baskets(model: Recommender, need: str) -> Baskets:
    from matchstage.recommender.related.baskets import Baskets
    from matchstage.recommender.related.evidence import Evidence

    if model.histories is None:
        raise InputError(
            f"The kind {need}, which this model was saved without. "
            "Fit it without --no-histories, or give no kind."
        )
    return Baskets(Evidence.of(model), model.retriever.popularity)


@dataclass(frozen=True, eq=False)
class ComputedTable(Index[Triggers]):
    """A trigger table whose rows are computed when they are needed. It is never saved.

    No row is cut short, so a filter finds every item that has a score.
    """

    items: int
    rows: Rows

    def __len__(self) -> int:
        return self.items

    @property
    def bias(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(np.float32(0), self.items)

    def search(self, queries: Triggers, k: int, where: Filter) -> Top:
        top = Top.unfilled(len(queries), k)
        for part in self._parts(queries):
            table, triggers = self._table(queries, part)
            top.rows[part], top.scores[part] = table.search(triggers, k, where.take(part))
        return top

    def score(self, queries: Triggers, rows: Ints) -> Floats:
        scores = np.empty(rows.shape, np.float32)
        for part in self._parts(queries):
            table, triggers = self._table(queries, part)
            scores[part] = table.score(triggers, rows[part])
        return scores

    def export(self, ids: list[str]) -> dict[str, Any]:
        return self._table_of(np.arange(self.items)).export(ids)

    def _parts(self, queries: Triggers) -> list[Ints]:
        return runs(np.diff(queries.offsets), max(SCORES_AT_ONCE // self.items, 1))

    def _table(self, queries: Triggers, part: Ints) -> tuple[TableIndex, Triggers]:
        """Returns a table of just these queries' rows, and the queries in its row numbers."""
        offsets = queries.offsets[part[0] : part[-1] + 2]
        own = slice(offsets[0], offsets[-1])
        triggers = Triggers(
            offsets - own.start, np.arange(own.stop - own.start), queries.weights[own]
        )
        return self._table_of(queries.items[own]), triggers

    def _table_of(self, items: Ints) -> TableIndex:
        rows = self.rows(items)
        return TableIndex(self.items, rows.indptr, rows.indices, rows.data)
