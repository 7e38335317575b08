"""One way of finding candidates: an encoder and an index."""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.base import BlankEncoder, Encoder
from matchstage.encoders.registry import ENCODERS
from matchstage.index.base import Index
from matchstage.index.exact import ExactIndex
from matchstage.index.registry import INDEXES
from matchstage.index.table import TableIndex
from matchstage.storage.parts import one_of, saved

FALLBACK = "fallback"


@dataclass(frozen=True, eq=False)
class Channel:
    name: str = saved("name")
    encoder: Encoder[Any] = saved("encoder", one_of(ENCODERS))
    index: Index[Any] = saved("index", one_of(ChainMap(INDEXES, {TableIndex.kind: TableIndex})))
    weights: dict[str, Floats] = saved("weights", default_factory=dict)
    """The trainable weights that the encoder and the index do not already hold."""
    trained_items: Mask | None = saved("taught", default=None)
    """The items that training said anything about, if not all. The others make no query."""

    @property
    def form(self) -> str:
        """Of its queries, which any history shows."""
        return str(self.encoder.encode(Histories.of([[0]])).form)

    def usable(self, histories: Histories) -> Histories:
        return (
            histories
            if self.trained_items is None
            else histories.where(self.trained_items[histories.items])
        )

    def ask(self, histories: Histories) -> tuple[Ints, Any]:
        """The rows that have a usable item, and their queries if there are any."""
        histories = self.usable(histories)
        if not len(rows := np.flatnonzero(histories.lengths)):
            return rows, None
        whole = len(rows) == len(histories)
        return rows, self.encoder.encode(histories if whole else histories.take(rows))


def popular_channel(name: str, shares: Floats) -> Channel:
    """An item scores its share of the users, whatever the history."""
    return Channel(name, BlankEncoder(), ExactIndex.build(np.empty((len(shares), 0)), shares))
