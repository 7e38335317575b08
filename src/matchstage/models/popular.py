"""The items that most users touched: the baseline to beat, and every model's fallback."""

from typing import ClassVar

from matchstage.models.base import Fitted, Job, Model
from matchstage.recommender.ranker import popular_channel


class Popular(Model):
    """The same items for everyone, by the share of users who touched them."""

    name: ClassVar[str] = "popular"

    def learn(self, job: Job) -> Fitted:
        return Fitted(popular_channel(self.name, job.log.sets, len(job.log.items)), {})
