"""The settings of `auto`."""

from typing import ClassVar, Literal

from matchstage.errors import InputError
from matchstage.evaluation.holdout import Kind
from matchstage.models.auto.search import search
from matchstage.models.base import Fitted, Job, Model


class Auto(Model):
    """Fits the models that suit the log, and blends those that add something on validation data.

    Pass settings by name, as in `Auto(networks=False)`, and then call `fit`.
    """

    name: ClassVar[str] = "auto"

    split: Literal["auto"] | Kind = "auto"
    """What to predict well: held-out users (users), the next period (time), each next event of
    sessions (sessions), or each user's last event (last). auto chooses from the log."""
    networks: bool = True
    """If false, only the tables and popular items are tried, which takes seconds."""

    @property
    def needs_order(self) -> bool:
        return self.split == "sessions"

    def learn(self, job: Job) -> Fitted:
        if self.preset == "paper":
            raise InputError("auto has no published settings. Name a --model for that preset.")
        return search(job, None if self.split == "auto" else self.split, self.networks)
