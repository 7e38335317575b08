"""A fitted channel under another index, calibrated on the model's own queries."""

import logging
from dataclasses import replace

import numpy as np

from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.index.base import Queries
from matchstage.index.choosing import SAMPLE, choose
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.recommender.ranker import Channel, Ranker

CALIBRATED_LENGTH = 100

notes = logging.getLogger(__name__)


def reindexed(
    ranker: Ranker, histories: Histories | None, kind: str, recall: float, drop_seen: bool
) -> Ranker:
    channel = ranker.channel
    assert isinstance(channel.index, ExactIndex)
    exact = ExactIndex(channel.index.vectors, channel.index.bias)
    if not exact.vectors.size and kind not in ("auto", "exact"):
        raise InputError(f"{channel.name} has no item vectors to index. Choose auto or exact.")

    def sample() -> tuple[Queries, Filter]:
        asked = _sample(ranker, channel, histories)
        return channel.encoder.encode(asked), Filter(None, asked if drop_seen else None)

    index = choose(exact, kind, channel.form, sample, CALIBRATED_LENGTH, recall)
    return replace(ranker, channel=replace(channel, index=index))


def _sample(ranker: Ranker, channel: Channel, histories: Histories | None) -> Histories:
    """Whole histories, and as many cut short, which is how visitors come."""
    rng = np.random.default_rng(0)
    if histories is None:
        notes.warning(
            "This model keeps no histories, so the recall is measured on single popular items. "
            "`fit --index` measures it on the log's own histories."
        )
        assert isinstance(ranker.fallback.index, ExactIndex)
        shares = ranker.fallback.index.bias.astype(float)
        histories = Histories.of_table(
            rng.choice(len(shares), (SAMPLE, 1), p=shares / shares.sum())
        )
    histories = channel.usable(histories)
    known = np.flatnonzero(histories.lengths)
    rows = np.resize(rng.choice(known, min(SAMPLE, len(known)), replace=False), SAMPLE)
    lengths = histories.lengths[rows]
    cut = np.where(rng.random(SAMPLE) < 0.5, lengths, rng.integers(lengths) + 1)
    return histories.spans(histories.offsets[rows], cut)
