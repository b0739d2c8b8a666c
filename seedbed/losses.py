"""The built-in agents' return estimators and losses, as pure functions of whole batches.

A name that ends in `_tm1` is from before a step, and one in `_t` from its outcome: `q` is Q-values,
`v` a value, `a` an action and `r` a reward. Return estimators take sequences [T, B] and carry no
gradient. Where `valid` is False there is no step, so the step before bootstraps from its own `v_t`
and looks no further.
"""

from seedbed_learner.agents.losses.distributional import categorical_losses, quantile_losses
from seedbed_learner.agents.losses.policy_gradient import (
    clipped_surrogate_losses,
    policy_gradient_losses,
)
from seedbed_learner.agents.losses.q_learning import huber, q_learning_errors
from seedbed_learner.agents.losses.reductions import valid_mean, weighted_mean
from seedbed_learner.agents.losses.returns import generalised_advantages, n_step_returns, vtrace
from seedbed_learner.agents.losses.soft import critic_errors, soft_values, temperature_loss
from seedbed_learner.agents.sequences import outcomes

__all__ = [
    "categorical_losses",
    "clipped_surrogate_losses",
    "critic_errors",
    "generalised_advantages",
    "huber",
    "n_step_returns",
    "outcomes",
    "policy_gradient_losses",
    "q_learning_errors",
    "quantile_losses",
    "soft_values",
    "temperature_loss",
    "valid_mean",
    "vtrace",
    "weighted_mean",
]
