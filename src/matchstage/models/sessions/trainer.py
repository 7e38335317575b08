"""GRU4Rec's steps: each touches only the rows of its batch and its negatives."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matchstage.data.histories import Histories
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.index.exact import ExactIndex
from matchstage.machine import require_memory
from matchstage.models.gru4rec import GRU4Rec, GRU4RecMatrix
from matchstage.models.sessions import batches
from matchstage.models.sessions.losses import Loss, Scored
from matchstage.models.sessions.network import Network
from matchstage.models.training import spectral
from matchstage.models.training.export import array, exported, live, load
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.loop import Step
from matchstage.models.training.optimizers import (
    Adam,
    Optimizer,
    RowAdagrad,
    RowAdam,
    TableOptimizer,
)
from matchstage.models.training.softmax import Candidates, Sampler
from matchstage.recommender.channel import Channel

BIAS_RATE = 0.02
RANDOM_SPREAD = 0.05


class SessionTrainer:
    def __init__(
        self,
        settings: GRU4Rec,
        sessions: Histories,
        items: int,
        hardware: Hardware,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.hardware, self.rng = settings, hardware, rng
        team = hardware.team
        events = team.total(len(sessions.items))
        self._together = settings.batch_size or int(np.clip(events // 64, 64, 1_024))
        self._batch_size = -(-self._together // team.size)
        self._require_memory(sessions, items)
        self.network = Network(settings).to(hardware.device)
        self.tables = {
            name: table.to(hardware.device) for name, table in self._start(sessions, items).items()
        }
        self._adam = Adam(self.network.parameters(), settings.learning_rate)
        self._optimizers: dict[str, TableOptimizer] = {
            name: RowAdam(table, settings.learning_rate)
            if settings.table_optimizer == "adam"
            else RowAdagrad(table, BIAS_RATE if name == "bias" else settings.table_rate)
            for name, table in self.tables.items()
        }
        self._loss = Loss(settings, self._together, hardware)
        self._sessions: Histories | None = None

    def cycle(self, histories: Histories, stage: int = 0) -> Sequence[Step]:
        if histories is not self._sessions:
            self._take_up(histories)
        pieces = batches.cut(histories, self.settings.window, self.rng)
        self.network.train()
        own = batches.group(pieces, self._batch_size, self.rng)
        # A team takes its steps together, so whoever runs out starts again.
        steps = max(self.hardware.team.each(len(own)))
        return [partial(self._step, histories, own[at % len(own)]) for at in range(steps)]

    def weights(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.tables.values()]

    def optimizers(self) -> list[Optimizer]:
        return [self._adam, *self._optimizers.values()]

    def resume(self, histories: Histories, cycles: int) -> None:
        self._take_up(histories)

    def restore(self, channel: Channel) -> None:
        assert isinstance(channel.encoder, SequenceEncoder)
        assert isinstance(channel.index, ExactIndex)
        rows = np.array(channel.index.vectors)
        if self.network.half_space:
            rows[:, -1] = np.log(np.maximum(rows[:, -1], 1e-6))
        saved = {
            "items": rows,
            "inputs": channel.encoder.table,
            "bias": channel.index.bias[:, None],
        }
        load(self.tables.values(), [saved[name] for name in self.tables])
        load(self.network.state_dict().values(), channel.weights.values())

    def channel(self, *, export: bool) -> Channel:
        settings, tables, network = self.settings, self.tables, self.network.eval()
        vectors = array(network.item_vectors(tables["items"]))
        bias = array(tables["bias"])[:, 0] if "bias" in tables else np.zeros(len(vectors))
        inputs = array(tables["inputs"]) if "inputs" in tables else vectors
        graph, weights = live(network, self.hardware), {}
        if export:
            example = inputs[self.rng.integers(len(inputs), size=(5, settings.lags + 3))]
            graph = exported(network, torch.from_numpy(example), free_axes=2)
            weights = {name: array(weight) for name, weight in network.state_dict().items()}
        encoder = SequenceEncoder(inputs, graph, settings.window, settings.dimension)
        return Channel(settings.name, encoder, ExactIndex.build(vectors, bias), weights)

    def gradients(
        self, sessions: Histories, candidates: Candidates
    ) -> tuple[Tensor, list[Tensor], dict[str, tuple[Tensor, Tensor]]]:
        """The loss, the network's gradients, and each table's touched rows with theirs."""
        tensor, network = self.hardware.tensor, self.network
        events, real = batches.padded(sessions)
        rows = dict.fromkeys(self.tables, tensor(candidates.items))
        places = candidates.places[events[:, :-1]]
        if "inputs" in rows:
            shown, places = np.unique(candidates.items[places], return_inverse=True)
            rows["inputs"] = tensor(shown)
        leaves = {
            name: self.tables[name].index_select(0, rows[name]).requires_grad_() for name in rows
        }
        vectors = network.item_vectors(leaves["items"])
        inputs = leaves.get("inputs", vectors).index_select(0, tensor(places.ravel()))
        with self.hardware.autocast():
            queries = network.queries(inputs.view(*places.shape, -1)).flatten(0, 1)
            flat = network.flat(vectors)
        if not real.all():
            queries = queries.index_select(0, tensor(np.flatnonzero(real[:, 1:])))
        bias = (
            leaves["bias"] if "bias" in leaves else vectors.new_zeros(len(flat), 1).requires_grad_()
        )

        # A query's own session is among the candidates for certain. Counted as a sample of the
        # catalogue, it would teach the model to shun the very items that come next.
        asked = np.flatnonzero(sessions.positions)
        own = Histories(sessions.offsets, candidates.places).sets().take(sessions.owners[asked])
        scored = Scored(queries, flat, bias, candidates, own, candidates.places[asked])
        loss, slopes = self._loss(scored)

        dense = list(network.parameters())
        found = torch.autograd.grad([queries, flat, bias], [*dense, *leaves.values()], slopes)
        for_tables = {}
        for name, gradient in zip(leaves, found[len(dense) :], strict=True):
            unpadded = slice(None if name == "inputs" else candidates.size)
            for_tables[name] = rows[name][unpadded], gradient[unpadded]
        return loss, list(found[: len(dense)]), for_tables

    def _take_up(self, histories: Histories) -> None:
        """Begin on these sessions: the training part, and later all of them."""
        if self._sessions is not None and self.settings.start == "spectral":
            spectral.place_new_items(
                [self.tables["items"]], self._sessions, histories.sets(), self.hardware.team
            )
        counts = np.bincount(histories.items, minlength=len(self.tables["items"]))
        self._sampler = Sampler(counts, self.settings.negatives, self.settings.negative_power)
        self._sessions = histories

    def _step(self, histories: Histories, batch: batches.Pieces, pace: float) -> Tensor:
        sessions = histories.spans(*batch)
        loss, dense, tables = self.gradients(sessions, self._sampler.draw(sessions.items, self.rng))
        self._adam.step(self.hardware.team.summed(dense), pace)
        for name, (rows, gradient) in tables.items():
            self._optimizers[name].step(*self.hardware.team.summed_rows(rows, gradient), pace)
        return loss * (self._together / (len(sessions.items) - len(sessions)))

    def _start(self, sessions: Histories, items: int) -> dict[str, Tensor]:
        settings, n = self.settings, self.settings.dimension
        if settings.start == "spectral":
            counts = self.hardware.team.counts(sessions.items, items)
            vectors = functional.normalize(
                spectral.directions(sessions.sets(), counts, n, self.hardware.team)
            )
        else:
            vectors = torch.randn(items, n) * (n**-0.5 if settings.scale else RANDOM_SPREAD)
        tables = {"items": vectors}
        if settings.input_dimension:
            tables["inputs"] = torch.randn(items, settings.input_dimension) * RANDOM_SPREAD
        if not (isinstance(settings, GRU4RecMatrix) and settings.rank is None):
            tables["bias"] = torch.zeros(items, 1)
        return tables

    def _require_memory(self, sessions: Histories, items: int) -> None:
        settings, n = self.settings, self.settings.dimension
        hidden = settings.gru_width
        query = n * n if isinstance(settings, GRU4RecMatrix) else n
        # The tables have a copy from the best cycle and one that is searched. Adam adds two.
        tables = items * (n + (settings.input_dimension or 0))
        tables *= 5 if settings.table_optimizer == "adam" else 3
        start = (3 * items + len(sessions)) * n if settings.start == "spectral" else 0
        dense = 30 * settings.layers * hidden * (hidden + n) + 3 * n * query
        window = min(settings.window, int(sessions.lengths.max()))
        events = min(self._batch_size + window, len(sessions.items))
        candidates = min(items, 2 * events + settings.negatives)
        step = (
            events * (4 * candidates + 20 * (hidden + window)) + 6 * (events + candidates) * query
        )
        require_memory(
            4 * (max(start, tables + step) + dense) + 64 * len(sessions.items),
            f"Fitting {settings.name} to {len(sessions):,} sessions and {items:,} items",
            "Make it narrower, as with --set dimension=16, or use --model popular.",
        )
