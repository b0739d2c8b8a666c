"""Several shards that sample as one replay."""

import threading
from collections.abc import Sequence

import numpy as np

from seedbed_learner.config import ReplayConfig
from seedbed_learner.replay.shard import Shard
from seedbed_learner.unrolls import Columns, count, join, select

_MIN_PRIORITY = 1e-6  # so that every item can still be drawn
# New items get the highest recent priority. An all-time maximum would let one outlier, or the
# large errors of early training, drown the priorities of everything older for good.
_HIGHEST_PRIORITY_DECAY = 0.995


class ShardedReplay:
    """Safe to use from several threads."""

    def __init__(
        self, shards: Sequence[Shard], config: ReplayConfig, rng: np.random.Generator
    ) -> None:
        self.shards = shards
        self._config, self._rng = config, rng
        self._exponent = config.priority_exponent if config.prioritized else 0.0
        self._highest_priority = 1.0
        self._turn = 0  # the shard that gets the next unroll
        self._lock = threading.Lock()  # guards the shards and all of the above

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    @property
    def is_ready(self) -> bool:
        # Whole unrolls come and go, so a full replay may stay just short of its capacity.
        return self.size >= self._config.min_size or all(shard.is_full for shard in self.shards)

    def insert(self, unrolls: Columns, priorities: np.ndarray | None = None) -> None:
        number, stride = count(unrolls), len(self.shards)
        with self._lock:
            if priorities is None:
                priorities = np.full(number, self._highest_priority)
            masses = self._masses(priorities)
            for offset in range(min(number, stride)):
                share = slice(offset, None, stride)
                self.shards[(self._turn + offset) % stride].insert(
                    select(unrolls, share), masses[share]
                )
            self._turn = (self._turn + number) % stride

    def draw(self, batch_size: int, steps: int) -> Columns:
        """Items in proportion to their mass over all shards, each with its `shard` and `weight`."""
        with self._lock:
            newest = (self._turn - 1) % len(self.shards) if self._config.combined else None
            number = batch_size - self._config.combined
            masses = np.array([shard.mass for shard in self.shards])
            edges = np.concatenate([[0.0], masses.cumsum()])
            # One draw from each equal slice of the total has the same mean and less variance.
            positions = (np.arange(number) + self._rng.random(number)) / max(number, 1) * edges[-1]
            positions = np.minimum(positions, np.nextafter(edges[-1], 0))
            bounds = np.searchsorted(positions, edges)
            parts = []
            for index, shard in enumerate(self.shards):
                own = positions[bounds[index] : bounds[index + 1]]
                if len(own) or index == newest:
                    part = shard.draw((own - edges[index]) / masses[index], index == newest)
                    parts.append(part | {"shard": np.full(count(part), index)})
        items = join(parts)
        # (N P) ** -exponent over the batch's largest: N and the total mass cancel.
        weights = (items["mass"].min() / items["mass"]) ** self._importance_exponent(steps)
        return items | {"weight": weights.astype(np.float32)}

    def set_priorities(self, items: Columns, priorities: np.ndarray) -> None:
        if not self._exponent:
            return
        masses = self._masses(priorities)
        with self._lock:
            faded = self._highest_priority * _HIGHEST_PRIORITY_DECAY
            self._highest_priority = max(faded, float(priorities.max()))
            for index, shard in enumerate(self.shards):
                if (own := items["shard"] == index).any():
                    shard.set_masses(items["leaf"][own], items["serial"][own], masses[own])

    def _masses(self, priorities: np.ndarray) -> np.ndarray:
        if not np.isfinite(priorities).all():
            raise FloatingPointError("the agent gave a priority that is not finite")
        return np.maximum(priorities, _MIN_PRIORITY, dtype=np.float64) ** self._exponent

    def _importance_exponent(self, steps: int) -> float:
        start, length = self._config.importance_exponent, self._config.importance_anneal_steps
        return start + (1 - start) * min(1.0, steps / length) if length else start
