"""Mult-DAE (Liang et al., 2018)."""

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    pass

from matchstage.models.autoencoders.base import (
    AS_PUBLISHED,
    Autoencoder,
)


class MultDAE(Autoencoder):
    """A denoising autoencoder with a multinomial likelihood."""

    name: ClassVar[str] = "multdae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "weight_decay": 4e-5,
    }
