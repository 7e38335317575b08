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
from matchstage.models.training.settings import Negatives, Neural, Share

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


class MultDAE(Autoencoder):
    """A denoising autoencoder with a multinomial likelihood."""

    name: ClassVar[str] = "multdae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "weight_decay": 4e-5,
    }


class Variational(Autoencoder):
    space: ClassVar[Space] = Autoencoder.space | {"beta": Between(0.02, 1.0)}

    beta: NonNegativeFloat = 0.2
    """The weight of the KL term, once it has risen from 0."""
    beta_cycles: NonNegativeFloat = 1.0
    """The cycles over which it rises."""

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        risen = cycles / self.beta_cycles if cycles < self.beta_cycles else 1
        return np.full(len(lengths), self.beta * risen)


class MultVAE(Variational):
    """Mult-DAE with a sampled code and a standard normal prior."""

    name: ClassVar[str] = "multvae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 200,
        "learning_rate": 1e-3,
        "beta_cycles": 170.0,
    }


class RecVAE(Variational):
    """Mult-VAE with five changes, each of which has a switch."""

    name: ClassVar[str] = "recvae"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "cycles": 50,
        "learning_rate": 5e-4,
        "layers": 5,
        "alternating": True,
        # For runs without beta_rescaling: the share of training that Mult-VAE takes.
        "beta_cycles": 42.0,
    }

    needs: ClassVar[dict[str, tuple[str, Any]]] = Autoencoder.needs | {
        "layers": ("dense_encoder", True),
        "prior_weights": ("composite_prior", True),
        "gamma": ("beta_rescaling", True),
        **dict.fromkeys(["beta", "beta_cycles"], ("beta_rescaling", False)),
        **dict.fromkeys(["encoder_passes", "clean_decoder"], ("alternating", True)),
    }

    space: ClassVar[Space] = Variational.space | {"gamma": Between(5e-4, 0.03)}

    dense_encoder: bool = True
    """Densely connected layers with swish and layer norm. Off: Mult-VAE's one tanh layer."""
    layers: PositiveInt = 2
    """The dense encoder's depth."""
    composite_prior: bool = True
    """Mix the user's earlier posterior into the prior. Off: the standard normal alone."""
    prior_weights: tuple[PositiveFloat, NonNegativeFloat, NonNegativeFloat] = (0.15, 0.75, 0.1)
    """Of the standard normal, the earlier posterior and a very wide normal."""
    beta_rescaling: bool = True
    """Weigh a user's KL term by gamma times the history's length. Off: by beta."""
    gamma: NonNegativeFloat = 0.005
    """See beta_rescaling."""
    alternating: bool = False
    """A cycle trains the encoder, then the decoder. Off: one pass trains both."""
    encoder_passes: PositiveInt = 3
    """In an alternating cycle, for the decoder's one."""
    clean_decoder: bool = True
    """In an alternating cycle, the decoder trains with no dropout."""

    @property
    def query_width(self) -> int:
        return self.latent

    @property
    def dense_layers(self) -> int:
        return self.layers * self.dense_encoder

    @property
    def prior(self) -> tuple[float, float, float] | None:
        return self.prior_weights if self.composite_prior else None

    def phases(self) -> list[Phase]:
        if not self.alternating:
            return super().phases()
        first = Phase(encoder=True, decoder=False, dropout=self.dropout)
        last = Phase(encoder=False, decoder=True, dropout=0 if self.clean_decoder else self.dropout)
        return [*[first] * self.encoder_passes, last]

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        if not self.beta_rescaling:
            return super().kl_weights(lengths, cycles)
        return self.gamma * lengths.astype(np.float32)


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


class RaCT(Criticised, MultVAE):
    """Mult-VAE, trained further against a critic that predicts NDCG."""

    name: ClassVar[str] = "ract"
    paper: ClassVar[dict[str, Any]] = MultVAE.paper | {"judged_pace": 0.05}


class RecVAERaCT(Criticised, RecVAE):
    """RecVAE, trained further against RaCT's critic."""

    name: ClassVar[str] = "recvae-ract"
    paper: ClassVar[dict[str, Any]] = RecVAE.paper | {"judged_pace": 0.1}
