"""The base classes of the autoencoder models. This module imports torch only to train."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.splits import hold_out_users
from matchstage.evaluation.cases import Cases
from matchstage.models.autoencoders.settings import AutoencoderSettings
from matchstage.models.space import Between, Space
from matchstage.models.training.neural import Neural

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.trainer import Trainer

AS_PUBLISHED: dict[str, Any] = {
    "hidden": 600,
    "latent": 200,
    "batch_size": 500,
    "start": "random",
    "shortcut": False,
    "table_optimizer": "adam",
    "kept_weight": 1.0,
    "kept_discount": 0.0,
    "length_damping": 0.0,
    "full_softmax_items": 100_000,
    "patience": None,
    "finish": 0.0,
}


class Autoencoder(AutoencoderSettings, Neural):
    """A network that reconstructs a user's set of items from a part of it."""

    update_rate_scale: ClassVar[float] = 1.0
    needs: ClassVar[dict[str, tuple[str, Any]]] = dict.fromkeys(
        ["input_rate", "output_rate"], ("table_optimizer", "adagrad")
    )
    space: ClassVar[Space] = {
        "hidden": (256, 512),
        "latent": (256, 512),
        "dropout": Between(0.2, 0.8),
        "learning_rate": Between(5e-4, 1e-2),
        "input_rate": Between(0.01, 0.2),
        "output_rate": Between(0.001, 0.03),
        "kept_weight": Between(0.0, 1.0),
        "length_damping": Between(0.0, 1.0),
    }

    def histories(self, log: Interactions) -> Histories:
        return log.sets.items_only()

    def hold_out(
        self, histories: Histories, count: int, rng: np.random.Generator
    ) -> tuple[Histories, Cases]:
        held, targets = hold_out_users(histories, count, rng)
        rows = np.flatnonzero(held)
        past, future = (histories.where(part).take(rows) for part in (~targets, targets))
        return histories.take(np.flatnonzero(~held)), Cases.of_sets(past, future).unseen()

    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        from matchstage.models.autoencoders.trainer import AutoencoderTrainer

        return AutoencoderTrainer(self, histories, items, hardware, rng)


class Variational(Autoencoder):
    """An autoencoder with a sampled code and an annealed KL term."""

    variational: ClassVar[bool] = True
    space: ClassVar[Space] = Autoencoder.space | {"beta": Between(0.02, 1.0)}

    beta: NonNegativeFloat = 0.2
    """The weight of the KL term, once it has risen from 0."""
    beta_cycles: NonNegativeFloat = 1.0
    """The number of cycles over which the KL term's weight rises to beta."""

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        annealing = cycles / self.beta_cycles if cycles < self.beta_cycles else 1
        return np.full(len(lengths), self.beta * annealing)
