"""The three ways from serving to the trainer: a replay, a queue and rounds.

A feed also says when actions must be held, which is the only flow control in the system.
"""

import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seedbed_learner import unrolls as unroll
from seedbed_learner.agents.interface import Agent, WindowReplay
from seedbed_learner.batches import Sequences, Transitions
from seedbed_learner.replay.sharded import ShardedReplay
from seedbed_learner.training.limiter import RateLimiter
from seedbed_learner.unpacking import Unpacker, to_sequences
from seedbed_learner.unrolls import Columns, Layout

UNLIMITED = sys.maxsize


@dataclass
class Drawn:
    batch: Transitions | Sequences
    samples: int  # the steps in it
    source: Columns  # what it was unpacked from
    version: float | None = None  # if known: the mean number of updates behind the acting weights
    # If the device drew it: what stands in for `source` there, with the true count of `samples`.
    receipt: dict[str, Tensor] | None = None


class Intake(ABC):
    """The side of a feed that serving sees."""

    @abstractmethod
    def room(self) -> int:
        """How many more rows may get actions; zero or less holds them."""

    @abstractmethod
    def acted(self, steps: float, rows: int) -> None: ...

    @abstractmethod
    def add(self, unrolls: Columns) -> None: ...

    def trainer_is_behind(self) -> bool:
        """If so, an action that comes later costs nothing. It ends with no help from serving."""
        return False

    def round_is_full(self) -> bool:
        """If so, serving flushes every lane and calls `close_round`."""
        return False

    def close_round(self) -> None:
        raise TypeError("this feed has no rounds")


class Feed(Intake):
    def __init__(self, agent: Agent, layout: Layout) -> None:
        self.layout = layout
        self.unpacker = Unpacker(layout, agent.device)
        self._agent = agent
        self._batch_size: int = agent.config.batch_size
        self.work = threading.Event()  # set whenever the trainer may have something new to do

    @abstractmethod
    def can_draw(self) -> bool: ...

    @abstractmethod
    def draw(self, steps: int) -> Drawn | None:
        """None if a shard was lost meanwhile."""

    @abstractmethod
    def trained(self, drawn: Drawn, priorities: np.ndarray | None) -> None:
        """Called once the update's weights are published."""

    def owes_update(self) -> bool:
        return True

    def _sequences(self, unrolls: Columns) -> Drawn:
        is_step = self.layout.owned_steps(unrolls["kind"])
        drawn = Drawn(self.unpacker.sequences(unrolls), int(is_step.sum()), unrolls)
        if "version" in unrolls:
            drawn.version = unrolls["version"][:, self.layout.prefix : -1].mean(where=is_step)
        return drawn


class ReplayFeed(Feed):
    def __init__(
        self, agent: Agent, layout: Layout, replay: ShardedReplay, samples_per_step: float
    ) -> None:
        super().__init__(agent, layout)
        self.replay = replay
        self._draws_windows = isinstance(agent.data(agent.config), WindowReplay)
        batch_samples = self._batch_size * (1 if self._draws_windows else layout.length)
        self._limiter = RateLimiter(samples_per_step, batch_samples)

    def room(self) -> int:
        if self._limiter.holds_actions and self.can_draw():
            self.work.set()  # a remote shard's answer can make the replay ready unannounced
            return 0
        return UNLIMITED if self.replay.accepts else 0

    def trainer_is_behind(self) -> bool:
        is_behind = self._limiter.is_behind and self.can_draw()
        if is_behind and not self.work.is_set():
            self.work.set()  # as in `room`: it may have slept since the replay was not ready
        return is_behind

    def acted(self, steps: float, rows: int) -> None:
        if self.can_draw():
            self._limiter.steps += steps
            if self.owes_update():
                self.work.set()

    def add(self, unrolls: Columns) -> None:
        priorities = None
        if not self._draws_windows and "masses" not in unrolls:
            blind = to_sequences(self.layout, unrolls, torch.device("cpu"), observations=False)
            with torch.no_grad():
                priorities = self._agent.first_priorities(blind)
        self.replay.insert(unrolls, None if priorities is None else priorities.numpy())

    def can_draw(self) -> bool:
        return self.replay.is_ready

    def owes_update(self) -> bool:
        return self._limiter.owes_batch

    def draw(self, steps: int) -> Drawn | None:
        items = self.replay.draw(self._batch_size, steps)
        if items is None:
            return None
        if not self._draws_windows:
            return self._sequences(items)
        return Drawn(self.unpacker.transitions(items), self._batch_size, items)

    def trained(self, drawn: Drawn, priorities: np.ndarray | None) -> None:
        self._limiter.samples += drawn.samples
        if priorities is not None:
            self.replay.set_priorities(drawn.source, priorities)


class QueueFeed(Feed):
    def __init__(self, agent: Agent, layout: Layout, max_lag: int) -> None:
        super().__init__(agent, layout)
        self._max_waiting = max_lag * self._batch_size
        self._parts: deque[Columns] = deque()  # serving appends, and one drawer at a time pops
        self._added = self._drawn = 0  # unrolls; each count has one writer

    def room(self) -> int:
        return 0 if self._added - self._drawn >= self._max_waiting else UNLIMITED

    def acted(self, steps: float, rows: int) -> None:
        """Only finished unrolls count here."""

    def add(self, unrolls: Columns) -> None:
        self._parts.append(unrolls)
        self._added += unroll.count(unrolls)
        if self.can_draw():
            self.work.set()

    def can_draw(self) -> bool:
        return self._added - self._drawn >= self._batch_size

    def draw(self, steps: int) -> Drawn:
        parts, missing = [], self._batch_size
        while missing:
            part = self._parts.popleft()
            if unroll.count(part) > missing:
                self._parts.appendleft(unroll.select(part, slice(missing, None)))
                part = unroll.select(part, slice(missing))
            parts.append(part)
            missing -= unroll.count(part)
        self._drawn += self._batch_size
        return self._sequences(unroll.join(parts))

    def trained(self, drawn: Drawn, priorities: np.ndarray | None) -> None:
        """Drawing has already made room."""


class RoundFeed(Feed):
    """Serving and training take turns, so its state never has two writers at once."""

    def __init__(self, agent: Agent, layout: Layout) -> None:
        super().__init__(agent, layout)
        self._round_rows = self._batch_size * layout.length
        self._rows = 0
        self._parts: list[Columns] = []
        self._closed: Columns | None = None
        self._is_training = False

    def round_is_full(self) -> bool:
        return self._rows >= self._round_rows

    def close_round(self) -> None:
        parts, self._parts, self._rows = self._parts, [], 0
        if parts:
            self._is_training = True
            self._closed = unroll.join(parts)
            self.work.set()

    def room(self) -> int:
        return 0 if self._is_training else self._round_rows - self._rows

    def acted(self, steps: float, rows: int) -> None:
        self._rows += rows

    def add(self, unrolls: Columns) -> None:
        self._parts.append(unrolls)

    def can_draw(self) -> bool:
        return self._closed is not None

    def draw(self, steps: int) -> Drawn:
        unrolls, self._closed = self._closed, None
        assert unrolls is not None
        return self._sequences(unrolls)

    def trained(self, drawn: Drawn, priorities: np.ndarray | None) -> None:
        self._is_training = False
