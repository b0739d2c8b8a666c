"""Builds the buffer that an agent asks for."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from seedbed_learner.agents.interface import Agent, Queue, Rounds
from seedbed_learner.agents.layout import layout_of, windows_of
from seedbed_learner.agents.warmup import dummy_unroll
from seedbed_learner.buffers.base import Buffer, Replay
from seedbed_learner.buffers.device.replay import DeviceReplay
from seedbed_learner.buffers.device.shard import DeviceShard, slots_within
from seedbed_learner.buffers.host.remote_shard import RemoteShards
from seedbed_learner.buffers.host.replay import HostReplay
from seedbed_learner.buffers.host.shard import Shard
from seedbed_learner.buffers.queue import TrajectoryQueue
from seedbed_learner.buffers.replay import ReplayBuffer
from seedbed_learner.buffers.rollout import RolloutBuffer
from seedbed_learner.buffers.shards import HostShard
from seedbed_learner.config import ReplayConfig
from seedbed_learner.cuda.backend import Backend
from seedbed_learner.cuda.unpacking import DeviceUnpacker
from seedbed_learner.data.hindsight import without_goals
from seedbed_learner.data.unpacking import Unpacker
from seedbed_learner.data.unrolls import Layout
from seedbed_learner.system import machine
from seedbed_learner.system.wakeups import Wakeups
from seedbed_protos.channel import divide
from seedbed_protos.goals import GOALS_PER_STEP, goal_field
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

# Peak memory beside a host replay, measured with `dqn`: batches are copied on their way, and
# weights for gradients, the optimiser and checkpoints. Resuming also holds a checkpoint.
_BATCH_COPIES, _WEIGHT_COPIES, _RESUMING_WEIGHT_COPIES = 8, 20, 10
_RESUMING_BYTES = 20_000_000


def make_buffer(
    agent: Agent,
    config: ReplayConfig | None,
    backend: Backend,
    seed: int = 0,
    remote: RemoteShards | None = None,
    local_ranks: int = 1,
    is_resumed: bool = False,
    has_insert_thread: bool = False,
) -> Buffer:
    """`remote` takes the place of local shards. The `local_ranks` share this machine's memory."""
    data, batch_size = agent.data(agent.config), agent.config.batch_size
    layout = layout_of(agent)
    if config and config.hindsight:
        goal_field(layout.spec)  # or its refusal
        layout = replace(layout, goals=GOALS_PER_STEP)
    if isinstance(data, Queue):
        return TrajectoryQueue(_unpacker(agent, layout, backend), batch_size, data.max_lag)
    if isinstance(data, Rounds):
        return RolloutBuffer(_unpacker(agent, layout, backend), batch_size)
    assert config is not None
    rng, wakeups = np.random.default_rng(seed), Wakeups()
    replay = _device_replay(agent, layout, config, backend, rng, has_remote=remote is not None)
    if replay is None:
        shards = _host_shards(agent, layout, config, remote, wakeups, local_ranks, is_resumed)
        replay = HostReplay(shards, config, rng, batch_size, _unpacker(agent, layout, backend))
    return ReplayBuffer(agent, layout, replay, config.samples_per_step, wakeups, has_insert_thread)


def _unpacker(agent: Agent, layout: Layout, backend: Backend) -> Unpacker:
    return Unpacker(layout, agent.device) if backend.is_plain else DeviceUnpacker(layout, backend)


def _host_shards(
    agent: Agent,
    layout: Layout,
    config: ReplayConfig,
    remote: RemoteShards | None,
    wakeups: Wakeups,
    local_ranks: int,
    is_resumed: bool,
) -> Sequence[HostShard]:
    windows = windows_of(agent)
    row_bytes = sum(field.nbytes for field in layout.spec.fields)
    working = _BATCH_COPIES * agent.config.batch_size * (2 if windows else layout.rows) * row_bytes
    if (batch_bytes := working // _BATCH_COPIES) > machine.memory_bytes():
        raise SettingError(
            f"A batch of {agent.config.batch_size:,} takes {batch_bytes / 1e6:,.0f} MB, and the "
            f"machine has {machine.memory_bytes() / 1e6:,.0f}. Lower --agent.batch-size."
        )
    if remote:
        return remote.connect(layout, windows, config.capacity, config.max_bytes, wakeups, working)
    weight_bytes = sum(parameter.nbytes for parameter in agent.network.parameters())
    working += _WEIGHT_COPIES * weight_bytes
    if not is_resumed:  # so that a replay that fits now is not refused on resuming
        working += _RESUMING_WEIGHT_COPIES * weight_bytes + _RESUMING_BYTES
    max_bytes = machine.replay_bytes(config.max_bytes, local_ranks, working=working)
    max_bytes //= config.shards
    capacities = divide(config.capacity, config.shards)
    return [Shard(layout, windows, capacity, max_bytes) for capacity in capacities]


def _device_replay(
    agent: Agent,
    layout: Layout,
    config: ReplayConfig,
    backend: Backend,
    rng: np.random.Generator,
    has_remote: bool,
) -> Replay | None:
    """None if the replay belongs on the host."""
    if has_remote and config.storage == "device":
        raise SettingError(
            "--replay.storage device keeps the replay in this learner, so it cannot go with "
            "remote shards. Use --replay.storage auto."
        )
    if has_remote or config.storage == "host" or backend.is_plain:
        return None
    windows, example = windows_of(agent), dummy_unroll(agent) | without_goals(layout, 1)
    room = backend.spare_bytes(config.max_bytes)
    try:
        slots = slots_within(room, layout, windows, example, config.capacity)
        shard = DeviceShard(backend, layout, windows, example, config.capacity, slots)
        replay = DeviceReplay(shard, config, rng, agent.config.batch_size)
    except (SettingError, torch.OutOfMemoryError):  # another process may have taken the room
        if config.storage == "device":
            raise
        logger.info("The replay does not fit on the device, so it stays on the host")
        return None
    logger.info(f"The replay takes {shard.reserved_bytes / 1e6:,.0f} MB of the device")
    return replay
