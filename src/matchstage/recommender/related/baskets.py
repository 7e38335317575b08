"""Finds the baskets in stored histories, and measures how items relate within them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import DAY, Histories
from matchstage.index.base import NO_ITEM
from matchstage.index.batches import split_for_threads
from matchstage.index.filters import Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.related.evidence import Evidence, matrix_of

PAUSE = DAY // 48
"""A user's next event starts a new visit if it comes over half an hour later."""
THIN_COUNT = 2
"""What was seen n times counts n / (n + this)."""
USUAL_LIFT = 2
"""A pair that is this many times as common as by chance counts half."""
VISITS_WORTH, HISTORIES_WORTH = 20, 2
"""All of an item's visits, and all of its users' histories, count as at most this many baskets."""
TREND_PRIOR = 10
"""Users added to both sides of an item's trend, so that a rare item has none."""
CONTEXT_ITEMS, CONTEXT_SETS = 50, 128
"""An item's context is its top companions in at most this many of its visits and histories."""


def visits(events: Histories) -> Histories:
    """Cuts timed histories at each pause. Returns a row for each visit."""
    assert events.times is not None
    starts = np.append(np.diff(events.times, prepend=0) > PAUSE, True)
    starts[events.offsets] = True
    return Histories(np.flatnonzero(starts), *events.columns)


class ItemSets:
    """Sets of two or more items, such as baskets. Large sets weigh less."""

    def __init__(self, rows: Ragged, items: int) -> None:
        sets = rows.bare.sets()
        self.sets = sets.take(np.flatnonzero(sets.lengths > 1))
        self.weights = (self.sets.lengths**-0.5).astype(np.float32)
        self._members = matrix_of(self.sets, items)
        self.of_items = self._members.T.tocsr()
        self.counts = np.diff(self.of_items.indptr)
        """The number of sets that have each item."""
        self._totals = self.of_items @ self.weights

    def companions(self, items: Ints) -> sparse.csr_array:
        """Returns the share of each item's sets that have each other item: (len(items), catalogue).

        A share is discounted if few sets show it, and if chance would explain it.
        """
        own = self.of_items[items]
        counts = own @ self._members
        counts.data /= counts.data + THIN_COUNT
        own.data = self.weights[own.indices]
        shares = own @ self._members
        shares.data /= np.repeat(self._totals[items], np.diff(shares.indptr))
        lift = shares.data * self.weights.sum() / self._totals[shares.indices]
        shares.data *= lift / (lift + USUAL_LIFT)
        return shares * counts


class Baskets:
    """A basket is the target events of one visit, or of a whole history if there are no times.

    An item with few baskets leans on its visits with every kind of event, and then on its users'
    whole histories.
    """

    def __init__(self, evidence: Evidence, popularity: Floats) -> None:
        """`popularity` is each item's recent share of the users."""
        events, self._items = evidence.usual, evidence.items
        rows = events if events.times is None else visits(events)
        self._levels = [(ItemSets(rows.bare.where(evidence.is_target(rows)), self._items), np.inf)]
        if evidence.kinds.has_signals:
            self._levels.append((ItemSets(rows, self._items), VISITS_WORTH))
        if rows is not events:
            self._levels.append((ItemSets(events, self._items), HISTORIES_WORTH))
        self.users = self._levels[-1][0].counts
        """For each item, the number of its users who have another item too."""
        recent = popularity * (self.users.sum() / (popularity.sum() or 1))
        self._trend = np.sqrt((recent + TREND_PRIOR) / (self.users + TREND_PRIOR))

    def together(self, items: Ints) -> sparse.csr_array:
        """Scores what goes in a basket with each of these items: (len(items), catalogue)."""
        worths = np.array(
            [sets.counts[items] / (1 + sets.counts[items] / most) for sets, most in self._levels]
        )
        worths /= np.maximum(worths.sum(0), 1e-9)
        scores = sparse.csr_array((len(items), self._items), dtype=np.float32)
        for (sets, _), worth in zip(self._levels, worths, strict=True):
            companions = sets.companions(items)
            companions.data *= np.repeat(worth, np.diff(companions.indptr))
            scores += companions
        scores.data *= self._trend[scores.indices]
        return scores

    def same_context(self, items: Ints) -> sparse.csr_array:
        """Scores from 0 to 1 how far each item has the same companions as each of these items."""
        contexts, by_companion = self._contexts
        scores = contexts[items] @ by_companion
        users = self.users[scores.indices]
        scores.data *= users / (users + THIN_COUNT)
        return scores

    @cached_property
    def _contexts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Each item's top companions as a unit row of (items, items), and the transpose."""
        levels = [sets for sets, _ in self._levels]
        sets = Ragged.joined([level.sets for level in levels])
        weights = np.concatenate([level.weights for level in levels])
        of_items = sparse.hstack([level.of_items for level in levels], "csr")
        own = Ragged(of_items.indptr, of_items.indices)
        # Baskets come first, so that only an item with few of them reads whole histories.
        own = own.spans(own.offsets[:-1], np.minimum(own.lengths, CONTEXT_SETS))
        rarity = (np.maximum(self.users, 1) ** -0.5).astype(np.float32)
        table = TableIndex(self._items, sets.offsets, sets.values, rarity[sets.values])
        queries = Triggers(own.offsets, own.values, weights[own.values])

        def search(part: Ints) -> tuple[Ints, Floats]:
            itself = Filter(None, Ragged.of_table(part[:, None]))
            return table.search(queries.between(part[0], part[-1] + 1), CONTEXT_ITEMS, itself)

        tops = in_parallel(search, split_for_threads(self._items))
        rows, scores = map(np.concatenate, zip(*tops, strict=True))
        scores[rows == NO_ITEM] = 0
        scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-30)
        contexts = matrix_of(Ragged.of_table(rows), self._items, scores[rows != NO_ITEM])
        return contexts, contexts.T.tocsr()
