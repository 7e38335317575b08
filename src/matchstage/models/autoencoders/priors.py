"""KL terms for each user. They take (batch, latent) tensors, and return (batch,)."""

import math

import torch
from torch import Tensor

WIDE_LOG_VARIANCE = 10.0


def standard_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Returns KL(q ‖ N(0, I)), exactly."""
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(1)


def composite_kl(
    code: Tensor,
    noise: Tensor,
    log_variance: Tensor,
    old: tuple[Tensor, Tensor],
    weights: tuple[float, float, float],
) -> Tensor:
    """Estimates the KL term of RecVAE's prior, as log q(z) - log p(z) at z = code = μ + σ·noise.

    In each dimension p mixes N(0, 1), the `old` posterior and N(0, e¹⁰). The factors of 2π cancel.
    """
    with torch.no_grad():
        old_mean, old_log_variance = old
        log_weights = [math.log(w / sum(weights)) if w else -math.inf for w in weights]
        squares, gaps = code.square(), code - old_mean
        scaled_gaps, wide = gaps * (-old_log_variance).exp(), math.exp(-WIDE_LOG_VARIANCE)
        parts = [
            log_weights[0] - 0.5 * squares,
            log_weights[1] - 0.5 * torch.addcmul(old_log_variance, gaps, scaled_gaps),
            (log_weights[2] - 0.5 * WIDE_LOG_VARIANCE) - 0.5 * wide * squares,
        ]
        top = parts[0].maximum(parts[1]).maximum(parts[2])
        standard, earlier, broad = (part.sub_(top).exp_() for part in parts)
        total = standard + earlier + broad
        # -d log p / dz in closed form, which spares autograd a walk back through the mixture.
        gradient = (
            (standard.add_(broad, alpha=wide) * code).addcmul_(earlier, scaled_gaps).div_(total)
        )
        constant = -0.5 * noise.square() - total.log_() - top - gradient * code
    return (constant + gradient * code - 0.5 * log_variance).sum(1)
