"""Mult-VAE (Liang et al., 2018)."""

from typing import Any, ClassVar

from matchstage.models.autoencoders.base import AS_PUBLISHED, Variational


class MultVAE(Variational):
    """A variational autoencoder with a multinomial likelihood and a standard normal prior.

    `MultVAE(beta=0.1).fit(log)` returns a Recommender. Settings are keyword arguments, which
    `matchstage settings multvae` explains, and a bad one raises InputError. Fitting needs PyTorch.
    """

    name: ClassVar[str] = "multvae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "beta_cycles": 170.0,
    }
