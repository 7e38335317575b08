"""Fine-tunes the combiners on new events, before the channels are trained on them."""

from dataclasses import replace

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.interactions import Interactions
from matchstage.data.recency import newest
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.holdout import suited_kinds
from matchstage.machine import in_parallel
from matchstage.models.auto import combiner
from matchstage.models.auto.blending import BlendData
from matchstage.recommender.blend import Blend, Combiner
from matchstage.recommender.recommender import Recommender

MOST_CASES, MOST_STEPS = 2_000, 100


def fine_tuned(model: Recommender, log: Interactions, earlier: Ints) -> Blend | None:
    """Returns the model's blend after a few steps on what known users did next.

    Only a blend that was fitted to predict the next period changes.
    `earlier` is the model's row for each item of `log`, or -1.
    """
    blend, channels, record = model.retriever.blend, model.retriever.channels, model.record
    stored, split = model.stored()[1].times, record.settings.get("split")
    if blend is None or stored is None or log.histories.times is None:
        return blend
    if (suited_kinds(log)[0] if split == "auto" else split) != "time":
        return blend
    late = log.histories.times > newest(stored)
    unknown = len(model.items) + np.arange(len(earlier))
    events = log.histories.renumbered(np.where(earlier < 0, unknown, earlier))
    kinds = model.retriever.kinds
    events = kinds.adopt(events, log.kinds, unknown=kinds.commonest)
    past, wanted = events.where(~late), kinds.targets_among(events)
    kept = Cases.of_sets(past, events.where(late & wanted & (past.lengths > 0)[events.owners]))
    kept = Cases.of_moments(events, late, wanted) if kinds.has_signals else kept

    def tuned(drop_seen: bool) -> Combiner:
        start = blend.drop if drop_seen else blend.keep
        cases = (kept.unseen() if drop_seen else kept).spread(MOST_CASES)
        data = BlendData.of(channels, blend, kinds, cases, drop_seen, record.seed)
        if data is None:
            return start
        return combiner.fit(data.training, [*range(len(channels))], MOST_STEPS, record.seed, start)

    keep, drop = in_parallel(tuned, [False, True])
    return replace(blend, keep=keep, drop=drop)
