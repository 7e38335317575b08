"""Sorts events, in any order, into one history for each user."""

from itertools import pairwise

import numpy as np

from matchstage.arrays import INT32, INT64, Floats, Ints, Mask, plain
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Vocabulary
from matchstage.kernels import inlined, kernel
from matchstage.machine import in_parallel

EVENTS_A_RUN = 2**20
SCRAMBLE = 0x45D9F3B
LOW_BITS = 2**32 - 1
NO_KINDS = np.empty(0, np.uint8)


def grouped(
    users: Vocabulary, items: Vocabulary, owners: Ints, touched: Ints, times: Ints | None,
    positions: Floats | None, ordered: bool, kinds: Ints | None = None,
) -> Histories:  # fmt: skip
    """Sorts by time, then position, and merges exact duplicates. `ordered` keeps ties in order."""
    offsets, order = by_number(plain(owners, INT32), len(users))
    touched, kinds = touched.take(order), None if kinds is None else kinds.take(order)
    if times is None and positions is None:
        # With no time to tell a duplicate from a second purchase, both rows stay. So does their
        # order, which a session model takes for that of the events.
        return Histories(offsets, touched, None, kinds)
    moments = np.zeros(len(order), INT64) if times is None else times.take(order)
    places = np.empty(0) if positions is None else positions[order].astype(float)
    del order
    kept, keys = np.ones(len(touched), bool), (np.array(users.keys), np.array(items.keys))
    cuts = np.unique([*np.searchsorted(offsets, np.arange(0, len(kept), EVENTS_A_RUN)), len(users)])
    shared = (
        offsets,
        moments,
        places,
        touched,
        NO_KINDS if kinds is None else kinds,
        *keys,
        ordered,
        kept,
    )
    in_parallel(lambda run: _sort(*run, *shared), list(pairwise(cuts)))
    histories = Histories(offsets, touched, None if times is None else moments, kinds)
    return histories if kept.all() else histories.where(kept)


@kernel
def by_number(numbers: Ints, count: int) -> tuple[Ints, Ints]:
    """A counting sort: number n is at the places order[starts[n]:starts[n + 1]], ascending."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(numbers), np.int64)
    for number in numbers:
        starts[number + 2] += 1
    for at in range(1, len(starts)):
        starts[at] += starts[at - 1]
    for place, number in enumerate(numbers):
        order[starts[number + 1]] = place
        starts[number + 1] += 1
    return starts[:-1], order


@kernel
def _sort(
    first: int, last: int, offsets: Ints, times: Ints, places: Floats, items: Ints,
    kinds: Ints, user_keys: Ints, item_keys: Ints, ordered: bool, kept: Mask,
) -> None:  # fmt: skip
    """Merge-sorts the events of these users in place, and clears `kept` for duplicates."""
    for user in range(first, last):
        start, count = offsets[user], offsets[user + 1] - offsets[user]
        # Rows of time, place, tie, and item with kind. A place is a float, ordered by its bits.
        rows, spare = np.zeros((count, 4), np.int64), np.empty((count, 4), np.int64)
        for at in range(count):
            kind = np.int64(kinds[start + at]) if len(kinds) else 0
            rows[at, 0], rows[at, 3] = times[start + at], np.int64(items[start + at]) << 8 | kind
            if len(places):
                bits = np.float64(places[start + at] + 0.0).view(np.int64)
                rows[at, 1] = bits ^ (bits >> 63 & 2**63 - 1)
            if not ordered:
                rows[at, 2] = _tie(user_keys[user], item_keys[items[start + at]]) << 8 | kind
        width = 1 if _is_unsorted(rows) else count
        while width < count:
            for low in range(0, count, 2 * width):
                _merge(rows, spare, low, min(low + width, count), min(low + 2 * width, count))
            rows, spare, width = spare, rows, 2 * width
        for at in range(count):
            times[start + at], items[start + at] = rows[at, 0], rows[at, 3] >> 8
            if len(kinds):
                kinds[start + at] = rows[at, 3] & 255
            kept[start + at] = not at or _before(rows, at - 1, at) or rows[at, 3] != rows[at - 1, 3]


@inlined
def _tie(user_key: int, item_key: int) -> int:
    """Returns a tie-breaker that does not depend on the order of the rows.

    It differs from user to user, or a session model would learn it and be rewarded in evaluation.
    """
    tie = np.int64(user_key ^ item_key)
    for _ in range(2):
        tie = (tie ^ tie >> 16) * SCRAMBLE & LOW_BITS
    return tie  # type: ignore[return-value]


@inlined
def _before(rows: Ints, a: int, b: int) -> bool:
    if rows[a, 0] != rows[b, 0]:
        return rows[a, 0] < rows[b, 0]  # type: ignore[no-any-return]
    key = 1 if rows[a, 1] != rows[b, 1] else 2
    return rows[a, key] < rows[b, key]  # type: ignore[no-any-return]


@inlined
def _is_unsorted(rows: Ints) -> bool:
    at = 1
    while at < len(rows) and not _before(rows, at, at - 1):
        at += 1
    return at < len(rows)


@inlined
def _merge(rows: Ints, into: Ints, low: int, middle: int, high: int) -> None:
    left, right = low, middle
    for at in range(low, high):
        later = left == middle or (right < high and _before(rows, right, left))
        taken = right if later else left
        for column in range(4):
            into[at, column] = rows[taken, column]
        left, right = left + (not later), right + later
