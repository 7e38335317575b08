"""Mult-DAE (Liang et al., 2018)."""

from typing import Any, ClassVar

from matchstage.models.autoencoders.base import AS_PUBLISHED, Autoencoder


class MultDAE(Autoencoder):
    """A denoising autoencoder with a multinomial likelihood.

    `MultDAE(hidden=512).fit(log)` returns a Recommender. Settings are keyword arguments, which
    `matchstage settings multdae` explains, and a bad one raises InputError. Fitting needs PyTorch.
    """

    name: ClassVar[str] = "multdae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "weight_decay": 4e-5,
    }
