"""Plays `Ring` through the real group, wire, serving path and replay, beside a slow twin."""

import numpy as np
import pytest
import torch

from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.registry import make_group
from seedbed_learner.agents.interface import Agent, AgentConfig, Decision, Update, WindowReplay
from seedbed_learner.buffers.factory import make_buffer
from seedbed_learner.config import ReplayConfig
from seedbed_learner.cuda.backend import PlainBackend
from seedbed_learner.inference.policy import LanePolicy
from seedbed_learner.inference.rows import Request
from seedbed_learner.inference.server import InferenceServer
from seedbed_learner.parameters import ParameterStore
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.telemetry.scores import Scores
from seedbed_protos.rows import RowDecoder, encode_rows

DISCOUNT = 0.9


class Wanderer(Agent):
    def __init__(self, config, spec, data, seed):
        super().__init__(config, spec, torch.device("cpu"))
        self.network, self._data = torch.nn.Linear(1, 1), data
        self._generator = torch.Generator().manual_seed(seed)

    def data(self, config):
        return self._data

    def act(self, network, acting):
        return Decision(torch.randint(3, acting.inputs.first.shape, generator=self._generator))

    def update(self, batch, steps):
        return Update({})


class GoalAuditor(Agent):
    """For whole runs on `Ring`: raises if a window does not fit its own goal."""

    def __init__(self, config, spec, device):
        super().__init__(config, spec, device)
        self.network, self.swapped, self.seen = torch.nn.Linear(1, 1), 0, 0

    @classmethod
    def data(cls, config):
        return WindowReplay()

    def act(self, network, acting):
        return Decision(torch.randint(3, acting.inputs.first.shape))

    def update(self, batch, steps):
        goal, outcome = batch.observation["desired_goal"], batch.next_observation["observation"]
        is_swapped, is_reached = goal[:, 1] > 0, outcome[:, 0] == goal[:, 0]
        assert torch.equal(goal, batch.next_observation["desired_goal"])
        assert ((goal[:, 1] == outcome[:, 1]) & (goal[:, 2] >= outcome[:, 2]))[is_swapped].all()
        assert torch.equal(batch.reward > 0, is_reached)
        assert not batch.discount[is_reached].any()
        self.swapped, self.seen = self.swapped + int(is_swapped.sum()), self.seen + len(goal)
        return Update({"swapped": self.swapped / self.seen}, torch.rand(len(goal)))


class GoalBench:
    def __init__(
        self, seed=0, *, env="Ring", wrappers=(), stack=1, length=4, n_step=1, clip=0,
        batch_size=500, replay=None, **kwargs,
    ):  # fmt: skip
        wrappers = tuple(f"goal_envs:{name}" for name in wrappers)
        self._config = EnvConfig(f"goal_envs:{env}", kwargs, wrappers, stack)
        self._seed, self._n_step, self._clip = seed, n_step, clip
        spec = make_group(self._config, 1).spec
        config = AgentConfig(batch_size=batch_size, discount=DISCOUNT, unroll_length=length)
        self.agent = Wanderer(config, spec, WindowReplay(n_step, clip), seed)
        self.backend, self.counters = PlainBackend(self.agent.device), Counters()
        self.replay = ReplayConfig(**{"min_size": 1, "hindsight": 0.8} | (replay or {}))
        self.buffer = make_buffer(self.agent, self.replay, self.backend, seed)
        parameters = ParameterStore(self.agent.network, self.backend)
        policy = LanePolicy(self.agent, parameters.network, greedy=False)
        self._server = InferenceServer(policy, parameters, self.counters, self.buffer)
        self._envs, self._scores = [], Scores(self.counters)

    def play(self, turns, groups=(2, 1), leaves=True):
        """The groups' rows are served together. Leaving cuts off their episodes."""
        hindsight, spec = self.buffer.layout.hindsight, self.agent.spec
        built = [make_group(self._config, envs, hindsight=hindsight) for envs in groups]
        slots = [self._server.join(envs) for envs in groups]
        decoders = [RowDecoder(spec, envs, hindsight=hindsight) for envs in groups]
        self._envs += [adapter.env.unwrapped for group in built for adapter in group._adapters]
        self._seed += len(groups)
        rows = [group.reset(self._seed + index) for index, group in enumerate(built)]
        for turn in range(turns):
            sent = [
                each.decode(encode_rows(spec, own))
                for each, own in zip(decoders, rows, strict=True)
            ]
            requests = [
                Request(own[each.lanes], each) for own, each in zip(slots, sent, strict=True)
            ]
            actions = self._server.serve(requests)
            for each in sent:
                if each.episodes:
                    self._scores.add_episodes(each.episodes)
            if turn < turns - 1:
                rows = [group.step(own) for group, own in zip(built, actions, strict=True)]
        for own in slots if leaves else ():
            self._server.leave(own)
        return self

    @property
    def episodes(self):
        return {number: steps for env in self._envs for number, steps in env.episodes.items()}

    def check(self, batch, reward_of=lambda reward: reward, part=10**9):
        """Each window against a walk through its episode.

        Returns the episode, step and goal's step of each, where the last is 0 for the real goal.
        """
        episodes, ends_at_goal, found = self.episodes, self._envs[0].ends_at_goal, []
        for item, seen in enumerate(batch.observation["observation"][:, -2:].tolist()):
            episode, time = map(int, seen)
            goal = batch.observation["desired_goal"][item, -3:].tolist()
            if (key := (episode, time, int(goal[2]))) not in found:
                steps = episodes[episode]
                if goal[1]:
                    steps = steps[: (time // part + 1) * part]
                    assert goal[1] == episode
                    assert time < goal[2] <= len(steps)
                    assert goal[0] == steps[int(goal[2]) - 1][1]
                assert batch.action[item] == steps[time][0]
                total, discount, end = 0.0, 1.0, time
                for _, cell, cost, fell in steps[time : time + self._n_step]:
                    reward, clip = reward_of(5 * (cell == goal[0]) - cost), self._clip or np.inf
                    total += discount * np.clip(reward, -clip, clip)
                    discount, end = discount * DISCOUNT, end + 1
                    if fell or (ends_at_goal and cell == goal[0]):
                        discount = 0
                        break
                assert batch.reward[item].item() == pytest.approx(total, abs=1e-5)
                assert batch.discount[item].item() == pytest.approx(discount)
                assert batch.next_observation["observation"][item, -2:].tolist() == [episode, end]
                for side, at in ((batch.observation, time), (batch.next_observation, end)):
                    depth = self.agent.spec.stack
                    frames = min(depth, at + 1)
                    expected = [0, 0, 0] * (depth - frames) + goal * frames
                    assert side["desired_goal"][item].tolist() == expected
                    assert torch.equal(side["achieved_goal"][item], side["observation"][item])
            found.append(key)
        return found
