"""The built-in agents, to subclass. A subclass has its base's settings and presets.

The methods of `Agent` and those listed here are stable. Each class's `Config` holds its settings.
"""

from seedbed_learner.agents.btr import BTR
from seedbed_learner.agents.dqn import DQN, Losses
from seedbed_learner.agents.ppo import PPO
from seedbed_learner.agents.r2d2 import R2D2
from seedbed_learner.agents.rainbow import Rainbow
from seedbed_learner.agents.sac import SAC
from seedbed_learner.agents.vtrace import VTrace

__all__ = ["BTR", "DQN", "PPO", "R2D2", "SAC", "Losses", "Rainbow", "VTrace"]
