"""The models that `auto` tries on each kind of log."""

from matchstage.data.interactions import Interactions
from matchstage.evaluation.holdout import Kind
from matchstage.models.base import Model
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.ease import EASE
from matchstage.models.gru4rec import GRU4Rec
from matchstage.models.popular import Popular
from matchstage.models.recvae import RecVAE
from matchstage.models.repeat import Repeat
from matchstage.models.tables.base import SEQUENCE_STEP


def members(log: Interactions, kind: Kind) -> list[Model]:
    """Returns the models worth fitting, cheapest first."""
    models: list[Model] = [Popular(), *[Repeat()] * log.keeps_seen]
    if kind in ("sessions", "last"):
        return [*models, Cooccurrence(), EASE(step=SEQUENCE_STEP), *[GRU4Rec()] * log.sequential]
    if not log.timed:
        return [*models, Cooccurrence(window=0), EASE(), RecVAE()]
    return [*models, Cooccurrence(), EASE(), RecVAE(), *[GRU4Rec()] * log.sequential]
