"""A small hash set of item rows for kernels, with open addressing."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from matchstage.arrays import Ints
from matchstage.kernels import inlined

VACANT = -1


@register_jitable
def new_hash_set(count: int) -> Ints:
    """Returns an empty hash set with room for `count` rows."""
    size = 1
    while size < 4 * count:
        size *= 2
    return np.full(size, VACANT, np.int32)


@inlined
def slot(slots: Ints, row: Any) -> Any:
    """Returns the slot that holds the row, or the vacant slot where it belongs."""
    at = row * 0x9E3779B1 >> 24 & len(slots) - 1
    while slots[at] != VACANT and slots[at] != row:
        at = at + 1 & len(slots) - 1
    return at
