"""Tests whether the order of a log's events predicts anything."""

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import Histories

SAMPLED_EVENTS = 1_000_000
SHORT = 5
"""In histories this long, nearly every pair is adjacent in some shuffle."""
LEAST_COINCIDENCES = 100
LEAST_RATIO = 1.1


def is_arbitrary(events: Histories) -> bool:
    """Returns whether pairs of consecutive items recur no more often than after a shuffle."""
    if not len(events) or np.median(events.lengths) <= SHORT:
        return False
    some = events.items_only().take(np.flatnonzero(events.offsets[:-1] < SAMPLED_EVENTS))
    follows = some.positions[1:] > 0

    def coincidences(items: Ints) -> int:
        pairs = (items[:-1].astype(np.int64) << 32 | items[1:])[follows]
        counts = np.unique(pairs, return_counts=True)[1]
        return int(counts @ (counts - 1))

    chance = np.random.default_rng(0).random(len(some.items))
    shuffled = coincidences(some.items[np.argsort(some.owners + chance)])
    # Two standard errors of the difference, where each coincidence counts twice.
    threshold = LEAST_RATIO * shuffled + 4 * shuffled**0.5
    return bool(shuffled >= LEAST_COINCIDENCES and coincidences(some.items) < threshold)
