"""RecVAE (Shenbin et al., 2020), Mult-VAE and Mult-DAE (Liang et al., 2018), and RaCT."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.splits import hold_out_users
from matchstage.evaluation.cases import Cases
from matchstage.models.space import Between, Space
from matchstage.models.training.neural import Negatives, Neural, Share

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.loop import Trainer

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


class Phase(NamedTuple):
    """What a pass trains, and the dropout on its input."""

    encoder: bool
    decoder: bool
    dropout: float
    judged: bool = False
    """RaCT's critic learns from it, and weighs its users."""
    pace: float = 1.0
    """The share of the learning rates."""


class Autoencoder(Neural):
    update_pace: ClassVar[float] = 1.0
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

    hidden: PositiveInt = 256
    """The width of the hidden layers."""
    latent: PositiveInt = 256
    """The width of the code."""
    dropout: Share = 0.5
    """The share of a history that is hidden from the encoder in training."""
    batch_size: PositiveInt | None = None
    """Users a step. None takes a sixteenth of them, from 16 to 512."""
    shortcut: bool = True
    """Add the history's summed item vectors, normalised, to the code."""
    table_optimizer: Literal["adagrad", "adam"] = "adagrad"
    """adagrad moves only the rows that a batch touches. adam is dense, at learning_rate."""
    input_rate: PositiveFloat = 0.05
    """Adagrad's rate for the encoder's item table and the decoder's bias."""
    output_rate: PositiveFloat = 0.005
    """Adagrad's rate for the decoder's item table."""
    weight_decay: NonNegativeFloat = 0.0
    """An L2 penalty on whatever Adam trains."""
    kept_weight: NonNegativeFloat = 0.4
    """What an item that the encoder saw counts in the loss, beside 1 for a hidden one."""
    kept_discount: NonNegativeFloat = 2.0
    """Taken off such an item's logit, so that copying the input costs the other items little."""
    length_damping: Annotated[float, Field(ge=0, le=1)] = 0.5
    """A user's loss is divided by the history's length to this power: at 1 all count alike."""
    full_softmax_items: PositiveInt = 8_192
    """Above this many items the softmax is sampled."""
    negatives: Negatives = 2_048
    """Drawn for each step of a sampled softmax, beside the batch's own items."""

    @property
    def query_width(self) -> int:
        return self.hidden

    @property
    def dense_layers(self) -> int:
        """The encoder's depth, or 0 for one tanh layer."""
        return 0

    @property
    def prior(self) -> tuple[float, float, float] | None:
        """The composite prior's weights, if it has one."""
        return None

    def phases(self) -> list[Phase]:
        """The passes of one cycle."""
        return [Phase(encoder=True, decoder=True, dropout=self.dropout)]

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        """For histories of these lengths, after so many cycles."""
        return np.zeros(len(lengths))

    def histories(self, log: Interactions) -> Histories:
        return log.sets.untimed()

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
    space: ClassVar[Space] = Autoencoder.space | {"beta": Between(0.02, 1.0)}

    beta: NonNegativeFloat = 0.2
    """The weight of the KL term, once it has risen from 0."""
    beta_cycles: NonNegativeFloat = 1.0
    """The cycles over which it rises."""

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        risen = cycles / self.beta_cycles if cycles < self.beta_cycles else 1
        return np.full(len(lengths), self.beta * risen)


class Criticised(Variational):
    """RaCT (Lobel et al., 2020): once the actor has trained as usual, it climbs a critic."""

    dropout: Annotated[float, Field(gt=0, lt=1)] = 0.5
    critic_steps: PositiveInt = 200
    """The critic learns alone for this many."""
    judged_cycles: PositiveInt = 50
    """The most cycles in which the critic and the actor then take turns."""
    judged_pace: PositiveFloat = 1.0
    """The share of its learning rates at which the actor climbs."""

    @property
    def stages(self) -> list[int]:
        return [self.cycles, self.judged_cycles]
