"""Every model, by name. Being listed here puts one in the commands and the contract tests."""

from matchstage.errors import InputError
from matchstage.models.auto.model import Auto
from matchstage.models.base import Model
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.ease import EASE
from matchstage.models.gru4rec import GRU4Rec, GRU4RecFC, GRU4RecMatrix
from matchstage.models.multdae import MultDAE
from matchstage.models.multvae import MultVAE
from matchstage.models.popular import Popular
from matchstage.models.ract import RaCT, RecVAERaCT
from matchstage.models.recvae import RecVAE
from matchstage.models.repeat import Repeat

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        Auto, Popular, Repeat, Cooccurrence, EASE, MultDAE, MultVAE, RecVAE, RaCT, RecVAERaCT,
        GRU4Rec, GRU4RecFC, GRU4RecMatrix,
    )
}  # fmt: skip


def model_named(name: str) -> type[Model]:
    if (key := str(name).strip().lower()) not in MODELS:
        raise InputError(f"There is no model {name!r}. Choose one of: {', '.join(MODELS)}.")
    return MODELS[key]


def as_model(given: str | Model) -> Model:
    """Returns the model of that name, or the one given, after checking that it can be fitted."""
    model = given if isinstance(given, Model) else model_named(given)()
    model.check()
    return model
