"""The autoencoders' cycles: which passes there are, their batches, and the updates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.encoders.bag import BagEncoder
from matchstage.index.exact import ExactIndex
from matchstage.machine import require_memory
from matchstage.models.autoencoders.base import Autoencoder, Criticised, Phase
from matchstage.models.autoencoders.critic import Critic
from matchstage.models.autoencoders.network import Network
from matchstage.models.autoencoders.objective import Batch, Objective, encoder_input
from matchstage.models.autoencoders.tables import Tables, random_tables, spectral_tables
from matchstage.models.training.export import array, exported, live, load
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.loop import Step
from matchstage.models.training.optimizers import (
    Adam,
    Optimizer,
    RowAdagrad,
    TableAdam,
    TableOptimizer,
)
from matchstage.models.training.softmax import Sampler
from matchstage.models.training.spectral import place_new_items
from matchstage.recommender.channel import Channel

NEGATIVE_POWER = 0.5
EVENTS_A_SAMPLED_STEP = 2**16
"""Every item of a batch is a candidate for all its users, so long histories get smaller batches."""
USERS_A_PRIOR_BLOCK = 512


class AutoencoderTrainer:
    def __init__(
        self,
        settings: Autoencoder,
        sets: Histories,
        items: int,
        hardware: Hardware,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.hardware, self.rng = settings, hardware, rng
        team = hardware.team
        together = settings.batch_size or int(np.clip(team.total(len(sets)) // 16, 16, 512))
        self._batch_size = -(-together // team.size)
        self._sampled = items > settings.full_softmax_items
        self._require_memory(sets, items)
        self.network = network = Network(settings).to(hardware.device)
        shape = (items, settings.hidden, settings.query_width)
        tables = (
            spectral_tables(sets, *shape, team)
            if settings.start == "spectral"
            else random_tables(*shape)
        )
        self.tables = Tables(*(table.to(hardware.device) for table in tables))
        self.objective = Objective(settings, network, self.tables, hardware)

        adam = (settings.learning_rate, settings.weight_decay)
        self._encoder = Adam(network.encoder_weights(), *adam)
        self._decoder = Adam(network.decoder.parameters(), *adam)
        rates = (settings.input_rate, settings.output_rate, settings.input_rate)
        self._table_optimizers: list[TableOptimizer] = [
            TableAdam(table, *adam)
            if settings.table_optimizer == "adam"
            else RowAdagrad(table, rate)
            for table, rate in zip(self.tables, rates, strict=True)
        ]
        self.critic: Critic | None = None
        if isinstance(settings, Criticised):
            # The actor then starts as it would alone.
            with torch.random.fork_rng([]):
                self.critic = Critic(hardware)
        self._cycles = 0.0
        self._sets: Histories | None = None
        self._old: Tensor | None = None

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        if histories is not self._sets:
            self._take_up(histories)
        batches, team = -(-len(histories) // self._batch_size), self.hardware.team
        if self._sampled:
            batches = max(batches, team.size * len(histories.items) // EVENTS_A_SAMPLED_STEP)
        # A team takes the same steps, and none of its batches may be empty.
        batches = min(max(team.each(batches)), *team.each(len(histories)))
        phases = self._judged_phases(batches) if stage else self.settings.phases()
        steps: list[Step] = []
        for phase in phases:
            for at, users in enumerate(
                np.array_split(self.rng.permutation(len(histories)), batches)
            ):
                # The prior is updated between the encoder's passes and the decoder's.
                due = at == 0 and phase.decoder and not phase.judged
                progress = self._cycles + len(steps) / (batches * len(phases))
                steps.append(partial(self._step, histories, users, phase, due, progress))
        self._cycles += 1
        return steps

    def weights(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.tables]

    def optimizers(self) -> list[Optimizer]:
        return [self._encoder, self._decoder, *self._table_optimizers, *filter(None, [self.critic])]

    def resume(self, histories: Histories, cycles: int) -> None:
        self._take_up(histories)
        self._cycles = cycles

    def restore(self, channel: Channel) -> None:
        assert isinstance(channel.encoder, BagEncoder)
        assert isinstance(channel.index, ExactIndex)
        tables = channel.encoder.table, channel.index.vectors, channel.index.bias[:, None]
        load(self.tables, tables)
        load(self.network.state_dict().values(), channel.weights.values())

    def channel(self, *, export: bool) -> Channel:
        inputs, outputs, bias = map(array, self.tables)
        index = ExactIndex.build(outputs, bias[:, 0])
        if not export:
            return Channel(
                self.settings.name, BagEncoder(inputs, live(self.network, self.hardware)), index
            )
        graph = exported(self.network, self.tables.inputs[:64])
        weights = {name: array(weight) for name, weight in self.network.state_dict().items()}
        return Channel(self.settings.name, BagEncoder(inputs, graph), index, weights)

    def batch(self, sets: Histories, users: Ints, phase: Phase, progress: float) -> Batch:
        sets = sets.take(users)
        weights = sets.lengths**-self.settings.length_damping / self._mean_weight / len(users)
        weights /= self.hardware.team.size
        old = None if self._old is None else self._old.index_select(1, self.hardware.tensor(users))
        return Batch(
            sets=sets,
            kept=self.rng.random(len(sets.items), np.float32) >= phase.dropout,
            noise=torch.randn(len(users), self.settings.latent, device=self.hardware.device),
            candidates=self._sampler.draw(sets.items, self.rng) if self._sampled else None,
            weights=weights.astype(np.float32),
            betas=self.settings.kl_weights(sets.lengths, progress).astype(np.float32),
            old=None if old is None else (old[0], old[1]),
        )

    def _step(
        self,
        sets: Histories,
        users: Ints,
        phase: Phase,
        prior_due: bool,
        progress: float,
        pace: float,
    ) -> Tensor:
        if self.settings.prior and (prior_due or self._old is None):
            self.update_prior(sets)
        batch = self.batch(sets, users, phase, progress)
        gradients = self.objective.gradients(
            batch, phase, self.critic.judge if self.critic and phase.judged else None
        )
        (inputs, outputs, bias), team = self._table_optimizers, self.hardware.team
        pace *= phase.pace
        if gradients.inputs is not None:
            self._encoder.step(team.summed(gradients.encoder), pace)
            inputs.step(*team.summed_rows(*gradients.inputs), pace)
        if gradients.outputs is not None:
            rows, for_vectors, for_bias = gradients.outputs
            self._decoder.step(team.summed(gradients.decoder), pace)
            outputs.step(*team.summed_rows(rows, for_vectors), pace)
            bias.step(*team.summed_rows(rows, for_bias), pace)
        return gradients.loss / float(batch.weights @ batch.sets.lengths)

    def _take_up(self, sets: Histories) -> None:
        """Begin on these users: the training part, and later all of them."""
        counts = np.bincount(sets.items, minlength=len(self.tables.bias))
        if self._sets is not None and self.settings.start == "spectral":
            place_new_items(
                [self.tables.inputs, self.tables.outputs], self._sets, sets, self.hardware.team
            )
        self._sets, self._old = sets, None
        self._sampler = Sampler(counts, self.settings.negatives, NEGATIVE_POWER)
        self._mean_weight = np.average(
            sets.lengths**-self.settings.length_damping, weights=sets.lengths
        )

    def _judged_phases(self, batches: int) -> list[Phase]:
        """A new critic first learns alone."""
        assert isinstance(self.settings, Criticised)
        assert self.critic
        passes = -(-self.settings.critic_steps // batches) * self.critic.is_new
        both = Phase(encoder=True, decoder=True, dropout=self.settings.dropout)
        together = both._replace(judged=True, pace=self.settings.judged_pace)
        return [*[together._replace(encoder=False, decoder=False)] * passes, together]

    @torch.no_grad()
    def update_prior(self, sets: Histories) -> None:
        """Cache each user's posterior, in place of running a copy of the encoder at every step."""
        if self._old is None:
            self._old = self.tables.bias.new_empty(2, len(sets), self.settings.latent)
        for first in range(0, len(sets), USERS_A_PRIOR_BLOCK):
            block = sets.take(np.arange(first, min(first + USERS_A_PRIOR_BLOCK, len(sets))))
            sums = encoder_input(block, np.ones(len(block.items), bool), 0) @ self.tables.inputs
            with self.hardware.autocast():
                for cache, part in zip(self._old, self.network.posterior(sums), strict=True):
                    cache[first : first + len(block)] = part

    def _require_memory(self, sets: Histories, items: int) -> None:
        settings = self.settings
        hidden, latent = settings.hidden, settings.latent
        widest = max(hidden, latent)
        # Weights have a copy from the best cycle. Adam adds a gradient and two moments.
        tables = items * (hidden + settings.query_width)
        tables *= 5 if settings.table_optimizer == "adam" else 2
        dense = 6 * hidden * (3 * latent + hidden * max(settings.dense_layers - 1, 0))
        prior = 2 * len(sets) * latent if settings.prior else 0
        start = (3 * items + len(sets)) * widest if settings.start == "spectral" else 0
        candidates = items
        if self._sampled:
            candidates = min(
                items, settings.negatives + EVENTS_A_SAMPLED_STEP + int(sets.lengths.max())
            )
        step = candidates * (2 * min(self._batch_size, len(sets)) + 4 * widest)
        require_memory(
            4 * (max(start, tables + prior + step) + dense) + 48 * len(sets.items),
            f"Fitting {settings.name} to {len(sets):,} users and {items:,} items",
            "Make it narrower, as with --set hidden=64 --set latent=64, or use --model popular.",
        )
