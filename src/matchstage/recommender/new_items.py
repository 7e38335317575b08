"""Gives a fitted model a changed catalogue, with no training."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from matchstage.arrays import Floats
from matchstage.errors import counted
from matchstage.index.exact import ExactIndex
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.channel import Channel
from matchstage.recommender.indexing import reindexed

notes = logging.getLogger(__name__)


def with_catalog[R](model: R, catalog: Catalog) -> R:
    """Returns the recommender with this catalogue, which starts with the same logged items."""
    old: Any = model
    retriever = old.retriever.with_items(len(catalog.ids.logged), len(catalog))
    channels = [embedded(channel, catalog) for channel in retriever.channels]
    pairs = zip(retriever.channels, channels, strict=True)
    retriever = replace(retriever, channels=channels)
    if due := [new for was, new in pairs if new is not was and not _stays_exact(was, new)]:
        index = old.record.index, old.record.recall, old.drops(None)
        retriever = reindexed(retriever, old.histories, *index, notes.info, only=due)
    note_new_items(old.catalog, catalog, channels)
    fresh: R = replace(old, catalog=catalog, retriever=retriever)
    return fresh


def _stays_exact(was: Channel, new: Channel) -> bool:
    """Trying an approximate index again takes far longer than the rest of the update."""
    return type(was.index) is ExactIndex and len(new.index) < 2 * len(was.index)


def embedded(channel: Channel, catalog: Catalog) -> Channel:
    """Returns the channel with vectors for this catalogue, or itself if they stay the same."""
    if channel.embedder is None:
        return channel
    vectors, bias = channel.embedder.embed(catalog)
    same = np.array_equal(vectors, channel.index.exact.vectors)
    return channel if same else with_vectors(channel, vectors, bias)


def with_vectors(channel: Channel, vectors: Floats, bias: Floats) -> Channel:
    encoder: Any = channel.encoder
    described = np.asarray(vectors.any(1))
    return replace(
        channel,
        encoder=replace(encoder, table=vectors),
        index=ExactIndex.build(vectors, bias),
        trained_items=None if described.all() else described,
    )


def note_new_items(before: Catalog | None, catalog: Catalog, channels: list[Channel]) -> None:
    """Says how many new items a catalogue has brought, and whether the model can rank them."""
    ids = catalog.ids.take(np.arange(len(catalog.ids.logged), len(catalog)))
    if not (count := len(ids) if before is None else int(np.sum(before.ids.rows(ids) < 0))):
        return
    found = f"The catalogue brings {counted(count, 'new item')}, with no events"
    if any(channel.embedder for channel in channels):
        notes.info(f"{found}. New items are ranked by their attributes.")
    else:
        notes.warning(
            f"{found}. This model lists new items only to fill a list. To rank them by "
            "their attributes, fit auto or content with --catalog."
        )
