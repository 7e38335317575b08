"""RecVAE (Shenbin et al., 2020)."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from matchstage.arrays import Floats, Ints
from matchstage.models.space import Between, Space

if TYPE_CHECKING:
    pass

from matchstage.models.autoencoders.base import (
    AS_PUBLISHED,
    Autoencoder,
    Phase,
    Variational,
)


class RecVAE(Variational):
    """Mult-VAE with five changes, each of which has a switch."""

    name: ClassVar[str] = "recvae"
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
    """Densely connected layers with swish and layer norm. Off: Mult-VAE's one tanh layer."""
    layers: PositiveInt = 2
    """The dense encoder's depth."""
    composite_prior: bool = True
    """Mix the user's earlier posterior into the prior. Off: the standard normal alone."""
    prior_weights: tuple[PositiveFloat, NonNegativeFloat, NonNegativeFloat] = (0.15, 0.75, 0.1)
    """Of the standard normal, the earlier posterior and a very wide normal."""
    beta_rescaling: bool = True
    """Weigh a user's KL term by gamma times the history's length. Off: by beta."""
    gamma: NonNegativeFloat = 0.005
    """See beta_rescaling."""
    alternating: bool = False
    """A cycle trains the encoder, then the decoder. Off: one pass trains both."""
    encoder_passes: PositiveInt = 3
    """In an alternating cycle, for the decoder's one."""
    clean_decoder: bool = True
    """In an alternating cycle, the decoder trains with no dropout."""

    @property
    def query_width(self) -> int:
        return self.latent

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
