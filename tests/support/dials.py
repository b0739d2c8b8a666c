"""Tasks of discrete choices, for an agent that takes only continuous actions."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import result_envs
import scaled_envs
import tasks


class Dial(gymnasium.ActionWrapper):
    """A number from 2 to 10, in which each choice has an equal stretch."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = Box(2, 10, (1,), np.float32)

    def action(self, action):
        assert self.action_space.contains(action)
        choices = int(self.env.action_space.n)
        return min(int((action[0] - 2) / 8 * choices), choices - 1)


def fitted(agent, env_id):
    """The id of the task in a form that the agent can play."""
    return f"dials:{env_id.rpartition(':')[2]}" if agent == "sac" else env_id


def _with_dial(task):
    return lambda **kwargs: Dial(task(**kwargs))


Band = _with_dial(scaled_envs.Band)
Contexts = _with_dial(scaled_envs.Contexts)
DelayedReward = _with_dial(tasks.DelayedReward)
Inventory = _with_dial(scaled_envs.Inventory)
Lamps = _with_dial(scaled_envs.Lamps)
TimeLimit = _with_dial(tasks.TimeLimit)
Wage = _with_dial(result_envs.Wage)
