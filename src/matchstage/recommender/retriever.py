"""The one path from histories to lists. Early stopping, evaluation and serving all take it."""

from collections.abc import Callable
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
from matchstage.index.filters import Allowed, Filter, both_barred
from matchstage.machine import in_parallel
from matchstage.ragged import Ragged
from matchstage.recommender.blend import Blend
from matchstage.recommender.candidates import MOST_CHANNELS, Candidates, retrieve
from matchstage.recommender.channel import Channel, popular_channel
from matchstage.recommender.selecting import Lists, fill, select
from matchstage.recommender.shaping import Shape, continued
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
        excluded: Ragged | None = None, shape: Shape | None = None,
    ) -> Lists:  # fmt: skip
        """Returns the top k for each history. Every item of the histories must be known.

        `drop_seen` bars each history's own items. `barred` bars just some of its events instead.
        `excluded` has more items to leave out of each list, which are not its history's.
        """
        large.check_unchanged(self.popularity)
        k = min(k, len(self))
        prepared = self.prepared(histories, histories if drop_seen else barred)

        def for_part(part: Ints) -> Lists:
            own = prepared if len(part) == len(histories) else prepared.take(part)
            left_out = (
                own.barred if excluded is None else both_barred(own.barred, excluded.take(part))
            )
            where = Filter(allowed, left_out)
            if shape is None:
                lists = self._own_lists(own, k, where)
            else:
                nothing = Top.empty(len(part), k).rows
                lists = self._shaped(self._own_lists, own, nothing, where, shape)
            self._fill(lists, own, where, shape)
            return lists

        parts = in_parallel(for_part, split_for_threads(len(histories)))
        return (
            parts[0] if len(parts) == 1 else Lists(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def described(self, histories: Histories, rows: Ints, drop_seen: bool) -> Candidates:
        """Returns the combiner's features of the items in `rows`, which is (histories, count)."""
        assert self.blend is not None
        histories, barred, _ = self.prepared(histories, histories if drop_seen else None)
        retrieved = retrieve(self.channels, histories, 1, Filter(None, barred), rows)
        return self.blend.describe(self.channels, histories, retrieved)

    def prepared(self, histories: Histories, barred: Ragged | None) -> Prepared:
        """Applies the model's rules on stray times and on kinds of event."""
        dropping = np.asarray(histories.lengths == (-1 if barred is None else barred.lengths))
        histories = without_strays(histories, self.usual_times)
        if self.kinds.positive[1:]:
            histories = self.kinds.filled(histories)
        liked = self.kinds.liked(histories)
        if self.kinds.drops_targets and not dropping.all():
            finished = self.kinds.finished(histories, liked)
            barred = both_barred(barred, finished)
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

    def _own_lists(self, prepared: Prepared, k: int, where: Filter) -> Lists:
        """Returns the best k of what the channels find, which may be fewer."""
        histories = prepared.histories
        if self.blend is None:
            lists = Lists.empty(len(histories), k)
            found = self.channels[0].search(histories, k, where)
            lists.rows[found.rows], lists.scores[found.rows] = found.top
            lists.found[:] = 1
            return lists
        filtered = where.allowed is not None or where.barred is not prepared.barred
        unfiltered = Filter(None, prepared.barred) if filtered else None
        retrieved = retrieve(self.channels, histories, k, where, unfiltered=unfiltered)
        candidates = self.blend.describe(self.channels, histories, retrieved)
        return select(candidates, self.blend.score(candidates, prepared.dropping), k)

    def _popular(self, prepared: Prepared, k: int, where: Filter) -> Top:
        blank = self.fallback.encoder.encode(prepared.histories)
        return self.fallback.index.search(blank, k, where)

    def _shaped(
        self, search: Callable[[Prepared, int, Filter], Lists], prepared: Prepared, earlier: Ints,
        where: Filter, shape: Shape,
    ) -> Lists:  # fmt: skip
        def of_queries(queries: Ints, depth: int, where: Filter) -> Lists:
            whole = len(queries) == len(prepared.histories)
            return search(prepared if whole else prepared.take(queries), depth, where)

        return continued(of_queries, earlier, where, shape, len(self))

    def _fill(self, lists: Lists, prepared: Prepared, where: Filter, shape: Shape | None) -> None:
        """Fills the short lists from the fallback, in place."""
        if not len(short := (lists.rows[:, -1] == NO_ITEM).nonzero()[0]):
            return
        if len(short) < len(lists.rows):
            prepared, where = prepared.take(short), where.take(short)
        if shape is None:
            popular = self._popular(prepared, lists.rows.shape[1], where)
        else:
            own = lists.rows[short]
            more = self._shaped(lambda *a: Lists.of(self._popular(*a)), prepared, own, where, shape)
            popular = Top(more.rows, more.scores)
        fill(lists, short, *popular, len(self.channels))


def batches(lengths: Ints, k: int) -> list[Ints]:
    """Splits row numbers into runs whose histories and lists fit in little memory."""
    return runs(lengths / EVENTS_AT_ONCE + k / RESULTS_AT_ONCE, 1)
