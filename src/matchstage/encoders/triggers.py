"""The encoder of the table models."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matchstage.arrays import INT32, INT64, Floats, Ints, plain
from matchstage.data.histories import DAY, Histories
from matchstage.data.recency import LEAST_WEIGHT
from matchstage.hashing import VACANT, new_hash_set, slot
from matchstage.index.table import Triggers
from matchstage.kernels import inlined, kernel
from matchstage.storage.parts import saved

NO_TIMES = np.empty(0, np.int64)
NO_WEIGHTS = np.empty(0)
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class TriggerEncoder:
    """Uses a history's own items as the query, with less weight on the older ones."""

    kind: ClassVar[str] = "trigger"

    step: float = saved("step", default=1.0)
    """An event weighs this much of the one after it. Those below 0.0001 are not read."""
    half_life: float | None = saved("half_life", default=None)
    """In days, back from the history's newest event."""
    counted: bool = saved("counted", default=False)
    """Whether an item's repeats add up. Otherwise its latest event stands for it."""
    kind_weights: tuple[float, ...] | None = saved("kind_weights", tuple, default=None)
    """The weight of an event of each positive kind."""

    @property
    def reads_order(self) -> bool:
        return self.step < 1

    def encode(self, histories: Histories) -> Triggers:
        timed = histories.times is not None and self.half_life
        times = plain(histories.times, INT64) if timed else NO_TIMES  # type: ignore[arg-type]
        events = plain(histories.offsets, INT64), plain(histories.items, INT32), times
        half_life = (self.half_life or 1.0) * DAY
        by_kind = NO_WEIGHTS
        if self.kind_weights and histories.kinds is not None:
            by_kind = np.array(self.kind_weights)[histories.kinds]
        return Triggers(*_weigh(*events, by_kind, float(self.step), half_life, self.counted))


@inlined
def span_of(times: Ints) -> tuple[int, int]:
    """Returns the oldest and the newest time, or zeros. NumPy's min and max compile slowly."""
    oldest = newest = times[0] if len(times) else 0
    for time in times:
        oldest, newest = min(oldest, time), max(newest, time)
    return oldest, newest


@kernel
def _weigh(
    offsets: Ints, items: Ints, times: Ints, by_kind: Floats, step: float, half_life: float,
    counted: bool,
) -> tuple[Ints, Ints, Floats]:  # fmt: skip
    starts, count = np.zeros(len(offsets), np.int64), 0
    triggers, weights = np.empty(len(items), np.int32), np.empty(len(items), np.float32)
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        slots, by_order = new_hash_set(last - first), 1.0
        places = np.empty(len(slots), np.int64)
        newest = span_of(times[first:last])[1]
        for event in range(last - 1, first - 1, -1):
            if by_order < NEGLIGIBLE:
                break
            weight, at = by_order, slot(slots, items[event])
            if len(by_kind):
                weight *= by_kind[event]
            if len(times):
                weight *= max(2 ** ((times[event] - newest) / half_life), LEAST_WEIGHT)
            if slots[at] == VACANT:
                slots[at] = triggers[count] = items[event]
                places[at], weights[count] = count, weight
                count += 1
            elif counted:
                weights[places[at]] += weight
            by_order *= step
        starts[row + 1] = count
    return starts, triggers[:count], weights[:count]
