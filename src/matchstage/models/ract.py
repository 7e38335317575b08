"""RaCT (Lobel et al., 2020), with Mult-VAE or RecVAE as its actor."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from matchstage.data.histories import Histories
from matchstage.models.autoencoders.base import Variational
from matchstage.models.multvae import MultVAE
from matchstage.models.recvae import RecVAE

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.trainer import Trainer


class WithCritic(Variational):
    """Adds a second stage of training, in which the autoencoder maximises a critic's output."""

    least_held_out: ClassVar[int] = 1
    """The critic can lead the actor far astray, which even a few users show."""

    dropout: Annotated[float, Field(gt=0, lt=1)] = 0.5
    critic_steps: PositiveInt = 200
    """The number of steps in which the critic trains alone, before the actor follows it."""
    judged_cycles: PositiveInt = 50
    """The most cycles in which the critic and the actor then train together."""
    judged_pace: PositiveFloat = 1.0
    """The actor's learning rates are multiplied by this while it follows the critic."""

    @property
    def stages(self) -> list[int]:
        return [self.cycles, self.judged_cycles]

    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        from matchstage.models.autoencoders.critic import ActorCriticTrainer

        return ActorCriticTrainer(
            self, histories, items, hardware, rng, self.critic_steps, self.judged_pace
        )


class RaCT(WithCritic, MultVAE):
    """Mult-VAE, trained further against a critic that predicts NDCG.

    `RaCT(judged_cycles=10).fit(log)` returns a Recommender. Settings are keyword arguments, which
    `matchstage settings ract` explains, and a bad one raises InputError. Fitting needs PyTorch.
    """

    name: ClassVar[str] = "ract"
    paper: ClassVar[dict[str, Any]] = MultVAE.paper | {"judged_pace": 0.05}


class RecVAERaCT(WithCritic, RecVAE):
    """RecVAE, trained further against a critic that predicts NDCG.

    It is used like RaCT, and `matchstage settings recvae-ract` explains its settings.
    """

    name: ClassVar[str] = "recvae-ract"
    paper: ClassVar[dict[str, Any]] = RecVAE.paper | {"judged_pace": 0.1}
