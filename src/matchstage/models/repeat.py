"""The repeat model, which recommends a user's own items again."""

import logging
from typing import ClassVar

import numpy as np

from matchstage.arrays import Floats, mean_of_positive
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.table import TableIndex
from matchstage.models.base import Job
from matchstage.models.space import Between, Space
from matchstage.models.tables.base import Power, Step, Table

REPEAT_STEP = 0.8


class Repeat(Table):
    """Recommends the history's own items again ("buy it again"), by frequency and recency.

    It has nothing to recommend if seen items are dropped. `ms.Repeat().fit(log)` returns a
    `Recommender`.

    Settings, all optional and by keyword: `half_life` weighs older events down by their age, and
    `step` by their position. `popularity` and `trend` favour popular and rising items. A bad
    setting raises InputError.
    """

    name: ClassVar[str] = "repeat"
    space: ClassVar[Space] = {"popularity": Between(0.0, 0.6)}
    ordered_space: ClassVar[Space] = {"step": Between(0.3, 1.0)}

    popularity: Power = 0.1
    """An item's score is multiplied by its popularity to this power."""
    step: Step | None = None
    """The weight of an event in a history, relative to the next one. None is 0.8 on sequences with
    no times, and else 1."""
    trend: Power = 0.25

    def table(self, job: Job, trend_factors: Floats) -> TableIndex:
        if job.drop_seen:
            job.note("With seen items dropped, repeat has nothing to give.", logging.WARNING)
        counts = job.log.popularity()
        values = trend_factors * (counts / mean_of_positive(counts)) ** self.popularity
        return TableIndex.diagonal(values.astype(np.float32))

    def encoder(self, log: Interactions) -> TriggerEncoder:
        by_order = log.ordered and not log.timed
        step, worth = self.step or (REPEAT_STEP if by_order else 1.0), None
        if log.kinds.positive[1:]:
            worth = tuple((log.kind_worth / log.kind_worth.max()).tolist())
        return TriggerEncoder(step, counted=True, kind_weights=worth)
