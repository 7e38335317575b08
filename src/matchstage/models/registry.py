"""Our models, by name. Being listed here puts one in the commands and the contract tests."""

from matchstage.models.auto.model import Auto
from matchstage.models.base import Model
from matchstage.models.content import Content
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.ease import EASE
from matchstage.models.gru4rec import GRU4Rec, GRU4RecFC, GRU4RecMatrix
from matchstage.models.lookup import MODELS as MODELS
from matchstage.models.lookup import every_model as every_model
from matchstage.models.lookup import model_named as model_named
from matchstage.models.multdae import MultDAE
from matchstage.models.multvae import MultVAE
from matchstage.models.popular import Popular
from matchstage.models.ract import RaCT, RecVAERaCT
from matchstage.models.recvae import RecVAE
from matchstage.models.repeat import Repeat

MODELS.update(
    (model.name, model)
    for model in (
        Auto, Popular, Repeat, Cooccurrence, EASE, Content, MultDAE, MultVAE, RecVAE, RaCT,
        RecVAERaCT, GRU4Rec, GRU4RecFC, GRU4RecMatrix,
    )
)  # fmt: skip


def as_model(given: str | Model) -> Model:
    """Returns the model of that name, or the one given, after checking that it can be fitted."""
    model = given if isinstance(given, Model) else model_named(given)()
    model.check()
    return model
