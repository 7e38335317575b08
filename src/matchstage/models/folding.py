"""Folding in: vectors for new items, from the items that they occur with. It needs no torch."""

from dataclasses import replace
from typing import cast

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.interactions import Interactions
from matchstage.encoders.bag import row_sums, unit_weights
from matchstage.encoders.graph import NetworkEncoder
from matchstage.index.exact import ExactIndex
from matchstage.ragged import Ragged, offsets_of
from matchstage.recommender.channel import Channel


def item_tables(channel: Channel) -> tuple[Floats, Floats, Floats]:
    """Returns a network channel's input embeddings, searched item vectors and item bias."""
    index = cast(ExactIndex, channel.index)
    return cast(NetworkEncoder, channel.encoder).table, index.vectors, index.bias


def fold_in(table: Floats, new: Mask, sets: Ragged) -> tuple[Ints, Floats]:
    """Returns the `new` items that occur in `sets`, and a unit vector for each.

    The vector points towards the items of that item's users. It is zero if all their rows are.
    """
    sets = sets.take(np.unique(sets.owners[new[sets.values]]))
    users, events = (
        row_sums(table, sets) * unit_weights(sets)[:, None],
        sets.where(new[sets.values]),
    )
    rows, counts = np.unique(events.values, return_counts=True)
    owners = events.owners[np.argsort(events.values, kind="stable")].astype(np.int32)
    sums = row_sums(users, Ragged(offsets_of(counts), owners))
    return rows, sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


def carry_over(channel: Channel, earlier: Ints, log: Interactions) -> Channel:
    """Returns a network's channel over the items of `log`, with the new ones folded in.

    `earlier` has each item's row in `channel`, or -1 for a new item.
    """
    old_inputs, old_vectors, old_bias = item_tables(channel)
    known = earlier >= 0
    if channel.trained_items is not None:
        known &= channel.trained_items[earlier]

    def resized(old: Floats) -> tuple[Floats, Mask]:
        table = old[earlier] * known[:, None]
        rows, directions = fold_in(table, ~known, log.sets.items_only())
        table[rows] = directions * np.linalg.norm(old, axis=1).mean()
        informed = np.asarray(table.any(1))
        # An item that occurs with no known item is taken to be average. A zero row would give
        # later training no direction to start from.
        table[~informed] = old.mean(0)
        kept = ~informed & (earlier >= 0)
        table[kept] = old[earlier[kept]]
        return table, informed

    vectors, trained_items = resized(old_vectors)
    inputs = vectors if np.shares_memory(old_inputs, old_vectors) else resized(old_inputs)[0]
    # A new item's bias is predicted from its popularity, by a line through the known items.
    log_counts, bias = np.log(np.maximum(log.popularity(), 1)), old_bias[earlier]
    terms = np.column_stack([log_counts, np.ones(len(log_counts))])
    bias[~known] = terms[~known] @ np.linalg.lstsq(terms[known], bias[known])[0]
    return replace(
        channel,
        encoder=replace(cast(NetworkEncoder, channel.encoder), table=inputs),
        index=ExactIndex.build(vectors, bias),
        trained_items=None if trained_items.all() else trained_items,
    )
