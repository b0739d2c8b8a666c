"""An environment whose score a sweep's test knows beforehand."""

import gymnasium
from gymnasium.spaces import Discrete


class Salary(gymnasium.Env):
    """One step, which pays `pay` whatever the action. A negative one cannot be paid."""

    observation_space = Discrete(2)
    action_space = Discrete(2)

    def __init__(self, pay=1.0):
        print("A line from the environment")
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if self.pay < 0:
            raise ValueError("the till is empty")
        return 1, self.pay, True, False, {}
