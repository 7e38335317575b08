"""A batch's loss and gradients. It builds no dense input, and skips a frozen half."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Floats, Mask
from matchstage.data.histories import Histories
from matchstage.encoders.bag import unit_weights
from matchstage.models.autoencoders.network import Network
from matchstage.models.autoencoders.priors import composite_kl, standard_kl
from matchstage.models.autoencoders.settings import AutoencoderSettings, Phase
from matchstage.models.autoencoders.tables import Tables
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.scratch import Scratch
from matchstage.models.training.softmax import Candidates, Softmax, Targets
from matchstage.models.training.sparse import Sparse


class Batch(NamedTuple):
    """The users of one step, with all its random draws."""

    sets: Histories
    kept: Mask
    """The events that survive dropout."""
    noise: Tensor
    candidates: Candidates | None
    """None for the full softmax."""
    weights: Floats
    """The weight of each user's loss."""
    betas: Floats
    """The weight of each user's KL term within that loss."""
    old_posterior: tuple[Tensor, Tensor] | None
    """The mean and log variance from the whole history, as of the last prior update.
    None without the composite prior."""


class Gradients(NamedTuple):
    """A batch's loss and gradients. Those of a frozen half are empty or None."""

    loss: Tensor
    encoder: list[Tensor]
    inputs: tuple[Tensor, Tensor] | None
    """The touched rows, and their gradients."""
    decoder: list[Tensor]
    outputs: tuple[Tensor | None, Tensor, Tensor] | None
    """The candidates' rows (None for all), and the gradients of their vectors and their bias."""


def encoder_input(sets: Histories, kept: Mask, dropout: float) -> Sparse:
    """Returns the users' 0/1 vectors after L2 normalisation and then dropout."""
    survivors = sets.where(kept)
    return Sparse(survivors, (unit_weights(sets) / (1 - dropout))[survivors.owners])


class Objective:
    """The negative multinomial log-likelihood, plus the weighted KL term."""

    def __init__(
        self, settings: AutoencoderSettings, network: Network, tables: Tables, hardware: Hardware
    ) -> None:
        self.settings, self.network = settings, network
        self.tables, self.hardware = tables, hardware
        self._softmax, self._scratch = Softmax(hardware), Scratch(hardware.device)

    def gradients(
        self, batch: Batch, phase: Phase, critic: Callable[[Batch, Softmax], Tensor] | None = None
    ) -> Gradients:
        """Returns a batch's gradients. `critic` reweighs its users, and turns the KL term off."""
        tensor, network = self.hardware.tensor, self.network
        if phase.encoder or phase.dropout or batch.old_posterior is None:
            inputs = encoder_input(batch.sets, batch.kept, phase.dropout)
            sums = (inputs @ self.tables.inputs).requires_grad_(phase.encoder)
            with torch.set_grad_enabled(phase.encoder), self.hardware.autocast():
                mean, log_variance = network.posterior(sums)
        else:
            # The encoder has not moved since the prior update, so this is its posterior.
            mean, log_variance = batch.old_posterior
        code = mean
        if log_variance is not None:
            code = torch.addcmul(mean, batch.noise, (0.5 * log_variance).exp())
        with self.hardware.autocast():
            queries = network.decoder(code).float()

        loss = self._reconstruction_loss(queries, batch, phase)
        if critic is not None:
            self._softmax.reweigh(critic(batch, self._softmax))
            if not phase.encoder:
                return Gradients(loss, [], None, [], None)
        # Autograd takes over from the softmax through a term with the same gradient.
        terms = [(queries * self._softmax.query_gradient()).sum()] if queries.requires_grad else []
        if phase.encoder and log_variance is not None and critic is None:
            kl = self._kl(batch, mean, log_variance, code) @ tensor(batch.betas * batch.weights)
            loss, terms = loss + kl.detach(), [*terms, kl]

        encoder = [*network.encoder_weights().values(), sums] if phase.encoder else []
        decoder: list[Tensor] = list(network.decoder.parameters()) if phase.decoder else []
        found = list(torch.autograd.grad(terms, [*encoder, *decoder])) if terms else []
        encoder, decoder = found[: len(encoder)], found[len(encoder) :]
        for_inputs = for_outputs = None
        if phase.encoder:
            touched, by_item = inputs.transposed()
            for_inputs = (tensor(touched), by_item @ encoder.pop())
        if phase.decoder:
            for_vectors, for_bias = self._softmax.item_gradients()
            count = batch.candidates and batch.candidates.size
            rows = batch.candidates and tensor(batch.candidates.items[:count])
            for_outputs = (rows, for_vectors[:count], for_bias[:count])
        return Gradients(loss, encoder, for_inputs, decoder, for_outputs)

    def _reconstruction_loss(self, queries: Tensor, batch: Batch, phase: Phase) -> Tensor:
        """Returns the negative log-likelihood, over all the items or the batch's candidates."""
        (_, vectors, bias), log_q = self.tables, None
        if batch.candidates is not None:
            items = self.hardware.tensor(batch.candidates.items)
            out = self._scratch("candidates", len(items), vectors.shape[1])
            vectors = torch.index_select(vectors, 0, items, out=out)
            bias, log_q = bias.index_select(0, items), batch.candidates.log_q
        targets = self._targets(batch, phase)
        return self._softmax.loss(queries, vectors, bias[:, 0], targets, log_q)

    def _kl(self, batch: Batch, mean: Tensor, log_variance: Tensor, code: Tensor) -> Tensor:
        if batch.old_posterior is None or self.settings.prior is None:
            return standard_kl(mean, log_variance)
        return composite_kl(
            code, batch.noise, log_variance, batch.old_posterior, self.settings.prior
        )

    def _targets(self, batch: Batch, phase: Phase) -> Targets:
        users = batch.sets.owners
        shown = batch.kept.astype(np.float32) * bool(phase.dropout)
        weights = batch.weights[users] * (1 + (self.settings.kept_weight - 1) * shown)
        columns = batch.sets.items if batch.candidates is None else batch.candidates.target_columns
        return Targets(users, columns, weights, -self.settings.kept_discount * shown)
