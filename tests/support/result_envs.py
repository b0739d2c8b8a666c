"""Environments for the tests of evaluation, videos and export."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Remembers every action, in any space, and shows random observations from any other."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    actions = []  # noqa: RUF012

    def __init__(self, observe="vector", act="masked", render_mode=None):
        self.render_mode = render_mode
        self.observation_space, self.action_space = OBSERVATIONS[observe](), ACTIONS[act]()
        self.info = {"action_mask": np.array([1, 0, 1, 1])} if act == "masked" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        print("An environment may print.")
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.time += 1
        return (
            self.observation_space.sample(),
            self.np_random.normal(),
            self.time == 20,
            False,
            self.info,
        )

    def render(self):
        """Of odd sides, and as bright as the episode is old."""
        return np.full((401, 31, 3), 10 * self.time, np.uint8)


class Wage(gymnasium.Env):
    """One step, which pays 1,000 or 3,000 as the observation says, whatever the action."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = int(self.np_random.integers(2))
        return self.level, {}

    def step(self, action):
        return self.level, 1_000.0 + 2_000 * self.level, True, False, {}


class Forbidden(gymnasium.Env):
    """Two steps. The best legal action pays 0.5; the mask is in a Dict, and hides a random one."""

    observation_space = spaces.Dict(time=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observation(), {}

    def step(self, action):
        assert self.mask[action]
        reward, self.time = 0.5 * (action == np.flatnonzero(self.mask)[-1]), self.time + 1
        return self._observation(), reward, self.time == 2, False, {}

    def _observation(self):
        self.mask = np.int8(np.arange(3) != self.np_random.integers(3))
        return {"time": self.time, "action_mask": self.mask}


OBSERVATIONS = {
    "vector": lambda: spaces.Box(-1, 1, (3,)),
    "category": lambda: spaces.Discrete(5, start=-2),
    "mixed": lambda: spaces.Dict(
        pixels=spaces.Box(0, 255, (12, 12, 3), np.uint8),
        codes=spaces.Box(-1, 2, (2, 9, 9), np.int8),
        stretched=spaces.Box(0, 99, (10, 10, 1), np.int16),
        depth=spaces.Box(0, 999, (10, 10, 1), np.uint16),
        grey=spaces.Box(0, 1, (16, 16), bool),
        nested=spaces.Tuple([spaces.MultiDiscrete([3, 4], start=[1, -1]), spaces.MultiBinary(3)]),
        table=spaces.Box(-1, 1, (2, 2), np.float64),
    ),
}
ACTIONS = {
    "masked": lambda: spaces.Discrete(4),
    "offset": lambda: spaces.Discrete(4, start=-1),
    "grid": lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    "box": lambda: spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf])),
    "bounded": lambda: spaces.Box(np.float32([2, -0.1]), np.float32([10, 0.3])),
}
