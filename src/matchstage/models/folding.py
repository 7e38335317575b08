"""Item vectors for items that training has not seen. This needs no torch."""

from dataclasses import replace

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.encoders.bag import BagEncoder, row_sums, unit_weights
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.index.exact import ExactIndex
from matchstage.ragged import offsets_of
from matchstage.recommender.channel import Channel


def fold_in(table: Floats, new: Mask, sets: Histories) -> tuple[Ints, Floats]:
    """The new items that `sets` has, and for each the unit direction of its users' items.

    It is zero if their rows all are.
    """
    sets = sets.take(np.unique(sets.owners[new[sets.items]]))
    users, events = row_sums(table, sets) * unit_weights(sets)[:, None], sets.where(new[sets.items])
    rows, counts = np.unique(events.items, return_counts=True)
    owners = events.owners[np.argsort(events.items, kind="stable")].astype(np.int32)
    sums = row_sums(users, Histories(offsets_of(counts), owners))
    return rows, sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


def carried(channel: Channel, earlier: Ints, log: Interactions) -> Channel:
    """A network's channel over the items of `log`. `earlier` is each one's old row, or -1."""
    encoder, index = channel.encoder, channel.index
    assert isinstance(encoder, BagEncoder | SequenceEncoder)
    assert isinstance(index, ExactIndex)
    known = earlier >= 0
    if channel.trained_items is not None:
        known &= channel.trained_items[earlier]

    def grown(table: Floats) -> tuple[Floats, Mask]:
        moved = table[earlier] * known[:, None]
        rows, directions = fold_in(moved, ~known, log.sets.untimed())
        moved[rows] = directions * np.linalg.norm(table, axis=1).mean()
        placed = np.asarray(moved.any(1))
        # A zero row has no direction for later training to start from.
        moved[~placed] = table[earlier[~placed]]
        return moved, placed

    vectors, trained_items = grown(index.vectors)
    inputs = vectors if np.shares_memory(encoder.table, index.vectors) else grown(encoder.table)[0]
    # A new item's bias is what items of its popularity have.
    logs, bias = np.log(log.popularity()), index.bias[earlier]
    terms = np.column_stack([logs, np.ones(len(logs))])
    bias[~known] = terms[~known] @ np.linalg.lstsq(terms[known], bias[known])[0]
    return replace(
        channel,
        encoder=replace(encoder, table=inputs),
        index=ExactIndex.build(vectors, bias),
        trained_items=None if trained_items.all() else trained_items,
    )
