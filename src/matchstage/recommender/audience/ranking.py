"""Finds the stored users who are most likely to take an item next."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import FIRST_NEGATIVE, Histories
from matchstage.errors import InputError, whole_number
from matchstage.index.batches import split_for_threads
from matchstage.machine import in_parallel
from matchstage.recommender.audience.propensity import LeftOut, Propensity
from matchstage.recommender.channel import Channel
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.related.evidence import Evidence
from matchstage.recommender.related.resemblance import Resemblance
from matchstage.recommender.request import Seen

if TYPE_CHECKING:
    from matchstage.recommender.recommender import Recommender

CHANNELS_WEIGHT = 0.5
"""A user's logit rises by about this much for each standard deviation in the channels' scores."""
SHORTLIST_USERS, SHORTLIST_EVENTS = 10_000, 2**20
"""The channels score only the likeliest users, up to either limit."""
REFERENCE_ITEMS = 32
"""A network's score of an item is compared with its scores of this many popular ones."""

_propensities: WeakKeyDictionary[Recommender, Propensity] = WeakKeyDictionary()


def audience(
    model: Recommender, item: Any, k: int = 1_000, seen: Seen | None = None
) -> pl.DataFrame:
    """Returns item, rank, user and score. See `Recommender.audience`."""
    (id_,), k, drops = as_ids([item], "item"), whole_number(k, "k"), model.drops(seen)
    if model.histories is None:
        raise InputError(
            "This model was saved without histories, so it has no users to choose from. "
            "Fit it without --no-histories."
        )
    if (row := int(model.catalog.rows([id_])[0])) < 0:
        raise InputError(
            f"The model does not know the item {id_[:60]!r}. "
            "If it is new, add it with update --catalog."
        )
    drops_targets = seen is None and model.retriever.kinds.drops_targets
    left_out: LeftOut = "seen" if drops else "targets" if drops_targets else "nobody"
    if model not in _propensities:
        _propensities[model] = Propensity(Evidence.of(model), Resemblance(model.catalog))
    propensity = _propensities[model]
    logits = propensity.logits(row, left_out).astype(float)
    users = np.flatnonzero(_eligible(model, row, left_out))
    users = users[np.argsort(-logits[users], kind="stable")]
    if len(usual := users[~propensity.outsized[users]]):
        lift = _lift_from_channels(model, usual[:SHORTLIST_USERS], row)
        logits[usual[: len(lift)]] += CHANNELS_WEIGHT * lift
        logits -= np.log(np.exp(logits[usual]).mean())
    best = users[np.argsort(-logits[users], kind="stable")[:k]]
    columns = {
        "item": pl.repeat(id_, len(best), dtype=pl.String, eager=True),
        "rank": np.arange(1, len(best) + 1),
        "user": pl.Series(model.stored()[0].take(best), dtype=pl.String),
        "score": np.exp(logits[best]).astype(np.float32),
    }
    return pl.DataFrame(columns)


def _eligible(model: Recommender, item: int, left_out: LeftOut) -> Mask:
    """Marks the users who may be listed. One with a negative event on the item never is."""
    histories = model.stored()[1]
    events = np.flatnonzero(histories.items == item)
    kinds = np.zeros(len(events), int) if histories.kinds is None else histories.kinds[events]
    barring = (kinds >= FIRST_NEGATIVE) | (left_out == "seen")
    if left_out == "targets":
        barring |= model.retriever.kinds.is_target[kinds]
    eligible = np.ones(len(histories), bool)
    eligible[np.searchsorted(histories.offsets, events[barring], "right") - 1] = False
    return eligible


def _lift_from_channels(model: Recommender, users: Ints, item: int) -> Floats:
    """Returns the channels' mean standard score of the item, for the first of these users."""
    stored, retriever = model.stored()[1], model.retriever
    users = users[: np.searchsorted(np.cumsum(stored.lengths[users]), SHORTLIST_EVENTS) + 1]
    histories = retriever.prepared(stored.take(users), None).histories
    # A user's own events of the item have been counted already.
    histories = histories.where(histories.items != item)
    popular = np.argsort(-retriever.popularity, kind="stable")[:REFERENCE_ITEMS]
    lifts = []
    for channel in retriever.channels:
        if channel.reads_history and item < len(channel.index):
            scores = _scores(channel, histories, item, popular)
            if (spread := scores.std()) > 0:
                # A table's scores have a long tail.
                lift = np.arcsinh((scores - np.median(scores)) / spread)
                lifts.append(lift - lift.mean())
    return np.mean(lifts, 0) if lifts else np.zeros(len(users))


def _scores(channel: Channel, histories: Histories, item: int, popular: Ints) -> Floats:
    """Returns one item's score after each history, in a form that compares across histories."""
    # A network's scores may all be shifted for one user, so they count from those of other items.
    items = np.append(item, popular if channel.index.has_vectors else popular[:0])

    def of_part(part: Ints) -> Floats:
        scores = np.full(len(part), np.nan)
        rows, queries = channel.encode(histories.take(part))
        if len(rows):
            found = channel.scores_of(queries, np.tile(items, (len(rows), 1)))
            scores[rows] = found[:, 0] - found[:, 1:].sum(1) / max(len(items) - 1, 1)
        return scores

    scores = np.concatenate(in_parallel(of_part, split_for_threads(len(histories))))
    known = np.isfinite(scores)
    return np.where(known, scores, np.median(scores[known]) if known.any() else 0)
