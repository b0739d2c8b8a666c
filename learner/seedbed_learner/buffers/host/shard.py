"""One shard: unrolls, first in and first out, under a sum tree of scaled priorities."""

import logging
import secrets
import threading
from collections import deque
from typing import NamedTuple

import numpy as np

from seedbed_learner.buffers.host.store import UnrollStore, slot_bytes
from seedbed_learner.buffers.host.sum_tree import SumTree
from seedbed_learner.buffers.host.windows import gather_windows
from seedbed_learner.buffers.shards import PRIORITIES, Status
from seedbed_learner.data.unrolls import Columns, Layout, Windows, count, select
from seedbed_protos import actor_pb2 as pb
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

_FREE = -1
_STEPS_TO_MEASURE_SIZE = 2_000  # compressed frames have no size until some are seen
# A slot's serial number, step count, place in the queue and place in the free list.
_SLOT_BOOKKEEPING_BYTES = 64
_MIN_ROW_BYTES = 11  # kind, cut, age, reward and action
_LEAF_BYTES = 9  # its own float64, and its share of the levels above


class _Answer(NamedTuple):
    """A `Pending` that is already there, at a fraction of the cost of a Future."""

    columns: Columns

    def result(self) -> Columns:
        return self.columns


class Shard:
    """A `HostShard` in this process's memory.

    Its items are the steps of its unrolls if it has `windows`, else the unrolls themselves.
    Every unroll gets a serial number that no other shard, now or later, will use. The serial keeps
    a late priority off the next unroll in the same slot, and tells a saved unroll from a new one.
    """

    losses = 0

    def __init__(
        self, layout: Layout, windows: Windows | None, capacity: int, max_bytes: int
    ) -> None:
        self._layout, self._windows = layout, windows
        self._capacity, self._max_bytes = capacity, max_bytes
        raw = [field.nbytes for field in layout.spec.fields if field.codec == pb.CODEC_RAW]
        self._require_room(layout.rows * (sum(raw) + _MIN_ROW_BYTES))
        # Ending rows are owned but are not steps, and they may be every second row.
        slots = 2 * -(-capacity // layout.length) + 1
        self._leaves_per_slot = layout.length if windows else 1
        self._tree = SumTree(slots * self._leaves_per_slot)
        self._store: UnrollStore | None = None
        self._slot_bytes = 0
        self._serial = np.full(slots, _FREE)
        self._steps = np.zeros(slots, np.int64)
        self._oldest_first: deque[int] = deque()
        self._freed: list[int] = []  # taken again before any untouched slot
        self._touched = 0
        self._next_serial = secrets.randbits(62)
        self._newest_leaf = 0
        self._size_is_checked = self._warned = self._is_full = False
        self._size = 0
        self._lock = threading.Lock()  # guards all of the above
        self.status: Status | None = Status(0.0, 0, 0, False)

    def insert(self, unrolls: Columns) -> _Answer:
        unrolls = dict(unrolls)
        priorities = unrolls.pop(PRIORITIES)
        at_once = max(1, self._capacity // self._layout.length)
        with self._lock:
            if self._store is None:
                self._store = self._reserve(unrolls)
            for start in range(0, count(unrolls), at_once):
                part = slice(start, start + at_once)
                self._insert(self._store, select(unrolls, part), priorities[part])
            self._update_status()
        return _Answer({})

    def sample(self, request: Columns) -> _Answer:
        with self._lock:
            if self._store is None:
                return _Answer({})
            leaves = self._tree.find(request["fractions"] * self._tree.total)
            if "newest" in request:
                leaves = np.append(leaves, self._newest_leaf)
            slots = leaves // self._leaves_per_slot
            if self._windows:
                step, goal = leaves - slots * self._leaves_per_slot, request.get("goals")
                items = gather_windows(self._layout, self._windows, self._store, slots, step, goal)
            else:
                items = self._store.whole(slots)
            share = self._tree.get(leaves) / self._tree.total
            return _Answer(items | {"leaf": leaves, "serial": self._serial[slots], "share": share})

    def update_priorities(self, items: Columns) -> None:
        leaves, priorities = items["leaf"], items["mass"]
        with self._lock:
            is_current = self._serial[leaves // self._leaves_per_slot] == items["serial"]
            if np.count_nonzero(is_current) < len(leaves):
                leaves, priorities = leaves[is_current], priorities[is_current]
            self._tree.set(leaves, priorities)
            self._update_status()

    def catalogue(self) -> Columns:
        with self._lock:
            slots = np.array(self._oldest_first, np.int64)
            scaled = self._tree.get(self._leaves(slots)).reshape(len(slots), self._leaves_per_slot)
            return {"serial": self._serial[slots], "slot": slots, PRIORITIES: scaled}

    def export(self, wanted: Columns) -> Columns:
        with self._lock:
            slots = wanted["slot"][self._serial[wanted["slot"]] == wanted["serial"]]
            return self._store.whole(slots) | {"serial": self._serial[slots]} if self._store else {}

    def close(self) -> None:
        """Frees the unrolls at once: an exception that the caller keeps can keep this shard."""
        with self._lock:
            self._store = None

    def _update_status(self) -> None:
        frame_bytes = self._store.frame_bytes if self._store else 0
        nbytes = self._touched * self._slot_bytes + frame_bytes
        self.status = Status(self._tree.total, self._size, nbytes, self._is_full)

    def _insert(self, store: UnrollStore, unrolls: Columns, priorities: np.ndarray) -> None:
        is_step = self._layout.owned_steps(unrolls["kind"])  # [N, length]
        number, steps = len(is_step), is_step.sum(axis=1)
        self._make_room(store, number, int(steps.sum()))
        slots = self._take_slots(number)
        store.write(slots, unrolls)
        self._serial[slots] = self._next_serial + np.arange(number)
        self._next_serial += number
        self._steps[slots] = steps
        self._size += int(steps.sum())
        self._oldest_first.extend(slots.tolist())
        leaf_priorities = (priorities * is_step if self._windows else priorities).ravel()
        leaves = self._leaves(slots)
        self._tree.set(leaves, leaf_priorities)
        self._newest_leaf = leaves[np.flatnonzero(leaf_priorities)[-1]]
        if not self._size_is_checked and (self._size >= _STEPS_TO_MEASURE_SIZE or self._is_full):
            self._size_is_checked = True
            per_unroll = self._slot_bytes + store.frame_bytes / len(self._oldest_first)
            self._require_room(per_unroll)
        self._keep_within_bytes(store)

    def _reserve(self, example: Columns) -> UnrollStore:
        tree_bytes = self._leaves_per_slot * _LEAF_BYTES
        self._slot_bytes = slot_bytes(example) + tree_bytes + _SLOT_BOOKKEEPING_BYTES
        self._require_room(self._slot_bytes)
        return UnrollStore(len(self._serial), example)

    def _require_room(self, bytes_per_unroll: float) -> None:
        per_step = bytes_per_unroll / self._layout.length
        if per_step * self._capacity > self._max_bytes:
            raise SettingError(
                f"The replay does not fit: at {per_step:,.0f} bytes a step, a shard of "
                f"{self._capacity:,} steps needs {per_step * self._capacity / 1e6:,.1f} MB and may "
                f"take {self._max_bytes / 1e6:,.1f} MB, enough for "
                f"{int(self._max_bytes / per_step):,} steps. Lower --replay.capacity or, if the "
                "memory is there, raise --replay.max-bytes."
            )

    def _make_room(self, store: UnrollStore, unrolls: int, steps: int) -> None:
        evicted, size = [], self._size
        while self._oldest_first and (
            size + steps > self._capacity or len(self._oldest_first) + unrolls > len(self._serial)
        ):
            evicted.append(self._oldest_first.popleft())
            size -= self._steps[evicted[-1]]
        self._erase(store, evicted)

    def _keep_within_bytes(self, store: UnrollStore) -> None:
        """Frames may compress worse as the agent sees more of its world."""
        while len(self._oldest_first) > 1 and (
            len(self._oldest_first) * self._slot_bytes + store.frame_bytes > self._max_bytes
        ):
            if not self._warned:
                self._warned = True
                logger.warning(
                    f"A replay shard has reached its {self._max_bytes / 1e6:,.1f} MB at "
                    f"{self._size:,} of {self._capacity:,} steps, and now drops its oldest early."
                )
            self._erase(store, [self._oldest_first.popleft()])

    def _erase(self, store: UnrollStore, evicted: list[int]) -> None:
        if evicted:
            slots = np.array(evicted)
            store.erase(slots)
            self._tree.set(self._leaves(slots), 0.0)
            self._serial[slots] = _FREE
            self._size -= int(self._steps[slots].sum())
            self._freed += evicted
            self._is_full = True

    def _take_slots(self, number: int) -> np.ndarray:
        slots = self._freed[-number:]
        del self._freed[-number:]
        fresh = number - len(slots)
        slots += range(self._touched, self._touched + fresh)
        self._touched += fresh
        return np.array(slots)

    def _leaves(self, slots: np.ndarray) -> np.ndarray:
        return (slots[:, None] * self._leaves_per_slot + np.arange(self._leaves_per_slot)).ravel()
