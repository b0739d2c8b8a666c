"""Your own torso under a built-in agent. From this folder:

seedbed train ppo CartPole-v1 --agent.torso own_torso:ResidualTorso
"""

import math

from torch import Tensor, nn


class ResidualTorso(nn.Module):
    """Seedbed passes one observation's shape, and measures the width of what comes out."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.embed = nn.Linear(math.prod(shape), 64)
        self.block = nn.Sequential(
            nn.LayerNorm(64), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)
        )

    def forward(self, observation: Tensor) -> Tensor:
        """Float32 [batch, *shape] to [batch, features]."""
        features = self.embed(observation.flatten(1))
        return features + self.block(features)
