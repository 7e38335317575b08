"""Mult-VAE (Liang et al., 2018)."""

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    pass

from matchstage.models.autoencoders.base import (
    AS_PUBLISHED,
    Variational,
)


class MultVAE(Variational):
    """Mult-DAE with a sampled code and a standard normal prior."""

    name: ClassVar[str] = "multvae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "beta_cycles": 170.0,
    }
