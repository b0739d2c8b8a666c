"""Munchausen targets (Vieillard et al., arXiv 2007.14430)."""

import torch
from torch import Tensor

from seedbed_learner.agents.losses.reductions import require_same_shape
from seedbed_learner.networks.masking import masked, of_action

_LOWEST_BONUS = -1.0


@torch.no_grad()
def munchausen_targets(
    q_tm1: Tensor,
    mask_tm1: Tensor | None,
    a_tm1: Tensor,
    r_t: Tensor,
    discount_t: Tensor,
    target_returns_t: Tensor,
    mask_t: Tensor | None,
    temperature: float,
    scale: float,
) -> Tensor:
    """Samples [B, M] of the reward, a bonus for likely actions, and the next state's soft value.

    `q_tm1` is [B, A]. `target_returns_t` is [B, M, A]: M quantiles, or with M = 1 the values.
    """
    require_same_shape(a_tm1, r_t, discount_t)
    log_policy_tm1 = masked(q_tm1 / temperature, mask_tm1).log_softmax(1)
    bonus = (temperature * of_action(log_policy_tm1, a_tm1)).clamp(min=_LOWEST_BONUS)
    q_t = target_returns_t.mean(1)
    log_policy_t = masked(q_t / temperature, mask_t).log_softmax(1).unsqueeze(1)
    soft_value = (log_policy_t.exp() * (target_returns_t - temperature * log_policy_t)).sum(2)
    return torch.addcmul((r_t + scale * bonus).unsqueeze(1), discount_t.unsqueeze(1), soft_value)
