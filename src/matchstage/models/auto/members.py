"""The models that `auto` tries on each kind of log."""

from typing import NamedTuple

from matchstage.data.interactions import Interactions
from matchstage.evaluation.holdout import Kind
from matchstage.models.base import Job, Model
from matchstage.models.content import Content
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.devices import check_device
from matchstage.models.ease import EASE
from matchstage.models.gru4rec import GRU4Rec
from matchstage.models.popular import Popular
from matchstage.models.recvae import RecVAE
from matchstage.models.repeat import Repeat
from matchstage.models.tables.base import SEQUENCE_STEP
from matchstage.models.training.neural import INSTALL_TORCH_HINT, Neural, can_train

CONTENT_STEP = 0.9
"""Attributes tell a lasting taste, so `content` reads further back than the tables do."""


class Wanted(NamedTuple):
    """What the caller asked `auto` to try."""

    named: list[Model]
    """If any are named, those are blended and no others."""
    networks: bool

    def has_content(self, job: Job) -> bool:
        if self.named:
            return any(isinstance(model, Content) for model in self.named)
        return job.catalog is not None and bool(job.catalog.columns)

    def keeps(self, model: Model) -> bool:
        """Returns whether a model stays, whatever it adds. Only `content` can list new items."""
        return bool(self.named) or isinstance(model, Content)


def members(log: Interactions, kind: Kind, content: bool = False) -> list[Model]:
    """Returns the models worth fitting, cheapest first. `content` needs items' attributes."""
    next_event = kind in ("sessions", "last")
    return [
        Popular(),
        *[Repeat()] * log.keeps_seen,
        Cooccurrence() if next_event or log.timed else Cooccurrence(window=0),
        EASE(step=SEQUENCE_STEP) if next_event else EASE(),
        *[Content(step=CONTENT_STEP) if next_event else Content()] * content,
        *[RecVAE()] * (not next_event),
        *[GRU4Rec()] * (log.sequential and (next_event or log.timed)),
    ]


def wanted_members(job: Job, kind: Kind, wanted: Wanted) -> list[Model]:
    """Returns the models to fit, as the caller and this machine allow."""
    models = members(job.log, kind, wanted.has_content(job))
    if wanted.named:
        suited = {model.name: model for model in models}
        models = [
            one if one.model_fields_set else suited.get(one.name, one) for one in wanted.named
        ]
    elif not (wanted.networks and can_train()):
        models = [model for model in models if not isinstance(model, Neural)]
        if wanted.networks:
            job.note(f"PyTorch is not installed, so no network is tried. {INSTALL_TORCH_HINT}")
    if any(isinstance(model, Neural) for model in models):
        check_device(job.device)
    return models
