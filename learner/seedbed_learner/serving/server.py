"""Serving without the transport: arrays of rows in, actions out, unrolls to the feed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seedbed_learner import machine
from seedbed_learner.agents.interface import Agent, Queue, WindowReplay
from seedbed_learner.serving.policy import Acted, Joined, LanePolicy
from seedbed_learner.serving.unroll_builder import UnrollBuilder
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Intake
from seedbed_learner.unrolls import EXTRAS, OBSERVATION, Columns, Layout, join
from seedbed_protos import actor_pb2 as pb
from seedbed_protos import codec
from seedbed_protos.channel import ProtocolError
from seedbed_protos.rows import TERMINAL, Episodes, Rows

# Their arrays grow by half at a time, and are copied as they do.
_LANES_SHARE_OF_MEMORY = 0.4
_ROW_OVERHEAD_BYTES = 32
_NO_AGE = np.uint8(0)


@dataclass
class Request:
    slots: np.ndarray  # int [N], one per row
    rows: Rows


class Server:
    """Belongs to one thread."""

    def __init__(
        self,
        agent: Agent,
        policy: LanePolicy,
        layout: Layout,
        weights: WeightMailbox,
        feed: Intake,
        counters: Counters,
        on_episodes: Callable[[Episodes], None],
    ) -> None:
        self._spec, self._weights, self._feed, self._counters = agent.spec, weights, feed, counters
        self._on_episodes = on_episodes
        self._data = agent.data(agent.config)
        self._policy = policy
        self._builder = UnrollBuilder(layout)
        self._max_lane_memory = machine.memory_bytes() * _LANES_SHARE_OF_MEMORY
        self._lane_bytes = _lane_bytes(layout, agent.state_size)

    def join(self, envs: int) -> np.ndarray:
        lanes = len(self._policy.slots.in_use) + envs * self._spec.seats
        if lanes * self._lane_bytes > self._max_lane_memory:
            raise ProtocolError(
                f"{lanes:,} lanes would take {lanes * self._lane_bytes / 1e6:,.0f} MB, and the "
                f"learner gives them {self._max_lane_memory / 1e6:,.0f} MB; use fewer environments"
            )
        slots = self._policy.join(envs)
        self._builder.reserve(self._policy.slots.capacity)
        return slots

    def leave(self, slots: np.ndarray) -> None:
        self._deliver(self._builder.depart(slots))
        self._policy.slots.release(slots)

    def serve(self, requests: list[Request]) -> list[np.ndarray]:
        """The actions for each request, from one forward pass."""
        self._weights.collect()
        slots, rows = _merged(requests)
        acted = self._policy.act(slots, rows, self._counters.steps)
        steps = int(np.count_nonzero(rows.kind < TERMINAL))
        self._counters.steps += steps
        self._feed.acted(steps, len(rows))
        self._deliver(self._builder.append(slots, self._columns(rows, acted), acted.state))
        actions, start = [], 0
        for request in requests:
            actions.append(acted.action[start : start + len(request.slots)])
            start += len(request.slots)
            if request.rows.episodes is not None:
                self._on_episodes(request.rows.episodes)
        return actions

    def end_round(self, waiting: list[Request]) -> None:
        """Hand over all that was played. The waiting rows close it, and get actions later."""
        slots = np.zeros(0, np.intp)
        if waiting:
            slots, rows = _merged(waiting)
            acted = self._policy.consider(slots, rows, self._counters.steps)
            self._deliver(self._builder.append(slots, self._columns(rows, acted), acted.state))
        self._deliver(self._builder.cut(self._policy.slots.in_use, repeated=slots))

    def _deliver(self, unrolls: Columns | None) -> None:
        if unrolls:
            self._feed.add(unrolls)

    def _columns(self, rows: Rows, acted: Acted) -> Columns:
        """A scalar stands for a column that is the same in every row."""
        columns: dict[str, Any] = {OBSERVATION + name: part for name, part in rows.packed.items()}
        columns["kind"], columns["reward"], columns["action"] = (
            rows.kind,
            acted.reward,
            acted.action,
        )
        columns["cut"] = np.False_ if rows.cut is None else rows.cut
        oldest = self._spec.stack - 1
        columns["age"] = np.minimum(acted.age, oldest).astype(np.uint8) if oldest else _NO_AGE
        if rows.mask is not None:
            columns["mask"] = codec.pack(self._spec.mask_field, rows.mask)
        if not isinstance(self._data, WindowReplay):
            columns["previous_action"] = acted.previous_action
            columns |= {EXTRAS + name: extra for name, extra in acted.extras.items()}
        if isinstance(self._data, Queue):
            columns["version"] = np.int64(self._weights.version)
        return columns


def _lane_bytes(layout: Layout, state_size: int) -> int:
    """Roughly: its stack, its recurrent state and its open unroll, compressed frames aside."""
    fields = layout.spec.fields
    row = _ROW_OVERHEAD_BYTES + sum(field.nbytes for field in fields if field.codec == pb.CODEC_RAW)
    return (
        layout.spec.stack * sum(field.nbytes for field in fields)
        + 4 * state_size
        + layout.rows * row
    )


def _merged(requests: list[Request]) -> tuple[np.ndarray, Rows]:
    if len(requests) == 1:
        return requests[0].slots, requests[0].rows
    parts = [request.rows for request in requests]
    slots = np.concatenate([request.slots for request in requests])
    masks = [part.mask for part in parts if part.mask is not None]
    cuts = []
    if any(part.cut is not None for part in parts):
        cuts = [np.zeros(len(part), bool) if part.cut is None else part.cut for part in parts]
    return slots, Rows(
        lanes=slots,
        kind=np.concatenate([part.kind for part in parts]),
        reward=np.concatenate([part.reward for part in parts]),
        observation=Joined([part.observation for part in parts]),
        mask=np.concatenate(masks) if masks else None,
        cut=np.concatenate(cuts) if cuts else None,
        packed=join([part.packed for part in parts]),
    )
