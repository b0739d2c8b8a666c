"""Scripted PettingZoo games for the actor's tests."""

from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Dropouts(ParallelEnv):
    """Seat k sees the time, earns k + 1 a step, and leaves after k + 1 steps; the last runs out."""

    metadata = {"name": "dropouts"}  # noqa: RUF012
    render_mode = None

    def __init__(self, uneven=False, farewell=True):
        self.possible_agents = ["a", "b", "c"]
        self.uneven, self.farewell = uneven, farewell

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return spaces.Discrete(4 if self.uneven and agent == "c" else 3)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert actions == {agent: "abc".index(agent) for agent in self.agents}
        self.time += 1
        acted, self.agents = self.agents, self.agents[1:]
        return (
            dict.fromkeys(acted if self.farewell else self.agents, self.time),
            {agent: "abc".index(agent) + 1 for agent in acted},
            {agent: agent == acted[0] != "c" for agent in acted},
            {agent: agent == acted[0] == "c" for agent in acted},
            {agent: {} for agent in acted},
        )


class FalseStarts(Dropouts):
    """So many resets in a row leave the game over before it has begun."""

    def __init__(self, count):
        super().__init__()
        self.count, self.resets = count, 0

    def reset(self, seed=None, options=None):
        result = super().reset(seed, options)
        self.resets += 1
        if self.resets % (self.count + 1):
            self.agents = []
        return result


def dropouts_in_turns():
    return parallel_to_aec(Dropouts())
