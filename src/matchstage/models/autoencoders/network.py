"""The dense part of the autoencoders: from a history's summed item vectors to its query."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from matchstage.models.autoencoders.base import Autoencoder, Variational
from matchstage.models.recvae import RecVAE

LAYER_NORM_EPSILON = 0.1


class Posterior(NamedTuple):
    """Each (batch, latent)."""

    mean: Tensor
    log_variance: Tensor | None


class DenseLayers(nn.Module):
    """h₁ = LN(swish(x)), then hₖ = LN(swish(Wₖhₖ₋₁ + h₁ + … + hₖ₋₁))."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.first_norm = nn.LayerNorm(width, LAYER_NORM_EPSILON)
        self.linears = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.norms = nn.ModuleList(
            nn.LayerNorm(width, LAYER_NORM_EPSILON) for _ in range(depth - 1)
        )

    def forward(self, first: Tensor) -> Tensor:
        layer: Tensor = self.first_norm(functional.silu(first))
        earlier = None
        for linear, norm in zip(self.linears, self.norms, strict=True):
            earlier = layer if earlier is None else earlier + layer
            layer = norm(functional.silu(linear(layer) + earlier))
        return layer


class Network(nn.Module):
    """Both item tables stay outside: the first layer's weights, and the decoder's last."""

    def __init__(self, settings: Autoencoder) -> None:
        super().__init__()
        hidden, latent = settings.hidden, settings.latent
        recvae = isinstance(settings, RecVAE)
        self.shortcut = min(hidden, latent) if settings.shortcut else 0
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.layers: nn.Module = nn.Tanh()
        if settings.dense_layers:
            self.layers = DenseLayers(hidden, settings.dense_layers)
        self.mean = nn.Linear(hidden, latent)
        self.log_variance = nn.Linear(hidden, latent) if isinstance(settings, Variational) else None
        # RecVAE's decoder is its item table alone.
        self.decoder = nn.Sequential(
            *([nn.Tanh()] if self.log_variance is None else []),
            *([] if recvae else [nn.Linear(latent, hidden), nn.Tanh()]),
        )
        if settings.shortcut:
            self._start_as_shortcut()

    @torch.no_grad()
    def _start_as_shortcut(self) -> None:
        """At first the query is little but the summed vectors, which the tables' start suits."""
        self.mean.weight.mul_(0.1)
        if self.log_variance is not None:
            self.log_variance.weight.mul_(0.1)
            self.log_variance.bias.fill_(-0.5)
        for layer in self.decoder:
            if isinstance(layer, nn.Linear):
                nn.init.eye_(layer.weight)

    def encoder_weights(self) -> list[Tensor]:
        return [w for name, w in self.named_parameters() if not name.startswith("decoder.")]

    def posterior(self, sums: Tensor) -> Posterior:
        top = self.layers(sums + self.bias)
        mean = self.mean(top).float()
        if self.shortcut:
            direct = sums[:, : self.shortcut]
            direct = direct * (direct.square().mean(1, keepdim=True) + 1e-7).rsqrt()
            spare = self.mean.out_features - self.shortcut
            mean = mean + (functional.pad(direct, (0, spare)) if spare else direct)
        return Posterior(
            mean, None if self.log_variance is None else self.log_variance(top).float()
        )

    def forward(self, sums: Tensor) -> Tensor:
        """(batch, hidden) -> (batch, query_width), from the posterior's mean."""
        query: Tensor = self.decoder(self.posterior(sums).mean)
        return query
