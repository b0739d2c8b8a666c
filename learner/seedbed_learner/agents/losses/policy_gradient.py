"""Policy losses, one per step."""

import torch
from torch import Tensor

from seedbed_learner.agents.losses.reductions import require_same_shape


def policy_gradient_losses(log_probability: Tensor, advantage: Tensor) -> Tensor:
    """The score-function estimator (Williams, Machine Learning 1992)."""
    require_same_shape(log_probability, advantage)
    return log_probability * -advantage.detach()


def clipped_surrogate_losses(
    ratio: Tensor, advantage: Tensor, clip_range: float | Tensor
) -> Tensor:
    """PPO's objective (Schulman et al., arXiv 1707.06347), negated."""
    require_same_shape(ratio, advantage)
    cost = -advantage.detach()
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)  # type: ignore[arg-type]
    return torch.maximum(ratio * cost, clipped * cost)
