"""Returns and advantages over sequences [T, B]. None of them carries a gradient.

Entry t describes the step from row t to row t + 1: `v_tm1` is the value before it, and `r_t`,
`discount_t` and `v_t` are its outcome. Where `valid` is False there is no such step, so the
step before bootstraps from its own `v_t` and looks no further.
"""

import torch
from torch import Tensor

from seedbed_learner.agents.losses.reductions import require_same_shape


def backward_sums(terms: Tensor, factors: Tensor) -> Tensor:
    """x[t] = terms[t] + factors[t] * x[t + 1], in log2(T) passes that each double the reach."""
    sums, factors, reach = terms.clone(), factors[:-1], 1
    while reach < len(sums):
        sums[:-reach].add_(factors * sums[reach:])
        factors = factors[:-reach] * factors[reach:]
        reach *= 2
    return sums


@torch.no_grad()
def n_step_returns(r_t: Tensor, discount_t: Tensor, v_t: Tensor, valid: Tensor, n: int) -> Tensor:
    """Up to n rewards, then the discounted value of the row that they reach."""
    require_same_shape(r_t, discount_t, v_t, valid)
    returns = torch.addcmul(r_t, discount_t, v_t)
    for _ in range(n - 1):
        onward = torch.where(valid[1:], returns[1:], v_t[:-1])
        returns[:-1] = torch.addcmul(r_t[:-1], discount_t[:-1], onward)
    return returns


@torch.no_grad()
def generalised_advantages(
    v_tm1: Tensor, v_t: Tensor, r_t: Tensor, discount_t: Tensor, valid: Tensor, lambda_: float
) -> Tensor:
    """GAE (Schulman et al., arXiv 1506.02438); 0 where not valid."""
    require_same_shape(v_tm1, v_t, r_t, discount_t, valid)
    errors = torch.where(valid, torch.addcmul(r_t, discount_t, v_t) - v_tm1, 0.0)
    return backward_sums(errors, discount_t * valid * lambda_)


@torch.no_grad()
def vtrace(
    v_tm1: Tensor,
    v_t: Tensor,
    r_t: Tensor,
    discount_t: Tensor,
    rho_tm1: Tensor,
    valid: Tensor,
    lambda_: float,
    rho_clip: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al., arXiv 1802.01561), with importance ratios `rho_tm1`.

    Gives the value targets less `v_tm1`, and the policy's advantages; both 0 where not valid.
    """
    require_same_shape(v_tm1, v_t, r_t, discount_t, rho_tm1, valid)
    rho = torch.where(valid, rho_tm1.clamp(max=rho_clip), 0.0)
    one_step = torch.addcmul(r_t, discount_t, v_t) - v_tm1
    onward = discount_t * lambda_
    errors = backward_sums(rho * one_step, onward * rho_tm1.clamp(max=1.0).where(valid, 0.0))
    # The advantage bootstraps from the next row's target, not from its value.
    one_step[:-1].addcmul_(onward[:-1], errors[1:])
    return errors, rho * one_step
