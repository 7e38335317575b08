"""Several channels' candidates in one order, by a small network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.index.base import Top
from matchstage.index.filters import Filter
from matchstage.index.kernels.ordering import write_best
from matchstage.kernels import kernel
from matchstage.recommender.candidates import Candidates, gather
from matchstage.recommender.channel import Channel
from matchstage.storage.parts import saved

QUERIES_AT_ONCE = 32
"""Their hidden layers stay in cache."""


class Lists(NamedTuple):
    """Each (batch, k). A row ends in NO_ITEM only once no eligible item is left."""

    rows: Ints
    scores: Floats
    sources: Ints
    """The channel that gave most to each item, as a place in `Retriever.sources`."""
    found: Ints
    """A bit for each place whose channel gave the item."""

    @classmethod
    def empty(cls, batch: int, k: int) -> Lists:
        return cls(*Top.empty(batch, k), *np.zeros((2, batch, k), np.uint8))


@dataclass(frozen=True, eq=False)
class Combiner:
    """Two ReLU layers over a candidate's features and its query's context, and a linear path."""

    first: Floats = saved("first")
    of_context: Floats = saved("of_context")
    first_bias: Floats = saved("first_bias")
    second: Floats = saved("second")
    second_bias: Floats = saved("second_bias")
    last: Floats = saved("last")
    direct: Floats = saved("direct")
    last_bias: Floats = saved("last_bias")

    def layers(self, offsets: Ints, features: Floats, context: Floats) -> tuple[Floats, ...]:
        """Both hidden layers, then the scores."""
        shifts = context @ self.of_context + self.first_bias
        hidden = np.repeat(shifts, offsets[1:] - offsets[:-1], 0)
        hidden += features @ self.first
        deeper = np.maximum(hidden, 0, out=hidden) @ self.second
        deeper += self.second_bias
        np.maximum(deeper, 0, out=deeper)
        return hidden, deeper, deeper @ self.last + features @ self.direct + self.last_bias

    def order(self, candidates: Candidates, k: int) -> Lists:
        offsets, items, found, sources, features, context = candidates
        scores = np.empty(len(items), np.float32)
        for at in range(0, len(context), QUERIES_AT_ONCE):
            ends = offsets[at : at + QUERIES_AT_ONCE + 1]
            part = slice(ends[0], ends[-1])
            scores[part] = self.layers(ends, features[part], context[at : at + len(ends) - 1])[-1]
        lists = Lists.empty(len(context), k)
        _order(offsets, items, scores, sources, found, lists)
        return lists


@dataclass(frozen=True, eq=False)
class Blend:
    traits: Floats = saved("traits")
    """(items, ...): what the log says of each item alone."""
    ordered: bool = saved("ordered")
    """Whether a history's order counts."""
    keep: Combiner = saved("keep", Combiner)
    drop: Combiner = saved("drop", Combiner)

    def rank(
        self, channels: Sequence[Channel], histories: Histories, k: int, where: Filter
    ) -> Lists:
        candidates = gather(channels, self.traits, self.ordered, histories, k, where)
        return (self.keep if where.barred is None else self.drop).order(candidates, k)


@kernel
def _order(
    offsets: Ints, items: Ints, scores: Floats, sources: Ints, found: Ints, lists: Lists
) -> None:
    for query in range(len(offsets) - 1):
        first, last = offsets[query], offsets[query + 1]
        ranks = write_best(
            items[first:last], scores[first:last], lists.rows[query], lists.scores[query]
        )
        for at, rank in enumerate(ranks):
            if rank < lists.rows.shape[1]:
                lists.sources[query, rank] = sources[first + at]
                lists.found[query, rank] = found[first + at]
