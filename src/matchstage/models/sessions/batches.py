"""Sessions as batches of about equal work, whatever their lengths."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import Histories


class Pieces(NamedTuple):
    """Runs of events. Each event of a piece but its first is a target."""

    starts: Ints
    lengths: Ints


def cut(sessions: Histories, window: int, rng: np.random.Generator) -> Pieces:
    """Pieces of at most `window` targets, such that each target is in exactly one.

    A long session is cut in other places each time, so that every target gets a long context
    in most cycles.
    """
    targets = sessions.lengths - 1
    shifts = np.where(targets > window, rng.integers(window, size=len(sessions)), 0)
    positions, owners = sessions.positions, sessions.owners
    begins = (positions == 0) | ((positions + shifts[owners]) % window == 0)
    starts = np.flatnonzero(begins & (positions < targets[owners]))
    lasts = np.minimum(np.append(starts[1:], len(owners)), sessions.offsets[owners[starts] + 1] - 1)
    return Pieces(starts, lasts - starts + 1)


def group(pieces: Pieces, targets: int, rng: np.random.Generator) -> list[Pieces]:
    """Batches of about `targets` targets, in random order.

    Pieces of one length go together, so that the GRU takes few steps and hardly any on padding.
    """
    order = rng.permutation(len(pieces.starts))
    order = order[np.argsort(pieces.lengths[order], kind="stable")]
    lengths = pieces.lengths[order]
    before = np.cumsum(lengths - 1) - (lengths - 1)
    ends = (np.diff(before // targets) > 0) | (lengths[1:] > 2 * lengths[:-1])
    parts = np.split(order, np.flatnonzero(ends) + 1)
    return [Pieces(*(field[parts[at]] for field in pieces)) for at in rng.permutation(len(parts))]


def padded(sessions: Histories) -> tuple[Ints, Mask]:
    """Each row's events by number, (rows, longest), and which are not padding."""
    steps, lengths = np.arange(sessions.lengths.max()), sessions.lengths[:, None]
    return sessions.offsets[:-1, None] + np.minimum(steps, lengths - 1), steps < lengths
