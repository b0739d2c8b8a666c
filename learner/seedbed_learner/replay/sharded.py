"""Several shards that sample as one replay."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import accumulate

import numpy as np

from seedbed_learner.config import ReplayConfig
from seedbed_learner.replay.handles import ShardHandle, ShardLostError
from seedbed_learner.replay.shard import Status
from seedbed_learner.replay.store import compacted
from seedbed_learner.unrolls import Columns, count, join, select

_MIN_PRIORITY = 1e-6  # so that every item can still be drawn
# New items get the highest recent priority. An all-time maximum would let one outlier, or the
# large errors of early training, drown the priorities of everything older for good.
_HIGHEST_PRIORITY_DECAY = 0.995


class ShardedReplay:
    """Any thread may insert or set priorities; one at a time may draw."""

    def __init__(
        self, shards: Sequence[ShardHandle], config: ReplayConfig, rng: np.random.Generator
    ) -> None:
        self.shards, self.rng = shards, rng
        self.exponent = config.priority_exponent if config.prioritized else 0.0
        self.highest_priority = 1.0
        self.is_loading = False
        self._config = config
        self._turn = 0  # counts the unrolls dealt to the shards
        self._newest: ShardHandle | None = None
        self._dealing = threading.Lock()  # guards those two

    @property
    def size(self) -> int:
        return sum(status.size for status in self._statuses())

    @property
    def nbytes(self) -> int:
        return sum(status.nbytes for status in self._statuses())

    @property
    def accepts(self) -> bool:
        """Whether new experience has anywhere to go."""
        return not self.is_loading and any(shard.status for shard in self.shards)

    @property
    def is_ready(self) -> bool:
        statuses = self._statuses()
        if self.is_loading or not statuses:
            return False
        # Whole unrolls come and go, so a full replay may stay just short of its capacity.
        size = sum(status.size for status in statuses)
        return size >= self._config.min_size or all(status.is_full for status in statuses)

    def insert(
        self, unrolls: Columns, priorities: np.ndarray | None = None
    ) -> list[Future[Columns]]:
        """Unrolls from an archive bring their own `masses`."""
        unrolls, number = compacted(unrolls), count(unrolls)
        if "masses" not in unrolls:
            if priorities is None:
                priorities = np.full(number, self.highest_priority)
            unrolls["masses"] = self._masses(priorities)[:, None]
        shards = [shard for shard in self.shards if shard.status]
        inserts = []
        with self._dealing:
            for offset in range(min(number, len(shards))):
                shard = shards[(self._turn + offset) % len(shards)]
                inserts.append(
                    shard.call("insert", select(unrolls, slice(offset, None, len(shards))))
                )
            self._turn += number
            self._newest = shards[(self._turn - 1) % len(shards)] if shards else None
        return inserts

    def draw(self, batch_size: int, steps: int) -> Columns | None:
        """Items in proportion to their mass over all shards, each with its `shard` and `weight`.

        None if a shard was lost meanwhile.
        """
        masses = [status.mass if (status := shard.status) else 0.0 for shard in self.shards]
        if not any(masses):
            return None
        newest = None
        if self._config.combined and self._newest and masses[self.shards.index(self._newest)]:
            newest = self._newest
        fractions = self._fractions(batch_size - (newest is not None), masses)
        draws = {}
        for index, shard in enumerate(self.shards):
            if len(fractions[index]) or shard is newest:
                request = {"fractions": fractions[index]}
                if shard is newest:
                    request["newest"] = np.ones(1)
                draws[index] = shard.ask("draw", request)
        try:
            parts = {index: draw() for index, draw in draws.items()}
        except ShardLostError:
            return None
        if not all(parts.values()):
            return None
        for index, part in parts.items():
            part["shard"] = np.full(len(part["leaf"]), index)
        items = join(list(parts.values()))
        probability = items["share"]
        if len(parts) > 1:
            # The masses that chose among the shards, even if a shard's has changed since.
            probability = probability * np.array(masses)[items["shard"]]
        # (N P) ** -exponent over the batch's largest: N and the total mass cancel.
        lowest = probability.item(probability.argmin())
        weights = (lowest / probability) ** self._importance_exponent(steps)
        items["weight"] = weights.astype(np.float32)
        return items

    def set_priorities(self, items: Columns, priorities: np.ndarray) -> None:
        if not self.exponent:
            return
        changes = {
            "leaf": items["leaf"],
            "serial": items["serial"],
            "mass": self._masses(priorities),
        }
        faded = self.highest_priority * _HIGHEST_PRIORITY_DECAY
        self.highest_priority = max(faded, priorities.item(priorities.argmax()))
        if len(self.shards) == 1:
            self.shards[0].ask("set_masses", changes)
            return
        for index, shard in enumerate(self.shards):
            if len(own := (items["shard"] == index).nonzero()[0]):
                shard.ask("set_masses", select(changes, own))

    def close(self) -> None:
        for shard in self.shards:
            shard.close()

    def _fractions(self, number: int, masses: list[float]) -> list[np.ndarray]:
        """For each shard, where in its own mass some of the draws fall."""
        # One draw from each equal slice of the total has the same mean and less variance.
        fractions = (self.rng.random(number) + np.arange(float(number))) / max(number, 1)
        if len(masses) == 1:
            return [fractions]
        edges = list(accumulate(masses, initial=0.0))
        positions = np.minimum(fractions * edges[-1], math.nextafter(edges[-1], 0))
        bounds = positions.searchsorted(edges).tolist()
        return [
            (positions[bounds[index] : bounds[index + 1]] - edges[index]) / (mass or 1.0)
            for index, mass in enumerate(masses)
        ]

    def _statuses(self) -> list[Status]:
        return [status for shard in self.shards if (status := shard.status)]

    def _masses(self, priorities: np.ndarray) -> np.ndarray:
        if np.count_nonzero(np.isfinite(priorities)) < priorities.size:
            raise FloatingPointError("the agent gave a priority that is not finite")
        return np.maximum(priorities, _MIN_PRIORITY, dtype=np.float64) ** self.exponent

    def _importance_exponent(self, steps: int) -> float:
        start, length = self._config.importance_exponent, self._config.importance_anneal_steps
        return start + (1 - start) * min(1.0, steps / length) if length else start
