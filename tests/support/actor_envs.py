"""Scripted environments for the actor's tests."""

import ctypes
import functools
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv


class Counter(gymnasium.Env):
    """Shows (episode, step, last action) in one reused array. An illegal action raises.

    Episodes last `length` steps, and end by termination and truncation in turn.
    """

    observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, length=3, reuse=True):
        self.length, self.reuse, self.state = length, reuse, np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.state if self.reuse else self.state.copy()
        self.state[:] = (0 if seed is not None else self.state[0] + 1), 0, 0
        return self.state, {"action_mask": self._mask()}

    def step(self, action):
        assert self.state[1] < self.length, "stepped after the end"
        assert self._mask()[action - 5], "illegal action"
        self.state[1:] = self.state[1] + 1, action
        episode, step, _ = map(int, self.state)
        if step < self.length:
            return self.state, float(action), False, False, {"action_mask": self._mask()}
        info = {"episode": episode, "name": "text", "vector": np.ones(2)}
        info |= {"won": True} if episode % 2 else {}
        return self.state, float(action), episode % 2 == 0, episode % 2 == 1, info

    def _mask(self):
        return (np.arange(3) != self.state[1] % 3).astype(np.int8)


def counters(mode, num_envs):
    # Gymnasium's own class does not copy final_obs before it resets.
    reuse = mode != AutoresetMode.SAME_STEP
    makers = [functools.partial(Counter, length, reuse) for length in range(1, num_envs + 1)]
    return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


for _mode in AutoresetMode:
    gymnasium.register(
        f"Counter{_mode.value}-v0", Counter, vector_entry_point=functools.partial(counters, _mode)
    )

_lengths = []


def counter_of_next_length(lengths):
    """Successive calls go through `lengths`."""
    _lengths[:] = _lengths or lengths
    return Counter(_lengths.pop(0))


class Faulty(gymnasium.Env):
    """Goes wrong in its second step. With `only`, just the copy that is built so-manyth does."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)
    built = 0

    def __init__(self, fault, only=None, note=None):
        self.fault = fault if only in (None, Faulty.built) else None
        Faulty.built += 1
        self.note = note

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(2), {"action_mask": [1, 1]}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == 2 else None
        if fault == "raise":
            raise OSError("the simulator is on fire")
        if fault == "segfault":
            segfault()
        if fault == "hang":
            helper = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
            with open(self.note, "a") as file:
                print(os.getpid(), helper.pid, file=file)
            while True:
                ctypes.PyDLL(None).sleep(1000)  # PyDLL keeps the GIL.
        observations = {"inf": [0, np.inf], "huge": [0, 1e300], "shape": [0, 0, 0], "none": None}
        reward = {"nan": np.nan, "rewards": np.zeros(2)}.get(fault, 0.0)
        info = {"action_mask": {"stuck": [0, 0], "mask": [1, 1, 1]}.get(fault, [1, 1])}
        return observations.get(fault, np.zeros(2)), reward, False, False, info

    def close(self):
        if self.fault == "raise":
            raise RuntimeError("cannot close either")


class Diary(gymnasium.Env):
    """Writes what happens to it to a file, and prints too."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, path):
        self.path = Path(path)
        self._write("built")
        print("a chatty environment")

    def reset(self, *, seed=None, options=None):
        self._write(f"seed {seed}")
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}

    def close(self):
        self._write(f"closed torch={'torch' in sys.modules} {os.environ.get('OMP_NUM_THREADS')}")

    def _write(self, line):
        with self.path.open("a") as file:
            print(line, file=file)


class Sampler(gymnasium.Env):
    """Returns samples of any space, and keeps them and the actions it is given."""

    def __init__(self, observation_space, action_space, observations, actions):
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = observations, actions

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
            self.observations.clear()
        return self._observe(), {}

    def step(self, action):
        self.actions.append(action)
        return self._observe(), 0.0, len(self.actions) % 3 == 0, False, {}

    def _observe(self):
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]


class Gambler(gymnasium.Env):
    """Shows draws from the global generators: one made when it was built, and two new ones."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.layout = random.random() + np.random.random()

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([self.layout, random.random(), np.random.normal()]), 0.0, False, False, {}


class Static(gymnasium.Env):
    """Large frames of noise, which do not compress."""

    observation_space = spaces.Box(0, 255, (512, 512, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._frame(), {}

    def step(self, action):
        self.time += 1
        return self._frame(), 0.0, self.time == 4, False, {}

    def _frame(self):
        return self.np_random.integers(0, 256, (512, 512, 3), np.uint8)


def segfault():
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def too_many_actions():
    return Sampler(spaces.Discrete(2), spaces.Discrete(10**6), [], [])


def broken():
    raise OSError("no licence server")


def needs_a_package():
    import a_package_that_is_not_installed  # noqa: F401


def not_an_env():
    return 42


class Relay(gymnasium.Env):
    """A step waits until a file has one byte for each earlier step of the process."""

    observation_space = action_space = spaces.Discrete(2)
    steps = 0

    def __init__(self, path):
        self.path = Path(path)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        deadline = time.monotonic() + 30
        while self.path.stat().st_size < Relay.steps:
            assert time.monotonic() < deadline, "the previous step's rows were held back"
            time.sleep(0.001)
        Relay.steps += 1
        return 0, 0.0, False, False, {}
