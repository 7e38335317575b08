"""The one path from histories to lists. Early stopping, evaluation and serving all take it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from matchstage.arrays import Floats, Ints, Mask, runs
from matchstage.data.histories import Histories
from matchstage.data.kinds import Kinds
from matchstage.data.outliers import UsualTimes, without_strays
from matchstage.errors import InputError
from matchstage.index.base import NO_ITEM, Top
from matchstage.index.batches import split_for_threads
from matchstage.index.filters import Allowed, Filter
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.blend import Blend
from matchstage.recommender.candidates import MOST_CHANNELS, retrieve
from matchstage.recommender.channel import Channel, popular_channel
from matchstage.recommender.selecting import Lists, filled, select
from matchstage.storage import large
from matchstage.storage.parts import saved

RESULTS_AT_ONCE = 2**19
EVENTS_AT_ONCE = 2**23


class Prepared(NamedTuple):
    """A batch of histories as the channels are shown them."""

    histories: Histories
    barred: Ragged | None
    dropping: Mask
    """Marks the histories of which every event is barred."""

    def take(self, rows: Ints) -> Prepared:
        histories = self.histories.take(rows)
        barred = (
            histories if self.barred is self.histories else self.barred and self.barred.take(rows)
        )
        return Prepared(histories, barred, self.dropping[rows])


@dataclass(frozen=True, eq=False)
class Retriever:
    """A fitted model that works on item numbers. `Recommender` puts ids around it."""

    channels: list[Channel] = saved("channels", Channel)
    fallback: Channel = saved("fallback", Channel)
    blend: Blend | None = saved("blend", Blend, default=None)
    """None if there is a single channel, whose own scores then order the list."""
    usual_times: UsualTimes | None = saved("usual_times", UsualTimes, default=None)
    kinds: Kinds = saved("kinds", Kinds, default_factory=Kinds)

    def __post_init__(self) -> None:
        if len(self.channels) > MOST_CHANNELS:
            raise InputError(f"A model can blend {MOST_CHANNELS} channels at most.")

    @property
    def sources(self) -> list[str]:
        return [*(channel.name for channel in self.channels), self.fallback.name]

    @property
    def popularity(self) -> Floats:
        """Each item's recent share of the users."""
        return self.fallback.index.bias

    @property
    def has_vectors(self) -> bool:
        return any(channel.index.has_vectors for channel in self.channels)

    def __len__(self) -> int:
        """Returns the number of items."""
        return len(self.fallback.index)

    def top_k(
        self, histories: Histories, k: int, *, drop_seen: bool = False,
        barred: Ragged | None = None, allowed: Allowed | None = None,
    ) -> Lists:  # fmt: skip
        """Returns the top k for each history. Every item of the histories must be known.

        `drop_seen` bars each history's own items. `barred` bars just some of its events instead.
        """
        large.check_unchanged(self.popularity)
        k, prepared = (
            min(k, len(self)),
            self.prepared(histories, histories if drop_seen else barred),
        )

        def for_part(part: Ints) -> Lists:
            return self._lists(
                prepared if len(part) == len(histories) else prepared.take(part), k, allowed
            )

        parts = in_parallel(for_part, split_for_threads(len(histories)))
        return (
            parts[0] if len(parts) == 1 else Lists(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def prepared(self, histories: Histories, barred: Ragged | None) -> Prepared:
        """Applies the model's rules on stray times and on kinds of event."""
        dropping = np.asarray(histories.lengths == (-1 if barred is None else barred.lengths))
        histories = without_strays(histories, self.usual_times)
        if self.kinds.positive[1:]:
            histories = self.kinds.filled(histories)
        liked = self.kinds.liked(histories)
        if self.kinds.drops_targets and not dropping.all():
            finished = self.kinds.finished(histories, liked)
            barred = finished if barred is None else finished.followed_by(barred.bare)
        return Prepared(liked, barred, dropping)

    def with_items(self, logged: int, items: int) -> Retriever:
        """Returns the model for a catalogue of `items` items. Those after `logged` are new."""
        shares = np.pad(self.popularity[:logged], (0, items - logged))
        return replace(self, fallback=popular_channel(self.fallback.name, shares))

    def keeping_targets(self) -> Retriever:
        """Returns the model for a call that asks to keep every seen item."""
        return (
            replace(self, kinds=replace(self.kinds, drops_targets=False))
            if self.kinds.drops_targets
            else self
        )

    def _lists(self, prepared: Prepared, k: int, allowed: Allowed | None) -> Lists:
        histories, where = prepared.histories, Filter(allowed, prepared.barred)
        if self.blend is None:
            lists, found = (
                Lists.empty(len(histories), k),
                self.channels[0].search(histories, k, where),
            )
            lists.rows[found.rows], lists.scores[found.rows] = found.top
            lists.found[:] = 1
        else:
            retrieved = retrieve(self.channels, histories, k, where)
            candidates = self.blend.describe(self.channels, histories, retrieved)
            scores = self.blend.score(candidates, prepared.dropping)
            lists = select(candidates, scores, k)
        self._fill(lists, histories, where)
        return lists

    def _fill(self, lists: Lists, histories: Histories, where: Filter) -> None:
        """Fills the short lists from the fallback, in place."""
        rows, scores, sources, found = lists
        if not len(short := (rows[:, -1] == NO_ITEM).nonzero()[0]):
            return
        missing, own = rows == NO_ITEM, Top(rows[short], scores[short])
        barred = Ragged.of_table(own.rows)
        if where.barred is not None:
            barred = barred.followed_by(where.barred.bare.take(short))
        blank = self.fallback.encoder.encode(histories.take(short))
        popular = self.fallback.index.search(blank, rows.shape[1], Filter(where.allowed, barred))
        rows[short], scores[short] = filled(own, popular)
        sources[missing], found[missing] = len(self.channels), 1 << len(self.channels)


def batches(lengths: Ints, k: int) -> list[Ints]:
    """Splits row numbers into runs whose histories and lists fit in little memory."""
    return runs(lengths / EVENTS_AT_ONCE + k / RESULTS_AT_ONCE, 1)
