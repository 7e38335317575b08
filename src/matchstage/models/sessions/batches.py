"""Cuts sessions of any lengths into batches of about equal work."""

from typing import NamedTuple

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.histories import Histories


class Chunks(NamedTuple):
    """Runs of consecutive events. Each event of a chunk but the first is a target."""

    starts: Ints
    lengths: Ints


def cut(sessions: Histories, window: int, rng: np.random.Generator) -> Chunks:
    """Returns chunks of at most `window` targets, such that each target is in exactly one.

    A long session is cut at different points each time, so that every target gets a long context
    in most cycles.
    """
    targets = sessions.lengths - 1
    shifts = np.where(targets > window, rng.integers(window, size=len(sessions)), 0)
    positions, owners = sessions.positions, sessions.owners
    begins = (positions == 0) | ((positions + shifts[owners]) % window == 0)
    starts = np.flatnonzero(begins & (positions < targets[owners]))
    lasts = np.minimum(np.append(starts[1:], len(owners)), sessions.offsets[owners[starts] + 1] - 1)
    return Chunks(starts, lasts - starts + 1)


def group(chunks: Chunks, targets: int, rng: np.random.Generator) -> list[Chunks]:
    """Returns batches of about `targets` targets, in random order.

    Chunks of similar length go together, so that a batch is short and has hardly any padding.
    """
    order = rng.permutation(len(chunks.starts))
    order = order[np.argsort(chunks.lengths[order], kind="stable")]
    lengths = chunks.lengths[order]
    before = np.cumsum(lengths - 1) - (lengths - 1)
    ends = (np.diff(before // targets) > 0) | (lengths[1:] > 2 * lengths[:-1])
    parts = np.split(order, np.flatnonzero(ends) + 1)
    return [Chunks(*(field[parts[at]] for field in chunks)) for at in rng.permutation(len(parts))]


def padded(sessions: Histories) -> tuple[Ints, Mask]:
    """Returns each session's event numbers, (sessions, longest), and which are not padding."""
    steps, lengths = np.arange(sessions.lengths.max()), sessions.lengths[:, None]
    return sessions.offsets[:-1, None] + np.minimum(steps, lengths - 1), steps < lengths
