"""RaCT (Lobel et al., 2020), with Mult-VAE or RecVAE as its actor."""

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    pass

from matchstage.models.autoencoders.base import (
    Criticised,
)
from matchstage.models.multvae import MultVAE
from matchstage.models.recvae import RecVAE


class RaCT(Criticised, MultVAE):
    """Mult-VAE, trained further against a critic that predicts NDCG."""

    name: ClassVar[str] = "ract"
    paper: ClassVar[dict[str, Any]] = MultVAE.paper | {"judged_pace": 0.05}


class RecVAERaCT(Criticised, RecVAE):
    """RecVAE, trained further against RaCT's critic."""

    name: ClassVar[str] = "recvae-ract"
    paper: ClassVar[dict[str, Any]] = RecVAE.paper | {"judged_pace": 0.1}
