"""The parts of the built-in agents' networks, and their ways with masks."""

from seedbed_learner.agents.exploration import epsilon_greedy
from seedbed_learner.agents.target import TargetNetwork
from seedbed_learner.networks.critics import Critics, SoftActorCritic
from seedbed_learner.networks.distributions import Categorical, Gaussian, build_policy_head
from seedbed_learner.networks.encoder import Encoder
from seedbed_learner.networks.masking import masked, of_action, q_outputs
from seedbed_learner.networks.noisy import Noise
from seedbed_learner.networks.normalisers import ObservationNormaliser, RunningMoments
from seedbed_learner.networks.q_head import QHead
from seedbed_learner.networks.squashed import SquashedGaussian, SquashedHead

__all__ = [
    "Categorical",
    "Critics",
    "Encoder",
    "Gaussian",
    "Noise",
    "ObservationNormaliser",
    "QHead",
    "RunningMoments",
    "SoftActorCritic",
    "SquashedGaussian",
    "SquashedHead",
    "TargetNetwork",
    "build_policy_head",
    "epsilon_greedy",
    "masked",
    "of_action",
    "q_outputs",
]
