"""Each user's KL term: (batch, latent) tensors in, (batch,) out."""

import math

import torch
from torch import Tensor

WIDE_LOG_VARIANCE = 10.0


def standard_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(q ‖ N(0, I)), exactly."""
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(1)


def composite_kl(
    code: Tensor,
    noise: Tensor,
    log_variance: Tensor,
    old: tuple[Tensor, Tensor],
    weights: tuple[float, float, float],
) -> Tensor:
    """log q(z) - log p(z) at z = code = μ + σ·noise.

    In each dimension p mixes N(0, 1), the `old` posterior and N(0, e¹⁰). The factors of 2π cancel.
    """
    with torch.no_grad():
        old_mean, old_log_variance = old
        log_weights = [math.log(w / sum(weights)) if w else -math.inf for w in weights]
        squares, gaps = code.square(), code - old_mean
        pulls, wide = gaps * (-old_log_variance).exp(), math.exp(-WIDE_LOG_VARIANCE)
        parts = [
            log_weights[0] - 0.5 * squares,
            log_weights[1] - 0.5 * torch.addcmul(old_log_variance, gaps, pulls),
            (log_weights[2] - 0.5 * WIDE_LOG_VARIANCE) - 0.5 * wide * squares,
        ]
        top = parts[0].maximum(parts[1]).maximum(parts[2])
        standard, earlier, broad = (part.sub_(top).exp_() for part in parts)
        total = standard + earlier + broad
        # -d log p / dz in closed form, which spares autograd a walk back through the mixture.
        slope = (standard.add_(broad, alpha=wide) * code).addcmul_(earlier, pulls).div_(total)
        constant = -0.5 * noise.square() - total.log_() - top - slope * code
    return (constant + slope * code - 0.5 * log_variance).sum(1)
