"""The three table models: repeat, co-occurrence and EASE."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from matchstage.arrays import Floats
from matchstage.data import recency
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.table import TableIndex
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.space import Between, Space
from matchstage.recommender.channel import Channel

Power = Annotated[float, Field(ge=0, le=2)]
Step = Annotated[float, Field(gt=0, le=1)]
Entries = Annotated[int, Field(ge=1, le=100_000)]
HALF_LIVES_A_LOG = 4
SEQUENCE_WINDOW, SEQUENCE_STEP = 5, 0.6
REPEAT_STEP = 0.8


class Table(Model):
    form: ClassVar[str] = "trigger"
    timed_space: ClassVar[Space] = {"half_life": Between(1.0, 3_000.0), "trend": Between(0.0, 1.5)}

    half_life: Literal["auto"] | PositiveFloat | None = "auto"
    """Days in which an event loses half its weight, in the log and in a history. auto is a quarter
    of the log's span, if its popular items change at all. None counts all alike."""
    trend: Power = 0.5
    """An item's score is multiplied by its recent rise in popularity, to this power."""

    def learn(self, job: Job) -> Fitted:
        return self.fitted(job.log, self.table(job, self.rise(job.log.recent)))

    def rise(self, recent: recency.Popularity) -> Floats:
        return np.asarray(recent.trend**self.trend, np.float32)

    def days_to_half(self, log: Interactions) -> float | None:
        if self.half_life != "auto":
            return self.half_life if log.timed else None
        return log.character.days / HALF_LIVES_A_LOG if log.character.half_life else None

    def weights(self, log: Interactions, events: Histories, length_damping: float) -> Floats:
        """Of each event. A pair of events weighs the product."""
        damped = (np.maximum(events.lengths, 1) ** (-length_damping / 2)).astype(np.float32)
        weights = np.repeat(damped, events.lengths)
        if events.times is not None and (half_life := self.days_to_half(log)):
            weights *= np.sqrt(recency.fading(events.times, log.character.now, half_life))
        return weights

    def fitted(self, log: Interactions, table: TableIndex) -> Fitted:
        trained_items = np.diff(table.offsets) > 0
        if table.is_dense:
            trained_items = np.asarray(table.values.reshape(len(table), -1).any(1))
        encoder = replace(self.encoder(log), half_life=self.days_to_half(log))
        return Fitted(
            [
                Channel(
                    self.name, encoder, table, {}, None if trained_items.all() else trained_items
                )
            ],
            {},
        )

    @abstractmethod
    def table(self, job: Job, rise: Floats) -> TableIndex:
        """With each item's column multiplied by `rise`."""

    @abstractmethod
    def encoder(self, log: Interactions) -> TriggerEncoder: ...
