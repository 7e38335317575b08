"""Trains an autoencoder: it cuts each pass into batches, and applies their gradients."""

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
from matchstage.models.autoencoders.network import Network
from matchstage.models.autoencoders.objective import Batch, Gradients, Objective, encoder_input
from matchstage.models.autoencoders.settings import AutoencoderSettings, Phase
from matchstage.models.autoencoders.tables import Tables, random_tables, spectral_tables
from matchstage.models.folding import item_tables
from matchstage.models.training.export import exported, live
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.optimizers import Adam, RowAdagrad, TableAdam, TableOptimizer
from matchstage.models.training.softmax import Sampler
from matchstage.models.training.spectral import fold_in_new_items
from matchstage.models.training.trainer import Step
from matchstage.models.training.weights import Named, array, arrays, load, prefixed
from matchstage.recommender.channel import Channel

NEGATIVE_POWER = 0.5
EVENTS_PER_SAMPLED_STEP = 2**16
"""Every item of a batch is a candidate for all its users, so long histories get smaller batches."""
USERS_PER_PRIOR_BLOCK = 512


class AutoencoderTrainer:
    """A `Trainer` for any autoencoder. A subclass can change `phases` and `gradients`."""

    def __init__(
        self,
        settings: AutoencoderSettings,
        sets: Histories,
        items: int,
        hardware: Hardware,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.hardware, self.rng = settings, hardware, rng
        group = hardware.group
        global_batch_size = settings.batch_size or int(
            np.clip(group.total(len(sets)) // 16, 16, 512)
        )
        self._batch_size = -(-global_batch_size // group.size)
        self._sampled = items > settings.full_softmax_items
        self._require_memory(sets, items)
        self.network = network = Network(settings).to(hardware.device)
        shape = (items, settings.hidden, settings.query_width)
        tables = (
            spectral_tables(sets, *shape, group)
            if settings.start == "spectral"
            else random_tables(*shape)
        )
        self.tables = Tables(*(table.to(hardware.device) for table in tables))
        self.objective = Objective(settings, network, self.tables, hardware)

        adam = (settings.learning_rate, settings.weight_decay)
        self._encoder = Adam(network.encoder_weights(), *adam)
        self._decoder = Adam(dict(network.decoder.named_parameters()), *adam)
        rates = (settings.input_rate, settings.output_rate, settings.input_rate)
        self._table_optimizers: list[TableOptimizer] = [
            TableAdam(table, *adam)
            if settings.table_optimizer == "adam"
            else RowAdagrad(table, rate)
            for table, rate in zip(self.tables, rates, strict=True)
        ]
        self._cycles = 0.0
        self._sets: Histories | None = None
        self._items_so_far: Ints = np.empty(0, np.int64)
        self._old_posteriors: Tensor | None = None
        """Each user's mean and log variance, as of the last prior update."""

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        if histories is not self._sets:
            self._switch_to(histories)
        batches, group = -(-len(histories) // self._batch_size), self.hardware.group
        if self._sampled:
            batches = max(batches, group.size * len(histories.items) // EVENTS_PER_SAMPLED_STEP)
        # All processes must take as many steps, and no batch may be empty.
        batches = min(max(group.each(batches)), *group.each(len(histories)))
        phases = self.phases(stage, batches)
        steps: list[Step] = []
        for phase in phases:
            shuffled = self.rng.permutation(len(histories))
            for at, users in enumerate(np.array_split(shuffled, batches)):
                # The prior is updated between the encoder's passes and the decoder's.
                due = at == 0 and phase.decoder and not phase.with_critic
                progress = self._cycles + len(steps) / (batches * len(phases))
                steps.append(partial(self._step, histories, users, phase, due, progress))
        self._cycles += 1
        return steps

    def phases(self, stage: int, batches: int) -> list[Phase]:
        """Returns the passes of the next cycle, each of which takes `batches` steps."""
        return self.settings.phases()

    def gradients(self, batch: Batch, phase: Phase) -> Gradients:
        return self.objective.gradients(batch, phase)

    def weights(self) -> Named:
        return prefixed(network=self.network.state_dict(), tables=self.tables._asdict())

    def optimizer_state(self) -> Named:
        optimizers = zip(Tables._fields, self._table_optimizers, strict=True)
        tables = {name: optimizer.state() for name, optimizer in optimizers}
        return prefixed(encoder=self._encoder.state(), decoder=self._decoder.state(), **tables)

    def resume(self, histories: Histories, cycles: int) -> None:
        self._switch_to(histories)
        self._cycles = cycles

    def restore(self, channel: Channel) -> None:
        inputs, vectors, bias = item_tables(channel)
        load(self.tables._asdict(), {"inputs": inputs, "outputs": vectors, "bias": bias})
        load(self.network.state_dict(), channel.weights)

    def channel(self, *, export: bool) -> Channel:
        inputs, outputs, bias = map(array, self.tables)
        graph, weights = live(self.network, self.hardware), {}
        if export:
            graph = exported(self.network, self.tables.inputs[:64])
            weights = arrays(self.network.state_dict())
        index = ExactIndex.build(outputs, bias[:, 0])
        return Channel(self.settings.name, BagEncoder(inputs, graph), index, weights)

    def batch(self, sets: Histories, users: Ints, phase: Phase, progress: float) -> Batch:
        """Draws a batch of these users. `progress` is the cycles so far, with a fraction."""
        sets = sets.take(users)
        weights = sets.lengths**-self.settings.length_damping / self._mean_weight / len(users)
        weights /= self.hardware.group.size
        old = (
            None
            if self._old_posteriors is None
            else self._old_posteriors.index_select(1, self.hardware.tensor(users))
        )
        return Batch(
            sets=sets,
            kept=self.rng.random(len(sets.items), np.float32) >= phase.dropout,
            noise=torch.randn(len(users), self.settings.latent, device=self.hardware.device),
            candidates=self._sampler.draw(sets.items, self.rng) if self._sampled else None,
            weights=weights.astype(np.float32),
            betas=self.settings.kl_weights(sets.lengths, progress).astype(np.float32),
            old_posterior=None if old is None else (old[0], old[1]),
        )

    def _step(
        self,
        sets: Histories,
        users: Ints,
        phase: Phase,
        prior_due: bool,
        progress: float,
        rate_scale: float,
    ) -> Tensor:
        if self.settings.prior and (prior_due or self._old_posteriors is None):
            self.update_prior(sets)
        batch = self.batch(sets, users, phase, progress)
        gradients = self.gradients(batch, phase)
        (inputs, outputs, bias), group = self._table_optimizers, self.hardware.group
        rate_scale *= phase.rate_scale
        if gradients.inputs is not None:
            self._encoder.step(group.summed(gradients.encoder), rate_scale)
            inputs.step(*group.summed_rows(*gradients.inputs), rate_scale)
        if gradients.outputs is not None:
            rows, for_vectors, for_bias = gradients.outputs
            self._decoder.step(group.summed(gradients.decoder), rate_scale)
            outputs.step(*group.summed_rows(rows, for_vectors), rate_scale)
            bias.step(*group.summed_rows(rows, for_bias), rate_scale)
        return gradients.loss / float(batch.weights @ batch.sets.lengths)

    def _switch_to(self, sets: Histories) -> None:
        """Switches to these users: first the training part, and later all of them."""
        counts = np.bincount(sets.items, minlength=len(self.tables.bias))
        if self._sets is not None and self.settings.start == "spectral":
            fold_in_new_items(self.tables[:2], self._items_so_far, sets, self.hardware.group)
        self._items_so_far = np.union1d(self._items_so_far, np.flatnonzero(counts))
        self._sets, self._old_posteriors = sets, None
        self._sampler = Sampler(counts, self.settings.negatives, NEGATIVE_POWER)
        self._mean_weight = np.average(
            sets.lengths**-self.settings.length_damping, weights=sets.lengths
        )

    @torch.no_grad()
    def update_prior(self, sets: Histories) -> None:
        """Caches each user's posterior, instead of running a copy of the encoder at every step."""
        if self._old_posteriors is None:
            self._old_posteriors = self.tables.bias.new_empty(2, len(sets), self.settings.latent)
        for first in range(0, len(sets), USERS_PER_PRIOR_BLOCK):
            block = sets.take(np.arange(first, min(first + USERS_PER_PRIOR_BLOCK, len(sets))))
            sums = encoder_input(block, np.ones(len(block.items), bool), 0) @ self.tables.inputs
            with self.hardware.autocast():
                for cache, part in zip(
                    self._old_posteriors, self.network.posterior(sums), strict=True
                ):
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
                items, settings.negatives + EVENTS_PER_SAMPLED_STEP + int(sets.lengths.max())
            )
        step = candidates * (2 * min(self._batch_size, len(sets)) + 4 * widest)
        require_memory(
            4 * (max(start, tables + prior + step) + dense) + 48 * len(sets.items),
            f"Fitting {settings.name} to {len(sets):,} users and {items:,} items",
            "Make it narrower, as with --set hidden=64 --set latent=64, or use --model popular.",
        )
