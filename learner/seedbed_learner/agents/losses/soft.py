"""Soft actor-critic (Haarnoja et al., arXiv 1812.05905), with K critics."""

import torch
from torch import Tensor

from seedbed_learner.agents.losses.reductions import require_same_shape


def soft_values(q: Tensor, log_probability: Tensor, temperature: Tensor) -> Tensor:
    """[B]: the lowest of the values [K, B] of sampled actions, plus their entropy bonus.

    The actor maximises it. The temperature, float32 [], gets no gradient.
    """
    lowest = q.amin(0)
    require_same_shape(lowest, log_probability)
    return lowest - temperature.detach() * log_probability


def critic_errors(q_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor) -> Tensor:
    """Target less prediction, [K, B], from values [K, B]. Only `q_tm1` gets a gradient."""
    require_same_shape(q_tm1[0], r_t, discount_t, v_t)
    return torch.addcmul(r_t, discount_t, v_t).detach() - q_tm1


def temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
    """Float32 []. It raises the temperature while the entropy, float32 [], is below its target."""
    return log_temperature * (entropy.detach() - target_entropy)
