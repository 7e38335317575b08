"""The base class of the table models: repeat, co-occurrence and EASE."""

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
CONVERSION_POWER = 0.5
SEQUENCE_STEP = 0.6
"""The usual `step` on sequences."""


class Table(Model):
    """A model that learns a table from items to items.

    Each item of a history is a trigger with a weight w. An item scores Σ w·table[trigger, item].
    """

    form: ClassVar[str] = "trigger"
    timed_space: ClassVar[Space] = {"half_life": Between(1.0, 3_000.0), "trend": Between(0.0, 1.5)}

    half_life: Literal["auto"] | PositiveFloat | None = "auto"
    """The days after which an event has half its weight, in the log and in a history. auto is a
    quarter of the log's span, if its popular items change over time. None means no decay."""
    trend: Power = 0.5
    """An item's score is multiplied by (recent / overall popularity) to this power."""

    def learn(self, job: Job) -> Fitted:
        return self.fitted(job.log, self.table(job, self.trend_factors(job.log.recent)))

    def trend_factors(self, recent: recency.Popularity) -> Floats:
        """Returns the factor by which `trend`, and a log's target, multiply each item's score."""
        return np.asarray(
            recent.trend**self.trend * recent.conversion**CONVERSION_POWER, np.float32
        )

    def half_life_days(self, log: Interactions) -> float | None:
        """Returns the half-life to use on this log, or None for no time decay."""
        if self.half_life != "auto":
            return self.half_life if log.timed else None
        return log.character.days / HALF_LIVES_A_LOG if log.character.half_life else None

    def event_weights(self, log: Interactions, events: Histories, length_damping: float) -> Floats:
        """Returns each event's weight. A pair of events has the product of their weights."""
        damped = (np.maximum(events.lengths, 1) ** (-length_damping / 2)).astype(np.float32)
        weights = np.repeat(damped, events.lengths)
        if events.times is not None and (half_life := self.half_life_days(log)):
            weights *= np.sqrt(recency.fading(events.times, log.character.now, half_life))
        return weights

    def fitted(self, log: Interactions, table: TableIndex) -> Fitted:
        """Combines a table with its encoder into a channel."""
        has_entries = np.diff(table.offsets) > 0
        if table.is_dense:
            has_entries = np.asarray(table.values.reshape(len(table), -1).any(1))
        encoder = replace(self.encoder(log), half_life=self.half_life_days(log))
        trained = None if has_entries.all() else has_entries
        return Fitted([Channel(self.name, encoder, table, {}, trained)], {})

    @abstractmethod
    def table(self, job: Job, trend_factors: Floats) -> TableIndex:
        """Learns the table, with each item's column multiplied by its trend factor."""

    @abstractmethod
    def encoder(self, log: Interactions) -> TriggerEncoder:
        """Returns the encoder that weighs the items of a history as triggers."""
