"""RecVAE (Shenbin et al., 2020)."""

from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from matchstage.arrays import Floats, Ints
from matchstage.models.autoencoders.base import AS_PUBLISHED, Autoencoder, Variational
from matchstage.models.autoencoders.settings import Phase
from matchstage.models.space import Between, Space


class RecVAE(Variational):
    """A variational autoencoder that reads a user's history as a set of items.

    It is Mult-VAE with five changes, each of which can be turned off: `dense_encoder`,
    `composite_prior`, `beta_rescaling`, `alternating` and `clean_decoder`. `preset="paper"` starts
    from the published settings.

    `RecVAE(latent=128).fit(log)` returns a Recommender. Settings are keyword arguments, which
    `matchstage settings recvae` explains, and a bad one raises InputError. Fitting needs PyTorch.
    """

    name: ClassVar[str] = "recvae"
    linear_decoder: ClassVar[bool] = True
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 50,
        "learning_rate": 5e-4,
        "layers": 5,
        "alternating": True,
        # For runs without beta_rescaling: the share of training that Mult-VAE takes.
        "beta_cycles": 42.0,
    }

    needs: ClassVar[dict[str, tuple[str, Any]]] = Autoencoder.needs | {
        "layers": ("dense_encoder", True),
        "prior_weights": ("composite_prior", True),
        "gamma": ("beta_rescaling", True),
        **dict.fromkeys(["beta", "beta_cycles"], ("beta_rescaling", False)),
        **dict.fromkeys(["encoder_passes", "clean_decoder"], ("alternating", True)),
    }

    space: ClassVar[Space] = Variational.space | {"gamma": Between(5e-4, 0.03)}

    dense_encoder: bool = True
    """Use densely connected layers with swish and layer norm. False uses one tanh layer."""
    layers: PositiveInt = 2
    """The number of layers in the dense encoder."""
    composite_prior: bool = True
    """Mix the user's earlier posterior into the prior. False uses the standard normal alone."""
    prior_weights: tuple[PositiveFloat, NonNegativeFloat, NonNegativeFloat] = (0.15, 0.75, 0.1)
    """The mixture weights of the standard normal, the earlier posterior and a very wide normal."""
    beta_rescaling: bool = True
    """Weight a user's KL term by gamma times their number of items. False weights it by beta."""
    gamma: NonNegativeFloat = 0.005
    """The KL term's weight for each item of a user's history, with beta_rescaling."""
    alternating: bool = False
    """In each cycle, train the encoder and then the decoder. False trains both in one pass."""
    encoder_passes: PositiveInt = 3
    """The encoder's passes over the log in an alternating cycle. The decoder has one."""
    clean_decoder: bool = True
    """In an alternating cycle, train the decoder with no input dropout."""

    @property
    def dense_layers(self) -> int:
        return self.layers * self.dense_encoder

    @property
    def prior(self) -> tuple[float, float, float] | None:
        return self.prior_weights if self.composite_prior else None

    def phases(self) -> list[Phase]:
        if not self.alternating:
            return super().phases()
        first = Phase(encoder=True, decoder=False, dropout=self.dropout)
        last = Phase(encoder=False, decoder=True, dropout=0 if self.clean_decoder else self.dropout)
        return [*[first] * self.encoder_passes, last]

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        if not self.beta_rescaling:
            return super().kl_weights(lengths, cycles)
        return self.gamma * lengths.astype(np.float32)
