"""The items that most users touched: the baseline to beat, and every model's fallback."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from matchstage.data import recency
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.space import Between, Space
from matchstage.recommender.channel import popular_channel


class Popular(Model):
    """The same items for everyone, by the share of users who touched them lately."""

    name: ClassVar[str] = "popular"
    timed_space: ClassVar[Space] = {"half_life": Between(0.1, 3_000.0)}

    half_life: Literal["auto"] | PositiveFloat | None = "auto"
    """Days in which a user's touch loses half its weight. auto takes what best predicts the log's
    last tenth. None, or a log with no times, counts all alike."""

    def learn(self, job: Job) -> Fitted:
        log = job.log
        half_life = log.character.half_life if self.half_life == "auto" else self.half_life
        shares = recency.popularity(log.touches(half_life), len(log.users)).shares
        return Fitted([popular_channel(self.name, shares)], {})
