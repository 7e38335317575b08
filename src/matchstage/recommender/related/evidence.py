"""Prepares a model's stored histories as evidence, for `similar` and `audience`."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Mask
from matchstage.data.histories import Histories
from matchstage.data.kinds import Kinds
from matchstage.data.outliers import Limits
from matchstage.ragged import Ragged

if TYPE_CHECKING:
    from matchstage.recommender.recommender import Recommender


class Evidence(NamedTuple):
    """The stored events that show interest, with no stray times."""

    events: Histories
    """A row for each stored user."""
    sets: Ragged
    """Each of those rows' distinct items."""
    outsized: Mask
    """Marks the users, such as bots, from whom nothing may be learned about others."""
    kinds: Kinds
    items: int
    """The size of the catalogue."""
    ordered: bool

    @classmethod
    def of(cls, model: Recommender) -> Evidence:
        """Raises InputError if the model has no histories."""
        kinds, choices = model.retriever.kinds, model.record.choices
        liked = kinds.liked(model.stored()[1])
        distinct = (sets := liked.bare.sets()).lengths
        outsized = Limits.of(liked.items_only(), distinct).outsized(liked, distinct)
        events = Limits(np.inf, np.inf, model.retriever.usual_times).applied(liked, distinct)
        ordered = bool(choices.time or choices.position or choices.ordered)
        return cls(events, sets, outsized, kinds, len(model.catalog), ordered)

    @property
    def usual(self) -> Histories:
        """The histories of the users who are not outsized."""
        if not self.outsized.any():
            return self.events
        return self.events.take(np.flatnonzero(~self.outsized))

    def is_target(self, events: Histories) -> Mask:
        """Marks those of some of its events that are of a target kind."""
        if events.kinds is None:
            return np.ones(len(events.items), bool)
        return np.asarray(self.kinds.is_target[events.kinds])


def matrix_of(rows: Ragged, items: int, weights: Floats | Mask | None = None) -> sparse.csr_array:
    """Returns (rows, items), with an entry for each value. It is 1 unless `weights` are given."""
    weights = np.ones(len(rows.values), np.float32) if weights is None else weights
    # SciPy gives the columns the type of the offsets, and sorts them in place.
    offsets = rows.offsets.astype(np.int32 if len(rows.values) < 2**31 else np.int64)
    entries = weights.astype(np.float32), rows.values.astype(offsets.dtype), offsets
    return sparse.csr_array(entries, (len(rows), items))
