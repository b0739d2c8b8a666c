"""Environments for the tests of learning, beside the probes in tasks.py."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class HiddenArm(gymnasium.Env):
    """Two pulls. Only the first one's reward tells which of the two arms pays."""

    observation_space = Discrete(3)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.arm = 0, int(self.np_random.integers(2))
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, float(action == self.arm), self.time == 2, False, {}


class Majority(gymnasium.Env):
    """One step. Three fields vote on the action that pays. Ignoring one averages 0.75 at best."""

    observation_space = Dict(
        image=Box(0, 255, (8, 8, 3), np.uint8), switch=Discrete(2), level=Box(-1, 1, ())
    )
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=3)
        return self._observation(), {}

    def step(self, action):
        return self._observation(), float(action == self.bits.sum() // 2), True, False, {}

    def _observation(self):
        image = np.zeros((8, 8, 3), np.uint8)
        image[:, :, self.bits[0]] = 255
        level = np.array(2 * self.bits[2] - 1, np.float32)
        return {"image": image, "switch": int(self.bits[1]), "level": level}


class Noise(gymnasium.Env):
    """Random colour images, with random rewards."""

    action_space = Discrete(3)

    def __init__(self, side):
        self.observation_space = Box(0, 255, (side, side, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._image(), {}

    def step(self, action):
        return self._image(), self.np_random.normal(), self.np_random.random() < 0.1, False, {}

    def _image(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
