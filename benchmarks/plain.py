"""RecVAE as anyone would write it: dense input, autograd, torch.optim.Adam, fp32.

It is the baseline for speed, and the reference that the tests compare the fast path with.
"""

import copy
import math

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional


def log_normal(x, mean, log_variance):
    return -0.5 * (log_variance + math.log(2 * math.pi) + (x - mean) ** 2 / log_variance.exp())


class Encoder(nn.Module):
    def __init__(self, items, hidden, latent):
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(n, hidden) for n in [items, *[hidden] * 4])
        self.norms = nn.ModuleList(nn.LayerNorm(hidden, eps=0.1) for _ in range(5))
        self.mean = nn.Linear(hidden, latent)
        self.log_variance = nn.Linear(hidden, latent)

    def forward(self, x, dropout=0.0, kept=None):
        x = functional.normalize(x)
        layer = functional.dropout(x, dropout) if kept is None else x * kept / (1 - dropout)
        earlier = 0
        for linear, norm in zip(self.linears, self.norms, strict=True):
            layer = norm(functional.silu(linear(layer) + earlier))
            earlier = earlier + layer
        return self.mean(layer), self.log_variance(layer)


class PlainRecVAE(nn.Module):
    def __init__(self, items, hidden=600, latent=200, gamma=0.005, mixture=(0.15, 0.75, 0.1)):
        super().__init__()
        self.encoder = Encoder(items, hidden, latent)
        self.decoder = nn.Linear(latent, items)
        self.old = copy.deepcopy(self.encoder).requires_grad_(False)
        self.gamma, self.mixture = gamma, torch.tensor(mixture)
        self.optimizers = [
            torch.optim.Adam(half.parameters(), lr=5e-4) for half in (self.encoder, self.decoder)
        ]

    def loss(self, x, dropout, with_kl, kept=None, noise=None):
        """The tests pass `kept` and `noise`, to share their random draws with the fast path."""
        mean, log_variance = self.encoder(x, dropout, kept)
        z = mean + (torch.randn_like(mean) if noise is None else noise) * (log_variance / 2).exp()
        loss = -(functional.log_softmax(self.decoder(z), 1) * x).sum(1)
        if with_kl:
            zero = torch.zeros(())
            parts = [
                log_normal(z, *part) for part in ((zero, zero), self.old(x), (zero, zero + 10))
            ]
            prior = torch.logsumexp(torch.stack(parts, -1) + self.mixture.log(), -1)
            kl = (log_normal(z, mean, log_variance) - prior).sum(1)
            loss = loss + self.gamma * x.sum(1) * kl
        return loss.mean()

    def step(self, x, encoder, **draws):
        optimizer = self.optimizers[0 if encoder else 1]
        optimizer.zero_grad()
        loss = self.loss(x, 0.5 if encoder else 0.0, with_kl=encoder, **draws)
        loss.backward()
        optimizer.step()
        return loss

    def update_prior(self):
        self.old.load_state_dict(self.encoder.state_dict())

    def cycle(self, matrix: sparse.csr_array, rng: np.random.Generator, batch=500):
        for encoder in (True, True, True, False):
            if not encoder:
                self.update_prior()
            order = rng.permutation(matrix.shape[0])
            for first in range(0, len(order), batch):
                self.step(torch.from_numpy(matrix[order[first : first + batch]].toarray()), encoder)
