"""RaCT's critic, which predicts a user's NDCG from three numbers, and training against it.

The actor (the autoencoder) can change only one of the three, the user's loss. So maximising the
critic's output is the usual gradient step, with each user weighted by the critic's slope.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from matchstage.data.histories import Histories
from matchstage.evaluation.metrics import CUTOFF, discounts
from matchstage.models.autoencoders.objective import Batch, Gradients
from matchstage.models.autoencoders.settings import AutoencoderSettings, Phase
from matchstage.models.autoencoders.trainer import AutoencoderTrainer
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.optimizers import Adam
from matchstage.models.training.softmax import Softmax
from matchstage.models.training.weights import Named, prefixed

LEARNING_RATE = 1e-3


class Critic:
    """A small network over a user's loss and their counts of kept and dropped items."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self.network = nn.Sequential(
            nn.Linear(3, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10),
            nn.ReLU(), nn.Linear(10, 1), nn.Sigmoid(),
        ).to(hardware.device)  # fmt: skip
        self.adam = Adam(dict(self.network.named_parameters()), LEARNING_RATE)

    def step(self, batch: Batch, softmax: Softmax) -> Tensor:
        """Trains the critic on a batch. Returns a factor for each user's weight in the batch."""
        tensor, group = self._hardware.tensor, self._hardware.group
        sets, weights = batch.sets, tensor(batch.weights)
        kept = sets.where(batch.kept).lengths
        dropped = sets.lengths - kept
        losses = (softmax.query_losses() / weights).requires_grad_()
        features = torch.stack([tensor(kept).float(), tensor(dropped).float(), losses], 1)
        variance, mean = torch.var_mean(features.detach(), 0, correction=0)
        predicted = self.network((features - mean) * (variance + 1e-5).rsqrt())[:, 0]
        has_targets = tensor(dropped > 0)
        errors = (predicted - self.ndcg(batch, softmax)).square() * has_targets
        (slopes,) = torch.autograd.grad(predicted.sum(), losses, retain_graph=True)
        self.adam.step(group.summed(torch.autograd.grad(errors.mean(), self.adam.weights)), 1)
        # The gradients keep their earlier size, which the actor's optimizers have adapted to.
        gains, sizes = -slopes * has_targets, tensor(sets.lengths)
        return gains / weights * (weights * sizes).sum() / ((gains.abs() * sizes).sum() + 1e-30)

    def ndcg(self, batch: Batch, softmax: Softmax) -> Tensor:
        """Returns each user's NDCG on their dropped items, with the kept ones left unranked."""
        hits = softmax.top_hits(self._hardware.tensor(batch.kept), CUTOFF)
        reachable = np.clip(batch.sets.where(~batch.kept).lengths, 1, hits.shape[1])
        gains, ideal = (part.astype(np.float32) for part in discounts(hits.shape[1], reachable))
        return hits @ self._hardware.tensor(gains) / self._hardware.tensor(ideal)


class ActorCriticTrainer(AutoencoderTrainer):
    """Trains the autoencoder as usual in stage 0, and against a critic in stage 1."""

    def __init__(
        self,
        settings: AutoencoderSettings,
        sets: Histories,
        items: int,
        hardware: Hardware,
        rng: np.random.Generator,
        warm_up_steps: int,
        actor_rate_scale: float,
    ) -> None:
        super().__init__(settings, sets, items, hardware, rng)
        self._warm_up_steps, self._actor_rate_scale = warm_up_steps, actor_rate_scale
        # The critic leaves the random state alone, so that stage 0 equals the actor's own fit.
        with torch.random.fork_rng([]):
            self.critic = Critic(hardware)

    def optimizer_state(self) -> Named:
        weights, adam = dict(self.critic.network.named_parameters()), self.critic.adam.state()
        return prefixed(actor=super().optimizer_state(), critic=weights, critic_adam=adam)

    def phases(self, stage: int, batches: int) -> list[Phase]:
        if stage == 0:
            return super().phases(stage, batches)
        warm_up = Phase(False, False, self.settings.dropout, with_critic=True)
        passes = 0 if self.critic.adam.has_stepped else math.ceil(self._warm_up_steps / batches)
        together = warm_up._replace(encoder=True, decoder=True, rate_scale=self._actor_rate_scale)
        return [*[warm_up] * passes, together]

    def gradients(self, batch: Batch, phase: Phase) -> Gradients:
        critic = self.critic.step if phase.with_critic else None
        return self.objective.gradients(batch, phase, critic)
