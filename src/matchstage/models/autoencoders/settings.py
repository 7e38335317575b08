"""What the autoencoders' trainer needs from a model. This module imports no torch."""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from matchstage.arrays import Floats, Ints
from matchstage.models.training.settings import Negatives, Share, TrainingSettings


class Phase(NamedTuple):
    """One pass over the users: which halves of the network it trains, and its input dropout."""

    encoder: bool
    decoder: bool
    dropout: float
    with_critic: bool = False
    """Whether RaCT's critic learns from the pass, and weighs its users."""
    rate_scale: float = 1.0


class AutoencoderSettings(TrainingSettings):
    """The settings that every autoencoder has. Its methods describe Mult-DAE, the simplest."""

    variational: ClassVar[bool] = False
    """Whether training samples the code from a posterior."""
    linear_decoder: ClassVar[bool] = False
    """Whether the decoder is the item table alone, with no hidden layer."""

    hidden: PositiveInt = 256
    """The size of the hidden layers."""
    latent: PositiveInt = 256
    """The size of the latent code."""
    dropout: Share = 0.5
    """The share of a user's items that is hidden from the encoder in training."""
    batch_size: PositiveInt | None = None
    """The users in a step. None takes a sixteenth of them, from 16 to 512."""
    shortcut: bool = True
    """Add a skip connection from the normalised sum of the user's item embeddings to the code."""
    table_optimizer: Literal["adagrad", "adam"] = "adagrad"
    """The optimizer of the item embeddings. adagrad moves only the rows that a batch touches. adam
    moves all rows, and uses learning_rate."""
    input_rate: PositiveFloat = 0.05
    """Adagrad's learning rate for the encoder's item embeddings and the decoder's bias."""
    output_rate: PositiveFloat = 0.005
    """Adagrad's learning rate for the decoder's item embeddings."""
    weight_decay: NonNegativeFloat = 0.0
    """The L2 penalty on the weights that Adam trains."""
    kept_weight: NonNegativeFloat = 0.4
    """The weight in the loss of an item that dropout kept. A hidden item has weight 1."""
    kept_discount: NonNegativeFloat = 2.0
    """This is subtracted from a kept item's logit in training, so that copying the input takes
    little probability from the other items."""
    length_damping: Annotated[float, Field(ge=0, le=1)] = 0.5
    """A user's loss is divided by their number of items to this power. At 1, all count alike."""
    full_softmax_items: PositiveInt = 8_192
    """The softmax is sampled if the log has more items than this."""
    negatives: Negatives = 2_048
    """The negative items for each step of a sampled softmax, in addition to the batch's own."""

    @property
    def query_width(self) -> int:
        """The size of the queries and of the item vectors that are searched."""
        return self.latent if self.linear_decoder else self.hidden

    @property
    def dense_layers(self) -> int:
        """The number of densely connected encoder layers, or 0 for one tanh layer."""
        return 0

    @property
    def prior(self) -> tuple[float, float, float] | None:
        """The mixture weights of the composite prior, or None for the standard normal."""
        return None

    def phases(self) -> list[Phase]:
        """Returns the passes of one cycle."""
        return [Phase(encoder=True, decoder=True, dropout=self.dropout)]

    def kl_weights(self, lengths: Ints, cycles: float) -> Floats:
        """Returns the KL term's weight for histories of these lengths, after this many cycles."""
        return np.zeros(len(lengths))
