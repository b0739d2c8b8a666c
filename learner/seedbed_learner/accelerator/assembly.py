"""Builds the GPU path's parts, and decides what of them is captured."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property

import numpy as np
import torch
from torch import nn

from seedbed_learner.accelerator.backend import Backend, CudaBackend
from seedbed_learner.accelerator.feed import DeviceReplayFeed
from seedbed_learner.accelerator.graphs import Graphs
from seedbed_learner.accelerator.policy import DevicePolicy, lane_bytes
from seedbed_learner.accelerator.rehearsal import (
    blank_batch,
    blank_unroll,
    same_random_state,
    undone,
)
from seedbed_learner.accelerator.trainer import DeviceTrainer
from seedbed_learner.accelerator.unpacking import DeviceUnpacker
from seedbed_learner.accelerator.weights import StreamMailbox
from seedbed_learner.agents.built_in import BuiltInAgent
from seedbed_learner.agents.catalogue import BUILT_IN
from seedbed_learner.agents.interface import Agent
from seedbed_learner.config import ReplayConfig, Settings
from seedbed_learner.networks.modes import static
from seedbed_learner.networks.torsos import UserTorso
from seedbed_learner.replay.device_replay import DeviceReplay
from seedbed_learner.replay.device_shard import DeviceShard, slots_within
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.assembly import Connector, Parts, layout_of, windows_of
from seedbed_learner.training.feeds import Feed
from seedbed_learner.unrolls import Columns
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

# Actors may join at any time, so lanes get more room than the run asks for.
_LANES_SHARE_OF_DEVICE = 0.025
_MAX_RESERVED_LANES = 1 << 18


def choose_backend(device: torch.device, settings: Settings) -> Backend | None:
    """None is the plain path. With streams, timing would decide which weights act."""
    if device.type == "cuda" and not settings.run.deterministic:
        return CudaBackend(device)
    return Backend(device) if settings.replay and settings.replay.storage == "device" else None


def choose_parts(agent: Agent, settings: Settings, updates: int) -> Parts:
    if backend := choose_backend(agent.device, settings):
        return DeviceParts(agent, settings, updates, backend)
    return Parts(agent, settings, updates)


class DeviceParts(Parts):
    """Everything is captured while it is built, when no other thread uses the device."""

    def __init__(self, agent: Agent, settings: Settings, updates: int, backend: Backend) -> None:
        self._backend, self._layout = backend, layout_of(agent)
        # A user's Python may do something new at any call, which a graph would silently ignore.
        is_ours = settings.agent_name in BUILT_IN and not any(
            isinstance(module, UserTorso) for module in agent.network.modules()
        )
        self._captures = backend.captures and is_ours
        # Vectors would lose precision, for networks too small to gain from it.
        if backend.has_bfloat16 and is_ours and all(field.is_image for field in agent.spec.fields):
            assert isinstance(agent, BuiltInAgent)
            agent.use_bfloat16()
        super().__init__(agent, settings, updates)
        self.weights = StreamMailbox(agent.network, updates, backend)
        if backend.captures and not is_ours:
            backend.warn_of_eager("your own agent or torso is never captured")
        elif backend.captures and settings.run.learners > 1:
            backend.warn_of_eager("with several learners, only inference is captured")
        elif backend.captures:
            self._capture_update()

    def policy(self, network: nn.Module, greedy: bool) -> DevicePolicy:
        agent, settings = self._agent, self._settings
        lanes = (settings.eval.episodes if greedy else settings.run.envs) * agent.spec.seats
        if self._captures and not greedy:
            room = int(self._backend.spare_bytes() * _LANES_SHARE_OF_DEVICE)
            lanes = max(lanes, min(room // max(lane_bytes(agent), 1), _MAX_RESERVED_LANES))
        policy = DevicePolicy(agent, network, greedy, self._backend, lanes)
        if self._captures:
            with same_random_state(agent.device):
                policy.capture()
        return policy

    def feed(self, rng: np.random.Generator, remote: Sequence[Connector], neighbours: int) -> Feed:
        config = self._settings.share()[1]
        if config and (shard := self._device_shard(config, bool(remote))):
            with same_random_state(self._agent.device):
                replay = DeviceReplay(shard, config, rng, self._agent.config.batch_size)
            logger.info(f"The replay takes {shard.reserved_bytes / 1e6:,.0f} MB of the device")
            return DeviceReplayFeed(self._agent, self._layout, replay, config.samples_per_step)
        feed = super().feed(rng, remote, neighbours)
        feed.unpacker = DeviceUnpacker(self._layout, self._backend)
        return feed

    def trainer(self, feed: Feed, counters: Counters, prefetcher: Executor | None) -> DeviceTrainer:
        if isinstance(feed, DeviceReplayFeed):
            prefetcher = None  # its draws are only launched, so there is nothing to overlap
        return DeviceTrainer(self._agent, feed, self.weights, counters, prefetcher, self._backend)

    def serve_on_this_thread(self) -> None:
        self._backend.serve_on_this_thread()

    @cached_property
    def _blank(self) -> Columns:
        return blank_unroll(self._agent, self.weights.network, self._layout)

    def _capture_update(self) -> None:
        agent, windows = self._agent, windows_of(self._agent)
        assert isinstance(agent, BuiltInAgent)
        graphs = agent.runner = Graphs(self._backend)
        widths = agent.batch_widths(self._settings.run.envs * agent.spec.seats)
        with undone(agent), graphs.capturing(), static():
            for width in reversed(widths):  # the narrower then reuse its memory
                agent.update(
                    blank_batch(self._layout, windows, self._blank, width, agent.device), 0
                )

    def _device_shard(self, config: ReplayConfig, has_remote: bool) -> DeviceShard | None:
        if has_remote and config.storage == "device":
            raise SettingError(
                "--replay.storage device keeps the replay in this learner, so it cannot go with "
                "remote shards. Use --replay.storage auto."
            )
        if has_remote or config.storage == "host":
            return None
        layout, windows = self._layout, windows_of(self._agent)
        room = self._backend.spare_bytes(config.max_bytes)
        try:
            slots = slots_within(room, layout, windows, self._blank, config.capacity)
        except SettingError:
            if config.storage == "device":
                raise
            logger.info("The replay does not fit on the device, so it stays on the host")
            return None
        return DeviceShard(self._backend, layout, windows, self._blank, config.capacity, slots)
