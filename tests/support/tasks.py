"""Small environments whose right answers are known."""

import os
import random
import signal
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class TimeLimit(gymnasium.Env):
    """Action 0 pays 1 and is cut off by a time limit; action 1 pays 3 and ends the episode.

    At a discount of 0.9, action 0 is worth 10, but only to an agent that bootstraps.
    """

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 3.0 if action else 1.0, bool(action), not action, {}


class DelayedReward(gymnasium.Env):
    """Only the first action counts. One pays 0.3 at once, the other 1 seven steps later."""

    observation_space = Discrete(16)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        if self.time == 1:
            self.patient = int(action)
        reward = float(self.time == 7) if self.patient else 0.3 * (self.time == 1)
        return 2 * self.time + self.patient, reward, self.time == 7, False, {}


class Cue(gymnasium.Env):
    """Shows a cue, then blanks, then asks for it. Guessing averages 0.5."""

    observation_space = Discrete(4)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        self.time += 1
        is_answer = self.time == 4
        return (
            3 if self.time == 3 else 2,
            float(is_answer and action == self.cue),
            is_answer,
            False,
            {},
        )


class Ledger(gymnasium.Env):
    """All of an episode follows from its key, so any sample of it can be checked on its own."""

    observation_space = Dict(tag=Box(0, 1e6, (2,)), image=Box(0, 255, (1, 32, 32), np.uint8))
    action_space = Discrete(3)

    @staticmethod
    def length(key):
        return 1 + key % 23

    @staticmethod
    def terminates(key):
        return key % 2 == 0

    @staticmethod
    def reward(key, time):
        return float((key * time) % 7 - 3)

    @staticmethod
    def image(key, time):
        return (np.arange(1024) // 8 * key + time).astype(np.uint8).reshape(1, 32, 32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.key, self.time = int(self.np_random.integers(1, 10**6)), 0
        return self._observation(), {}

    def step(self, action):
        assert action == (self.key + self.time) % 3, "an action went to the wrong lane"
        self.time += 1
        is_over, terminates = self.time == self.length(self.key), self.terminates(self.key)
        ending = is_over and terminates, is_over and not terminates
        return self._observation(), self.reward(self.key, self.time), *ending, {"length": self.time}

    def _observation(self):
        return {
            "tag": np.array([self.key, self.time], np.float32),
            "image": self.image(self.key, self.time),
        }


class Troubled(gymnasium.Wrapper):
    """CartPole, with some `trouble` from the 30th step on."""

    def __init__(self, trouble):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.trouble, self.steps = trouble, 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps >= 30:
            if self.trouble == "raise":
                raise RuntimeError("the simulator lost its licence")
            if self.trouble == "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            if self.trouble == "nan":
                reward = float("nan")
            if self.trouble == "jitter" and random.SystemRandom().random() < 0.02:
                time.sleep(random.SystemRandom().random() * 0.02)
            time.sleep({"slow": 0.02, "hang": 3_600}.get(self.trouble, 0))
        return observation, reward, *rest


def cartpole_of_this_host():
    """Stands for a module that is at another version on one machine."""
    return gymnasium.make("Acrobot-v1" if os.environ.get("CARTPOLE_IS_ACROBOT") else "CartPole-v1")


class Corners(gymnasium.Env):
    """One step: is the bright patch at the top left or the bottom right?"""

    action_space = Discrete(2)

    def __init__(self, shape):
        self.observation_space = Box(0, 255, tuple(shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner = int(self.np_random.integers(2))
        shape = self.observation_space.shape
        side = shape[1]
        image = np.zeros((side, side, 3), np.uint8)
        image[: side // 2, : side // 2, 0] = 255
        image = image[::-1, ::-1] if self.corner else image
        self.image = (image.transpose(2, 0, 1) if shape[0] == 3 else image).copy()
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.corner), True, False, {ODD_KEY: 1.0}


ODD_KEY = '=cmd|"a",b\n<script>[bold]{x}'
