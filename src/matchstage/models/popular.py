"""The popularity model: the baseline to beat, and every other model's fallback."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from matchstage.models.base import Fitted, Job, Model
from matchstage.models.space import Between, Space
from matchstage.recommender.channel import popular_channel


class Popular(Model):
    """Recommends the same items to everyone, by the share of users who had them recently.

    `ms.Popular().fit(log)` returns a `Recommender`. The one setting, `half_life`, is the days after
    which an event has half its weight: a number, "auto", or None. A bad one raises InputError.
    """

    name: ClassVar[str] = "popular"
    timed_space: ClassVar[Space] = {"half_life": Between(0.1, 3_000.0)}

    half_life: Literal["auto"] | PositiveFloat | None = "auto"
    """The days after which an event has half its weight. auto takes the value that best predicts
    the log's last tenth. With None, or a log with no times, there is no decay."""

    def learn(self, job: Job) -> Fitted:
        log = job.log
        half_life = log.character.half_life if self.half_life == "auto" else self.half_life
        shares = log.recent_at(half_life).shares
        return Fitted([popular_channel(self.name, shares)], {})
