"""`auto`'s settings, and the channels that it tries on each kind of log."""

from typing import ClassVar, Literal

from matchstage.data.interactions import Interactions
from matchstage.errors import InputError
from matchstage.evaluation.holdout import Kind
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.ease import EASE
from matchstage.models.gru4rec import GRU4Rec
from matchstage.models.popular import Popular
from matchstage.models.recvae import RecVAE
from matchstage.models.repeat import Repeat
from matchstage.models.tables.base import SEQUENCE_STEP


class Auto(Model):
    """Fits the models that suit the log, and blends those that add something on validation data."""

    name: ClassVar[str] = "auto"

    split: Literal["auto"] | Kind = "auto"
    """What to be good at: held-out users, the next period of time, each next event of sessions, or
    each user's last event. auto judges by the log."""
    networks: bool = True
    """Off, only the tables and popular items are tried, which takes seconds."""

    def learn(self, job: Job) -> Fitted:
        from matchstage.models.auto.search import search

        if self.preset == "paper":
            raise InputError("auto has no published settings. Name a --model for that preset.")
        return search(self, job)


def members(log: Interactions, kind: Kind) -> list[Model]:
    """The models worth fitting, cheapest first."""
    models: list[Model] = [Popular(), *[Repeat()] * log.repeats]
    if kind in ("sessions", "last"):
        return [*models, Cooccurrence(), EASE(step=SEQUENCE_STEP), *[GRU4Rec()] * log.sequential]
    if not log.timed:
        return [*models, Cooccurrence(window=0), EASE(), RecVAE()]
    return [*models, Cooccurrence(), EASE(), RecVAE(), *[GRU4Rec()] * log.sequential]
