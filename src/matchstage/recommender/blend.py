"""Score: a small network, the combiner, scores every candidate. This is the third step."""

from dataclasses import dataclass, fields

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.recommender.candidates import Candidates
from matchstage.recommender.describing import Describer
from matchstage.storage.parts import saved

QUERIES_AT_ONCE = 32
"""The hidden layers of this many queries stay in cache."""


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
        """Returns both hidden layers, and then the scores."""
        shifts = context @ self.of_context + self.first_bias
        hidden = np.repeat(shifts, offsets[1:] - offsets[:-1], 0)
        hidden += features @ self.first
        deeper = np.maximum(hidden, 0, out=hidden) @ self.second
        deeper += self.second_bias
        np.maximum(deeper, 0, out=deeper)
        return hidden, deeper, deeper @ self.last + features @ self.direct + self.last_bias

    def score(self, candidates: Candidates) -> Floats:
        scores = np.empty(len(candidates.values), np.float32)
        for at in range(0, len(candidates), QUERIES_AT_ONCE):
            ends = candidates.offsets[at : at + QUERIES_AT_ONCE + 1]
            part, context = slice(ends[0], ends[-1]), candidates.context[at : at + len(ends) - 1]
            scores[part] = self.layers(ends, candidates.features[part], context)[-1]
        return scores


@dataclass(frozen=True, eq=False, kw_only=True)
class Blend(Describer):
    """The features of a model with several channels, and a combiner for each seen rule."""

    keep: Combiner = saved("keep", Combiner)
    drop: Combiner = saved("drop", Combiner)

    @classmethod
    def from_describer(cls, describer: Describer, keep: Combiner, drop: Combiner) -> Blend:
        own = {field.name: getattr(describer, field.name) for field in fields(Describer)}
        return cls(**own, keep=keep, drop=drop)

    def score(self, candidates: Candidates, dropping: Mask) -> Floats:
        """`dropping` marks the queries whose whole history is barred."""
        if dropping.all():
            return self.drop.score(candidates)
        scores = self.keep.score(candidates)
        if dropping.any():
            rows = np.flatnonzero(dropping)
            scores[dropping[candidates.owners]] = self.drop.score(candidates.take(rows))
        return scores
