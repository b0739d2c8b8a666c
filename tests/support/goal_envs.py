"""Environments with the goal interface, and wrappers around them."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS = 5
_EPISODES = itertools.count(1)


class Ring(gymnasium.Env):
    """A walk round a ring, whose observation says which step of which episode it is.

    A goal is a cell, with the episode and the step at which it was reached; only the cell counts.
    It reuses its arrays and its info, and its methods are wrong for a batch.
    """

    def __init__(self, ends_at_goal=True, pit_chance=0.1, limit=9):
        self.ends_at_goal, self.pit_chance, self.limit = ends_at_goal, pit_chance, limit
        self.action_space = spaces.Discrete(3)
        box = spaces.Box(-1e6, 1e6, (3,), np.float64)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(keys, box))
        self._shown, self._info = {key: np.zeros(3) for key in keys}, {"cost": np.zeros(())}
        self.episodes = {}  # by number: each step's action, cell, cost and whether it fell

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode, (self._cell, self._goal) = (
            next(_EPISODES),
            self.np_random.permutation(CELLS)[:2],
        )
        self._steps = self.episodes[self._episode] = []
        return self._observation(), {}

    def step(self, action):
        self._cell = (self._cell + action - 1) % CELLS
        self._info["cost"][...] = self.np_random.integers(4)
        fell = self.np_random.random() < self.pit_chance
        self._steps.append((action, self._cell, float(self._info["cost"]), fell))
        seen = self._observation()
        asked = seen["achieved_goal"], seen["desired_goal"], self._info
        self._info["is_success"] = self._cell == self._goal
        ended = fell or (self.ends_at_goal and self._cell == self._goal)
        return (
            seen,
            Ring.compute_reward(self, *asked),
            ended,
            len(self._steps) == self.limit,
            self._info,
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 5 * np.array_equal(achieved_goal[0], desired_goal[0]) - float(info["cost"])

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends_at_goal and np.array_equal(achieved_goal[0], desired_goal[0])

    def _observation(self):
        self._shown["observation"][:] = self._cell, self._episode, len(self._steps)
        self._shown["achieved_goal"][:] = self._shown["observation"]
        self._shown["desired_goal"][:] = self._goal, 0, 0
        return self._shown


class WithoutRewardMethod(Ring):
    compute_reward = None


class EndsWithoutSaying(Ring):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class IgnoresItsArguments(Ring):
    compute_terminated = None

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, [self._goal], info)


class NaNForOtherGoals(Ring):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (
            np.nan if desired_goal[1] else super().compute_reward(achieved_goal, desired_goal, info)
        )


class MovesItsGoal(Ring):
    """The step that reaches a goal shows the next one."""

    def step(self, action):
        seen, *rest = super().step(action)
        if self._cell == self._goal:
            self._goal = seen["desired_goal"][0] = (self._goal + 2) % CELLS
        return seen, *rest


class Counter(gymnasium.Env):
    """Counts from 1 to 4, with goals that are plain integers of two different spaces."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        achieved_goal=spaces.Discrete(4, start=1), desired_goal=spaces.Discrete(9, start=-3)
    )

    def reset(self, *, seed=None, options=None):
        self._count = 1
        return {"achieved_goal": 1, "desired_goal": -3}, {}

    def step(self, action):
        self._count += 1
        return {"achieved_goal": self._count, "desired_goal": -3}, 0, False, self._count == 4, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return achieved_goal == desired_goal


def doubled_rewards(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def float32_observations(env):
    space = spaces.Dict(dict.fromkeys(env.observation_space, spaces.Box(-1e6, 1e6, (3,))))
    return gymnasium.wrappers.TransformObservation(
        env, lambda seen: {key: part.astype(np.float32) for key, part in seen.items()}, space
    )


def halved_observations(env):
    return gymnasium.wrappers.TransformObservation(
        env, lambda seen: {key: part / 2 for key, part in seen.items()}, env.observation_space
    )


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 1, *rest


class DeclaredBonus(Bonus):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.unwrapped.compute_reward(achieved_goal, desired_goal, info) + 1


class NeverEnds(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, *rest = self.env.step(action)
        return observation, reward, False, *rest
