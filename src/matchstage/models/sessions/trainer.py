"""Trains a session network. A step touches only the items of its batch and its negatives."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.arrays import Ints
from matchstage.data.histories import Histories
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.index.exact import ExactIndex
from matchstage.machine import require_memory
from matchstage.models.folding import item_tables
from matchstage.models.sessions import batches
from matchstage.models.sessions.backbones import Backbone
from matchstage.models.sessions.losses import Loss, Scored
from matchstage.models.sessions.network import Network
from matchstage.models.sessions.settings import SessionModel
from matchstage.models.training import spectral
from matchstage.models.training.export import exported, live
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.optimizers import Adam, RowAdagrad, RowAdam, TableOptimizer
from matchstage.models.training.softmax import Candidates, Sampler
from matchstage.models.training.trainer import Step
from matchstage.models.training.weights import Named, array, arrays, load, prefixed
from matchstage.ragged import Ragged
from matchstage.recommender.channel import Channel

BIAS_RATE = 0.02
RANDOM_STD = 0.05


class SessionTrainer:
    """A `Trainer` for any backbone and head.

    Its tables are "items", which is searched, and "inputs" and "bias" if the model has them.
    """

    def __init__(
        self,
        settings: SessionModel,
        sessions: Histories,
        items: int,
        hardware: Hardware,
        rng: np.random.Generator,
        backbone: type[Backbone],
    ) -> None:
        self.settings, self.hardware, self.rng = settings, hardware, rng
        group = hardware.group
        events = group.total(len(sessions.items))
        self._global_batch_size = settings.batch_size or int(np.clip(events // 64, 64, 1_024))
        self._batch_size = -(-self._global_batch_size // group.size)
        self._require_memory(sessions, items, backbone)
        self.network = Network(settings, backbone(settings)).to(hardware.device)
        tables = self._initial_tables(sessions, items)
        self.tables = {name: table.to(hardware.device) for name, table in tables.items()}
        self._adam = Adam(self.network.weights(), settings.learning_rate)
        self._optimizers: dict[str, TableOptimizer] = {
            name: RowAdam(table, settings.learning_rate)
            if settings.table_optimizer == "adam"
            else RowAdagrad(table, BIAS_RATE if name == "bias" else settings.table_rate)
            for name, table in self.tables.items()
        }
        self._loss = Loss(settings, self._global_batch_size, hardware)
        self._sessions: Histories | None = None
        self._items_so_far: Ints = np.empty(0, np.int64)

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        if histories is not self._sessions:
            self._switch_to(histories)
        chunks = batches.cut(histories, self.settings.window, self.rng)
        self.network.train()
        own = batches.group(chunks, self._batch_size, self.rng)
        # All processes must take as many steps, so one that runs out repeats its batches.
        steps = max(self.hardware.group.each(len(own)))
        return [partial(self._step, histories, own[at % len(own)]) for at in range(steps)]

    def weights(self) -> Named:
        return prefixed(network=self.network.weights(), tables=self.tables)

    def optimizer_state(self) -> Named:
        tables = {name: optimizer.state() for name, optimizer in self._optimizers.items()}
        return prefixed(network=self._adam.state(), **tables)

    def resume(self, histories: Histories, cycles: int) -> None:
        self._switch_to(histories)

    def restore(self, channel: Channel) -> None:
        inputs, vectors, bias = item_tables(channel)
        saved = {"items": self.network.head.unconstrained(vectors), "inputs": inputs, "bias": bias}
        load(self.tables, {name: saved[name] for name in self.tables})
        load(self.network.weights(), channel.weights)

    def channel(self, *, export: bool) -> Channel:
        settings, tables, network = self.settings, self.tables, self.network.eval()
        vectors = array(network.item_vectors(tables["items"]))
        bias = array(tables["bias"])[:, 0] if "bias" in tables else np.zeros(len(vectors))
        inputs = array(tables["inputs"]) if "inputs" in tables else vectors
        graph, weights = live(network, self.hardware), {}
        if export:
            example = inputs[self.rng.integers(len(inputs), size=(5, settings.lags + 3))]
            graph = exported(network, torch.from_numpy(example), free_axes=2)
            weights = arrays(network.weights())
        encoder = SequenceEncoder(inputs, graph, settings.window, settings.dimension)
        return Channel(settings.name, encoder, ExactIndex.build(vectors, bias), weights)

    def gradients(
        self, sessions: Histories, candidates: Candidates
    ) -> tuple[Tensor, list[Tensor], dict[str, tuple[Tensor, Tensor]]]:
        """Returns the loss, the network's gradients, and each table's touched rows with theirs."""
        tensor, network = self.hardware.tensor, self.network
        events, real = batches.padded(sessions)
        rows = dict.fromkeys(self.tables, tensor(candidates.items))
        columns = candidates.target_columns[events[:, :-1]]
        if "inputs" in rows:
            read, columns = np.unique(candidates.items[columns], return_inverse=True)
            rows["inputs"] = tensor(read)
        leaves = {
            name: self.tables[name].index_select(0, rows[name]).requires_grad_() for name in rows
        }
        vectors = network.item_vectors(leaves["items"])
        inputs = leaves.get("inputs", vectors).index_select(0, tensor(columns.ravel()))
        with self.hardware.autocast():
            queries = network.queries(inputs.view(*columns.shape, -1)).flatten(0, 1)
            features = network.head.features(vectors)
        if not real.all():
            queries = queries.index_select(0, tensor(np.flatnonzero(real[:, 1:])))
        bias = leaves.get("bias")
        if bias is None:
            bias = vectors.new_zeros(len(features), 1, requires_grad=True)

        # A query's own session is among the candidates for certain. Counted as a sample of the
        # catalogue, it would teach the model to avoid the items that come next.
        targets = np.flatnonzero(sessions.positions)
        own = (
            Ragged(sessions.offsets, candidates.target_columns)
            .sets()
            .take(sessions.owners[targets])
        )
        scored = Scored(
            queries, features, bias, candidates, own, candidates.target_columns[targets]
        )
        loss, gradients = self._loss(scored)

        dense = self._adam.weights
        found = torch.autograd.grad(
            [queries, features, bias], [*dense, *leaves.values()], gradients
        )
        for_tables = {}
        for name, gradient in zip(leaves, found[len(dense) :], strict=True):
            unpadded = slice(None if name == "inputs" else candidates.size)
            for_tables[name] = rows[name][unpadded], gradient[unpadded]
        return loss, list(found[: len(dense)]), for_tables

    def _switch_to(self, histories: Histories) -> None:
        """Switches to these sessions: first the training part, and later all of them."""
        if self._sessions is not None and self.settings.start == "spectral":
            spectral.fold_in_new_items(
                [self.tables["items"]], self._items_so_far, histories.sets(), self.hardware.group
            )
        counts = np.bincount(histories.items, minlength=len(self.tables["items"]))
        self._items_so_far = np.union1d(self._items_so_far, np.flatnonzero(counts))
        self._sampler = Sampler(counts, self.settings.negatives, self.settings.negative_power)
        self._sessions = histories

    def _step(self, histories: Histories, batch: batches.Chunks, rate_scale: float) -> Tensor:
        sessions = histories.spans(*batch)
        loss, dense, tables = self.gradients(sessions, self._sampler.draw(sessions.items, self.rng))
        self._adam.step(self.hardware.group.summed(dense), rate_scale)
        for name, (rows, gradient) in tables.items():
            self._optimizers[name].step(
                *self.hardware.group.summed_rows(rows, gradient), rate_scale
            )
        return loss * (self._global_batch_size / (len(sessions.items) - len(sessions)))

    def _initial_tables(self, sessions: Histories, items: int) -> dict[str, Tensor]:
        settings, n = self.settings, self.settings.dimension
        if settings.start == "spectral":
            counts = self.hardware.group.counts(sessions.items, items)
            vectors = spectral.singular_vectors(sessions.sets(), counts, n, self.hardware.group)
            vectors = functional.normalize(vectors)
        else:
            vectors = torch.randn(items, n) * (n**-0.5 if settings.scale else RANDOM_STD)
        tables = {"items": vectors}
        if settings.input_dimension:
            tables["inputs"] = torch.randn(items, settings.input_dimension) * RANDOM_STD
        if self.network.head.has_item_bias:
            tables["bias"] = torch.zeros(items, 1)
        return tables

    def _require_memory(self, sessions: Histories, items: int, backbone: type[Backbone]) -> None:
        settings, n = self.settings, self.settings.dimension
        query = n * n if settings.form == "matrix" else n
        # The tables have a copy from the best cycle and one that is searched. Adam adds two.
        tables = items * (n + (settings.input_dimension or 0))
        tables *= 5 if settings.table_optimizer == "adam" else 3
        start = (3 * items + len(sessions)) * n if settings.start == "spectral" else 0
        window = min(settings.window, int(sessions.lengths.max()))
        events = min(self._batch_size + window, len(sessions.items))
        candidates = min(items, 2 * events + settings.negatives)
        step = events * (4 * candidates + 20 * window) + 6 * (events + candidates) * query
        network = backbone.floats_needed(settings, events) + 3 * n * query
        require_memory(
            4 * (max(start, tables + step) + network) + 64 * len(sessions.items),
            f"Fitting {settings.name} to {len(sessions):,} sessions and {items:,} items",
            "Make it narrower, as with --set dimension=16, or use --model popular.",
        )
