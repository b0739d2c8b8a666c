"""Each connected actor's host and rate. Counting costs one array operation a batch."""

import re
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from seedbed_learner.data.unrolls import grown

_RATE_MARKS = 5
_OUR_ID = re.compile(r"(.+)-\d+-[0-9a-f]+")  # host, process and a random part


class ActorRow(NamedTuple):
    actor: str
    host: str
    lanes: int
    steps_per_second: float


@dataclass
class _Actor:
    host: str
    slots: np.ndarray  # of the lanes of all its streams
    marks: deque[tuple[float, int]]  # times, and its steps by then
    earlier_steps: int = 0  # of streams that have left


class ActorTable:
    """Serving's thread writes. One other thread calls `measure`, about once a second."""

    def __init__(self) -> None:
        self._steps = np.zeros(0, np.int64)  # by slot, since its lane joined
        self._lock = threading.Lock()  # guards `_actors`
        self._actors: dict[str, _Actor] = {}
        self.of_other_ranks: dict[int, list[ActorRow]] = {}  # replaced whole

    def join(self, name: str, peer: str, slots: np.ndarray) -> None:
        """For each stream. `peer` is gRPC's name of the other end."""
        with self._lock:
            self._steps = grown(self._steps, int(slots.max()) + 1)
            self._steps[slots] = 0
            if actor := self._actors.get(name):
                actor.slots = np.concatenate([actor.slots, slots])
            else:
                marks = deque([(time.monotonic(), 0)], _RATE_MARKS)
                self._actors[name] = _Actor(_host(name, peer), slots, marks)

    def leave(self, name: str, slots: np.ndarray) -> None:
        with self._lock:
            actor = self._actors[name]
            actor.earlier_steps += int(self._steps[slots].sum())
            actor.slots = np.setdiff1d(actor.slots, slots)
            if not len(actor.slots):
                del self._actors[name]

    def count(self, slots: np.ndarray, is_step: np.ndarray) -> None:
        """For a batch: int [N], all different, and bool [N]."""
        if self._actors:  # an InferenceServer also works with no actor service
            self._steps[slots] += is_step

    def measure(self) -> list[ActorRow]:
        """Rates are over the last five calls."""
        rows = []
        with self._lock:
            now = time.monotonic()
            for name, actor in self._actors.items():
                steps = actor.earlier_steps + int(self._steps[actor.slots].sum())
                then, steps_then = actor.marks[0]
                actor.marks.append((now, steps))
                rate = round((steps - steps_then) / max(now - then, 1e-3), 2)
                rows.append(ActorRow(name, actor.host, len(actor.slots), rate))
        return rows + [row for others in self.of_other_ranks.values() for row in others]


def _host(name: str, peer: str) -> str:
    """An actor of someone else's making is known only by its address, as in ipv4:HOST:PORT."""
    if ours := _OUR_ID.fullmatch(name):
        return ours[1]
    return unquote(peer).partition(":")[2].rpartition(":")[0]
