"""Builds the feed that an agent asks for, and the other parts that depend on the device."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np
from torch import nn

from seedbed_learner import machine
from seedbed_learner.agents.interface import Agent, Queue, Rounds, UnrollReplay, WindowReplay
from seedbed_learner.config import ReplayConfig, Settings
from seedbed_learner.replay.handles import LocalShard, ShardHandle
from seedbed_learner.replay.shard import Shard
from seedbed_learner.replay.shard_service import opening
from seedbed_learner.replay.sharded import ShardedReplay
from seedbed_learner.replay.windows import Windows
from seedbed_learner.serving.policy import LanePolicy
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Feed, QueueFeed, ReplayFeed, RoundFeed
from seedbed_learner.training.trainer import Trainer
from seedbed_learner.unrolls import Layout
from seedbed_protos import replay_pb2
from seedbed_protos.channel import divide

Connector = Callable[[replay_pb2.Request], ShardHandle]


class Parts:
    """The plain path, which works on any device. A GPU has a faster one, in `accelerator`."""

    def __init__(self, agent: Agent, settings: Settings, updates: int) -> None:
        self._agent, self._settings = agent, settings
        self.weights = WeightMailbox(agent.network, updates)

    def policy(self, network: nn.Module, greedy: bool) -> LanePolicy:
        return LanePolicy(self._agent, network, greedy)

    def feed(self, rng: np.random.Generator, remote: Sequence[Connector], neighbours: int) -> Feed:
        return make_feed(self._agent, self._settings.share()[1], rng, remote, neighbours)

    def trainer(self, feed: Feed, counters: Counters, prefetcher: Executor | None) -> Trainer:
        return Trainer(self._agent, feed, self.weights, counters, prefetcher)

    def serve_on_this_thread(self) -> None:
        """Called once all the parts are built."""


def windows_of(agent: Agent) -> Windows | None:
    data = agent.data(agent.config)
    if isinstance(data, WindowReplay):
        return Windows(agent.config.discount, data.reward_clip)
    return None


def layout_of(agent: Agent) -> Layout:
    data, length = agent.data(agent.config), agent.config.unroll_length
    if isinstance(data, WindowReplay):
        return Layout(agent.spec, length, lookahead=data.n_step)
    if isinstance(data, UnrollReplay):
        return Layout(agent.spec, length, data.burn_in, data.lookahead, agent.state_size)
    return Layout(agent.spec, length, state_size=agent.state_size)


def make_feed(
    agent: Agent,
    config: ReplayConfig | None,
    rng: np.random.Generator,
    remote: Sequence[Connector] = (),
    neighbours: int = 1,
) -> Feed:
    """Remote shards, if there are any, take the place of the learner's own.

    `neighbours` is the number of learners on this machine, this one included.
    """
    data, layout = agent.data(agent.config), layout_of(agent)
    if isinstance(data, Queue):
        return QueueFeed(agent, layout, data.max_lag)
    if isinstance(data, Rounds):
        return RoundFeed(agent, layout)
    assert config is not None
    windows = windows_of(agent)
    shards: list[ShardHandle]
    if remote:
        max_bytes = config.max_bytes and config.max_bytes // len(remote)
        shares = zip(remote, divide(config.capacity, len(remote)), strict=True)
        shards = [
            connect(opening(layout, windows, capacity, max_bytes)) for connect, capacity in shares
        ]
    else:
        max_bytes = machine.replay_bytes(config.max_bytes, neighbours) // config.shards
        capacities = divide(config.capacity, config.shards)
        shards = [
            LocalShard(Shard(layout, windows, capacity, max_bytes)) for capacity in capacities
        ]
    return ReplayFeed(agent, layout, ShardedReplay(shards, config, rng), config.samples_per_step)
