"""Puts fitted channels under another index, calibrated on the model's own queries."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.index.base import Queries
from matchstage.index.calibration.choosing import SAMPLE, check_request, choose
from matchstage.index.filters import Filter
from matchstage.recommender.channel import Channel
from matchstage.recommender.retriever import Retriever

CALIBRATED_LENGTH = 100

notes = logging.getLogger(__name__)


def reindexed(
    retriever: Retriever, histories: Histories | None, kind: str, recall: float, drop_seen: bool,
    note: Callable[[str], None], only: list[Channel] | None = None,
) -> Retriever:  # fmt: skip
    """Indexes each network's items. Tables and popular items are always searched exactly.

    If `only` is given, the other channels keep their index.
    """
    check_request(kind, recall)
    if kind not in ("auto", "exact") and not retriever.has_vectors:
        names = " + ".join(channel.name for channel in retriever.channels)
        raise InputError(f"{names} has no item vectors to index. Choose auto or exact.")
    # Networks that end with the same index get one line.
    note = cache(note)

    def indexed(channel: Channel) -> Channel:
        def sample() -> tuple[Queries, Filter]:
            asked = _sample(retriever, channel, histories)
            return channel.encoder.encode(asked), Filter(None, asked if drop_seen else None)

        exact = channel.index.exact
        index = choose(exact, kind, channel.form, sample, CALIBRATED_LENGTH, recall, note)
        return replace(channel, index=index)

    due = [one for one in only or retriever.channels if one.index.has_vectors]
    channels = [indexed(one) if one in due else one for one in retriever.channels]
    return replace(retriever, channels=channels)


def _sample(retriever: Retriever, channel: Channel, histories: Histories | None) -> Histories:
    """Returns whole histories, and as many that are cut short, as a visitor's would be."""
    rng = np.random.default_rng(0)
    if histories is None:
        notes.warning(
            "This model keeps no histories, so the recall is measured on single popular items. "
            "`fit --index` measures it on the log's own histories."
        )
        shares = retriever.popularity.astype(float)
        histories = Histories.of_table(
            rng.choice(len(shares), (SAMPLE, 1), p=shares / shares.sum())
        )
    histories = channel.usable(retriever.kinds.liked(histories))
    known = np.flatnonzero(histories.lengths)
    rows = np.resize(rng.choice(known, min(SAMPLE, len(known)), replace=False), SAMPLE)
    lengths = histories.lengths[rows]
    cut = np.where(rng.random(SAMPLE) < 0.5, lengths, rng.integers(lengths) + 1)
    return histories.spans(histories.offsets[rows], cut)
