"""Epsilon-greedy action choice."""

import torch
from torch import Tensor

from seedbed_learner.networks.masking import best_action


def epsilon_greedy(q: Tensor, mask: Tensor | None, epsilon: float | Tensor) -> Tensor:
    """Int64 [B]: the best legal action of [B, A], or with chance `epsilon` any legal one.

    `epsilon` is one number, or float32 [B, 1].
    """
    if not isinstance(epsilon, Tensor) and epsilon == 0:
        return best_action(q, mask)
    draws = torch.rand(q.shape[0], q.shape[1] + 1, device=q.device)
    return best_action(torch.where(draws[:, :1] < epsilon, draws[:, 1:], q), mask)
