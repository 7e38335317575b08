"""The dense part of an autoencoder, which turns summed item embeddings into a query."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from matchstage.models.autoencoders.settings import AutoencoderSettings
from matchstage.models.training.weights import Named

LAYER_NORM_EPSILON = 0.1


class Posterior(NamedTuple):
    """The distribution of the code. Both parts are (batch, latent)."""

    mean: Tensor
    log_variance: Tensor | None


class DenseLayers(nn.Module):
    """RecVAE's encoder: h₁ = LN(swish(x)), then hₖ = LN(swish(Wₖhₖ₋₁ + h₁ + … + hₖ₋₁))."""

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
    """An autoencoder without its two item tables, which are its first and last layers."""

    def __init__(self, settings: AutoencoderSettings) -> None:
        super().__init__()
        hidden, latent = settings.hidden, settings.latent
        self.shortcut = min(hidden, latent) if settings.shortcut else 0
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.layers: nn.Module = nn.Tanh()
        if settings.dense_layers:
            self.layers = DenseLayers(hidden, settings.dense_layers)
        self.mean = nn.Linear(hidden, latent)
        self.log_variance = nn.Linear(hidden, latent) if settings.variational else None
        self.decoder = nn.Sequential(
            *([nn.Tanh()] if self.log_variance is None else []),
            *([] if settings.linear_decoder else [nn.Linear(latent, hidden), nn.Tanh()]),
        )
        if settings.shortcut:
            self._start_as_shortcut()

    @torch.no_grad()
    def _start_as_shortcut(self) -> None:
        """Makes the first queries close to the summed embeddings, as the spectral start assumes."""
        self.mean.weight.mul_(0.1)
        if self.log_variance is not None:
            self.log_variance.weight.mul_(0.1)
            self.log_variance.bias.fill_(-0.5)
        for layer in self.decoder:
            if isinstance(layer, nn.Linear):
                nn.init.eye_(layer.weight)

    def encoder_weights(self) -> Named:
        return {name: w for name, w in self.named_parameters() if not name.startswith("decoder.")}

    def posterior(self, sums: Tensor) -> Posterior:
        """Encodes summed item embeddings, (batch, hidden)."""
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
        """Decodes the posterior's mean into a query: (batch, hidden) -> (batch, query_width)."""
        query: Tensor = self.decoder(self.posterior(sums).mean)
        return query
