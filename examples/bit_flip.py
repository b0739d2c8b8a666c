"""Flip bits, one at a time, until they match a random goal (Andrychowicz et al., arXiv 1707.01495).

Random play seldom gets there, so it is learned only with hindsight, which the preset turns on.
From the root of the checkout:

    seedbed train dqn examples.bit_flip:BitFlip --preset goals
    seedbed train dqn examples.bit_flip:BitFlip --preset goals --replay.hindsight 0
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    def __init__(self, bits: int = 10) -> None:
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.goal = self._random_bits()
        while np.array_equal(self.state, self.goal):
            self.goal = self._random_bits()
        self.steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        self.state = self.state ^ (np.arange(self.bits) == action)
        self.steps += 1
        reward = self.compute_reward(self.state, self.goal, {})
        success = self.compute_terminated(self.state, self.goal, {})
        return (
            self._observation(),
            reward,
            success,
            self.steps == self.bits,
            {"is_success": success},
        )

    # Hindsight calls these two with other goals, so they read nothing but their arguments.

    def compute_reward(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> float:
        return 0.0 if np.array_equal(achieved_goal, desired_goal) else -1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> bool:
        return np.array_equal(achieved_goal, desired_goal)

    def _random_bits(self) -> np.ndarray:
        return self.np_random.integers(0, 2, self.bits, np.int8)

    def _observation(self) -> dict[str, np.ndarray]:
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}
