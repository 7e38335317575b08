"""One batch's loss, without the dense input and with no gradient for a frozen half."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.bag import unit_weights
from matchstage.models.autoencoders.network import Network
from matchstage.models.autoencoders.priors import composite_kl, standard_kl
from matchstage.models.autoencoders.settings import Autoencoder, RecVAE
from matchstage.models.autoencoders.tables import Tables
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.softmax import Candidates, Targets, multinomial_loss
from matchstage.models.training.sparse import Sparse


class Phase(NamedTuple):
    """What a pass trains, and the dropout on its input."""

    encoder: bool
    decoder: bool
    dropout: float


class Batch(NamedTuple):
    """Some users, with every random draw of their step."""

    sets: Histories
    kept: Mask
    """The events that survive dropout."""
    noise: Tensor
    candidates: Candidates | None
    """None for the full softmax."""
    weights: Floats
    """Of each user's loss."""
    betas: Floats
    """Of each user's KL term within that loss."""
    old: tuple[Tensor, Tensor] | None
    """The mean and log variance from the whole history, as of the last prior update."""


class Gradients(NamedTuple):
    """Empty or None for a frozen half."""

    loss: Tensor
    encoder: list[Tensor]
    inputs: tuple[Tensor, Tensor] | None
    """The touched rows, and their gradients."""
    decoder: list[Tensor]
    outputs: tuple[Tensor | None, Tensor, Tensor] | None
    """The candidates' rows (None for all), and the gradients of their vectors and their bias."""


def encoder_input(sets: Histories, kept: Mask, dropout: float) -> Sparse:
    """The 0/1 vectors after L2 normalisation and then dropout."""
    survivors = sets.where(kept)
    return Sparse(survivors, (unit_weights(sets) / (1 - dropout))[survivors.owners])


@dataclass(frozen=True, eq=False)
class Objective:
    settings: Autoencoder
    network: Network
    tables: Tables
    hardware: Hardware

    def gradients(self, batch: Batch, phase: Phase) -> Gradients:
        tensor, network = self.hardware.tensor, self.network
        if phase.encoder or phase.dropout or batch.old is None:
            inputs = encoder_input(batch.sets, batch.kept, phase.dropout)
            sums = (inputs @ self.tables.inputs).requires_grad_(phase.encoder)
            with torch.set_grad_enabled(phase.encoder), self.hardware.autocast():
                mean, log_variance = network.posterior(sums)
        else:
            # The encoder has not moved since the prior update, so this is its posterior.
            mean, log_variance = batch.old
        code = (
            mean
            if log_variance is None
            else torch.addcmul(mean, batch.noise, (0.5 * log_variance).exp())
        )
        with self.hardware.autocast():
            queries = network.decoder(code).float()

        rows = None if batch.candidates is None else tensor(batch.candidates.items)
        vectors, bias = self.tables.outputs.detach(), self.tables.bias[:, 0]
        if batch.candidates is not None:
            assert rows is not None
            vectors, bias = (
                vectors.index_select(0, rows),
                bias[rows] - tensor(batch.candidates.log_chances),
            )
        vectors = vectors.to(self.hardware.dtype).requires_grad_(phase.decoder)
        bias.requires_grad_(phase.decoder)
        loss = multinomial_loss(queries, vectors, bias, self._targets(batch, phase))
        if phase.encoder and log_variance is not None:
            if isinstance(self.settings, RecVAE) and self.settings.composite_prior:
                assert batch.old is not None
                kl = composite_kl(
                    code, batch.noise, log_variance, batch.old, self.settings.prior_weights
                )
            else:
                kl = standard_kl(mean, log_variance)
            loss = loss + kl @ tensor(batch.betas * batch.weights)

        encoder = [*network.encoder_weights(), sums] if phase.encoder else []
        decoder = [*network.decoder.parameters(), vectors, bias] if phase.decoder else []
        found = list(torch.autograd.grad(loss, [*encoder, *decoder]))
        encoder, decoder = found[: len(encoder)], found[len(encoder) :]
        for_inputs = for_outputs = None
        if phase.encoder:
            touched, by_item = inputs.transposed()
            for_inputs = (tensor(touched), by_item @ encoder[-1])
        if phase.decoder:
            for_outputs = (rows, decoder[-2], decoder[-1][:, None])
        return Gradients(loss.detach(), encoder[:-1], for_inputs, decoder[:-2], for_outputs)

    def _targets(self, batch: Batch, phase: Phase) -> Targets:
        users = batch.sets.owners
        columns: Ints = batch.sets.items.astype(np.int64)
        weights, shifts = batch.weights[users], np.zeros(len(users), np.float32)
        if phase.dropout:
            weights[batch.kept] *= self.settings.kept_weight
            shifts[batch.kept] = -self.settings.kept_discount
        if batch.candidates is not None:
            columns = batch.candidates.places
            # A user's own items are candidates for certain, so they take no correction.
            shifts += batch.candidates.log_chances[columns]
        return Targets(*map(self.hardware.tensor, (users, columns, weights, shifts)))
