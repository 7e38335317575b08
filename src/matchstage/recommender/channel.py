"""One way of finding candidates: an encoder and an index."""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.base import BlankEncoder, Encoder
from matchstage.encoders.content import Embedder
from matchstage.encoders.registry import ENCODERS
from matchstage.index.base import Index, Top
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.index.registry import INDEXES
from matchstage.index.table import TableIndex
from matchstage.storage.deferred import defers
from matchstage.storage.parts import one_of, saved

FALLBACK = "fallback"


class Searched(NamedTuple):
    """One channel's search for a batch. Each field covers only the histories in `rows`."""

    rows: Ints
    queries: Any
    where: Filter
    top: Top


@defers("encoder", "index")
@dataclass(frozen=True, eq=False)
class Channel:
    """One way of finding candidates: an encoder makes queries, and an index searches with them.

    Its index may end before the catalogue's new items. It then skips them, and never finds them.
    """

    name: str = saved("name")
    encoder: Encoder[Any] = saved("encoder", one_of(ENCODERS))
    index: Index[Any] = saved("index", one_of(ChainMap(INDEXES, {TableIndex.kind: TableIndex})))
    weights: dict[str, Floats] = saved("weights", default_factory=dict)
    """The trainable weights that the encoder and the index do not already hold."""
    trained_items: Mask | None = saved("taught", default=None)
    """Marks the items that training learned anything about, if not all. The rest make no query."""
    embedder: Embedder | None = saved("embedder", Embedder, default=None)
    """Set if its items' vectors come from their attributes. It then has the new items too."""

    @property
    def form(self) -> str:
        """The form of its queries: vector, matrix or trigger."""
        return str(self.encoder.encode(Histories.of([[0]])).form)

    @property
    def reads_history(self) -> bool:
        return self.encoder.kind != BlankEncoder.kind

    def usable(self, histories: Histories) -> Histories:
        """Returns the histories without the items that it knows nothing about."""
        known, items = self.trained_items, len(self.index)
        if histories.items.max(initial=0) >= items:
            histories = histories.where(histories.items < items)
        return histories if known is None else histories.where(known[histories.items])

    def encode(self, histories: Histories) -> tuple[Ints, Any]:
        """Returns the rows that have a usable item, and their queries, or None if there is none."""
        histories = self.usable(histories)
        if not len(rows := histories.lengths.nonzero()[0]):
            return rows, None
        whole = len(rows) == len(histories)
        return rows, self.encoder.encode(histories if whole else histories.take(rows))

    def search(self, histories: Histories, k: int, where: Filter) -> Searched:
        """Returns the top k for each history that has a usable item."""
        rows, queries = self.encode(histories)
        where = self._own(where, rows, histories)
        if not len(rows):
            return Searched(rows, queries, where, Top.empty(0, k))
        top = self.index.search(queries, min(k, len(self.index)), where)
        return Searched(rows, queries, where, _widened(top, k))

    def search_both(
        self, histories: Histories, k: int, wide: Filter, narrow: Filter
    ) -> tuple[Searched, Top]:
        """Works as `Index.search_both`. Returns the search under `wide`, and the other's items."""
        rows, queries = self.encode(histories)
        wide, narrow = self._own(wide, rows, histories), self._own(narrow, rows, histories)
        if not len(rows):
            return Searched(rows, queries, wide, Top.empty(0, k)), Top.empty(0, k)
        first, second = self.index.search_both(queries, min(k, len(self.index)), wide, narrow)
        return Searched(rows, queries, wide, _widened(first, k)), _widened(second, k)

    def _own(self, where: Filter, rows: Ints, histories: Histories) -> Filter:
        """Returns a batch's filter for these of its histories, and for this index's items."""
        return (where if len(rows) == len(histories) else where.take(rows)).first(len(self.index))

    def scores_of(self, queries: Any, rows: Ints) -> Floats:
        """Works as `Index.score`. An item that the index lacks scores as one never found."""
        if rows.max(initial=0) < (items := len(self.index)):
            return self.index.score(queries, rows)
        scores = self.index.score(queries, np.where(rows < items, rows, 0))
        return np.where(rows < items, scores, -np.inf if self.index.has_vectors else 0)

    def score(self, histories: Histories, item: int) -> Floats:
        """Returns one item's score after each history. With no usable item, that is its bias."""
        if item >= len(self.index):
            return np.zeros(len(histories), np.float32)
        scores = np.full(len(histories), self.index.bias[item], np.float32)
        rows, queries = self.encode(histories)
        if len(rows):
            scores[rows] = self.index.score(queries, np.full((len(rows), 1), item))[:, 0]
        return scores


def _widened(top: Top, k: int) -> Top:
    """Returns the lists with empty places up to a length of k."""
    batch, length = top.rows.shape
    if length == k:
        return top
    wider = Top.empty(batch, k)
    wider.rows[:, :length], wider.scores[:, :length] = top
    return wider


def popular_channel(name: str, shares: Floats) -> Channel:
    """Returns a channel in which an item scores its share of the users, whatever the history."""
    return Channel(name, BlankEncoder(), ExactIndex.build(np.empty((len(shares), 0)), shares))
