"""Several shards, local or remote, that are sampled as one replay."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np

from seedbed_learner.buffers.base import HIGHEST_PRIORITY_DECAY, Replay, SampledBatch
from seedbed_learner.buffers.shards import PRIORITIES, HostShard, Pending, ShardLostError, Status
from seedbed_learner.config import ReplayConfig
from seedbed_learner.data.column_codec import compacted
from seedbed_learner.data.unpacking import Unpacker
from seedbed_learner.data.unrolls import VERSION, Columns, count, join, select


class HostReplay(Replay):
    is_on_device = False
    shards: Sequence[HostShard]

    def __init__(
        self,
        shards: Sequence[HostShard],
        config: ReplayConfig,
        rng: np.random.Generator,
        batch_size: int,
        unpacker: Unpacker,
    ) -> None:
        super().__init__(config, rng)
        self.shards, self.highest_priority = shards, 1.0
        self._batch_size, self._unpacker = batch_size, unpacker
        self._added = 0  # unrolls, which go to the shards round-robin
        self._newest: HostShard | None = None  # got the last of them
        self._adding = threading.Lock()  # guards `_added` and `_newest`

    @property
    def size(self) -> int:
        return sum(status.size for status in self._statuses())

    @property
    def nbytes(self) -> int:
        return sum(status.nbytes for status in self._statuses())

    @property
    def shards_present(self) -> int:
        return len(self._statuses())

    @property
    def is_ready(self) -> bool:
        if not (statuses := self._statuses()):
            return False
        size = sum(status.size for status in statuses)
        return size >= self._config.min_size or all(status.is_full for status in statuses)

    def add(self, unrolls: Columns, priorities: np.ndarray | None = None) -> None:
        self._insert(unrolls, priorities)

    def restore(self, unrolls: Columns) -> None:
        for insert in self._insert(unrolls, None):
            with suppress(ShardLostError):
                insert.result()

    def sample(self, steps: int) -> SampledBatch | None:
        if (items := self.sample_items(self._batch_size, steps)) is None:
            return None
        if "kind" in items:  # whole unrolls have it, and windows do not
            return SampledBatch.of_unrolls(items, self._unpacker)
        version = items[VERSION].sum() / self._batch_size if VERSION in items else None
        return SampledBatch(self._unpacker.transitions(items), self._batch_size, items, version)

    def sample_items(self, number: int, steps: int) -> Columns | None:
        """Packed items, by priority over all shards, each with its `shard` and its `weight`."""
        totals = [status.total_priority if (status := each.status) else 0.0 for each in self.shards]
        if not any(totals):
            return None
        newest = None
        if self._config.combined and self._newest and totals[self.shards.index(self._newest)]:
            newest = self._newest
        fractions = self._fractions(number - (newest is not None), totals)
        pending = {}
        for index, shard in enumerate(self.shards):
            if len(fractions[index]) or shard is newest:
                request = {"fractions": fractions[index]}
                if shard is newest:
                    request["newest"] = np.ones(1)
                if self._config.hindsight:
                    request["goals"] = self._goals(len(fractions[index]) + (shard is newest))
                pending[index] = shard.sample(request)
        try:
            parts = {index: answer.result() for index, answer in pending.items()}
        except ShardLostError:
            return None
        if not all(parts.values()):
            return None
        for index, part in parts.items():
            part["shard"] = np.full(len(part["leaf"]), index)
        if not all(VERSION in part for part in parts.values()):  # a shard of release 0.1.0
            for part in parts.values():
                part.pop(VERSION, None)
        items = join(list(parts.values()))
        probability = items["share"]
        if len(parts) > 1:
            # The totals that chose among the shards, even if a shard's has changed since.
            probability = probability * np.array(totals)[items["shard"]]
        # (N P) ** -exponent over the batch's largest: N and the sum of all priorities cancel.
        lowest = probability.item(probability.argmin())
        weights = (lowest / probability) ** self._importance_exponent(steps)
        items["weight"] = weights.astype(np.float32)
        return items

    def update_priorities(self, keys: Columns, priorities: np.ndarray) -> None:
        """`keys` are the items as `sample_items` gave them."""
        if not self.exponent:
            return
        priorities = self.checked(priorities)
        changes = {"leaf": keys["leaf"], "serial": keys["serial"], "mass": self._scaled(priorities)}
        faded = self.highest_priority * HIGHEST_PRIORITY_DECAY
        self.highest_priority = max(faded, priorities.item(priorities.argmax()))
        if len(self.shards) == 1:
            self.shards[0].update_priorities(changes)
            return
        for index, shard in enumerate(self.shards):
            if len(own := (keys["shard"] == index).nonzero()[0]):
                shard.update_priorities(select(changes, own))

    def close(self) -> None:
        for shard in self.shards:
            shard.close()

    def _insert(self, unrolls: Columns, priorities: np.ndarray | None) -> list[Pending]:
        unrolls, number = compacted(unrolls), count(unrolls)
        if PRIORITIES not in unrolls:
            if priorities is None:
                priorities = np.full(number, self.highest_priority)
            unrolls[PRIORITIES] = self._scaled(self.checked(priorities))[:, None]
        shards = [shard for shard in self.shards if shard.status]
        inserts = []
        with self._adding:
            for offset in range(min(number, len(shards))):
                shard = shards[(self._added + offset) % len(shards)]
                inserts.append(shard.insert(select(unrolls, slice(offset, None, len(shards)))))
            self._added += number
            self._newest = shards[(self._added - 1) % len(shards)] if shards else None
        return inserts

    def _fractions(self, number: int, totals: list[float]) -> list[np.ndarray]:
        """For each shard, where in its own total priority its samples fall."""
        # Stratified: one sample from each equal slice has the same mean and less variance.
        fractions = (self._rng.random(number) + np.arange(float(number))) / max(number, 1)
        if len(totals) == 1:
            return [fractions]
        edges = list(accumulate(totals, initial=0.0))
        positions = np.minimum(fractions * edges[-1], math.nextafter(edges[-1], 0))
        bounds = positions.searchsorted(edges).tolist()
        return [
            (positions[bounds[index] : bounds[index + 1]] - edges[index]) / (total or 1.0)
            for index, total in enumerate(totals)
        ]

    def _goals(self, number: int) -> np.ndarray:
        """Int [number]: one of a step's other goals for the share `hindsight`, else negative."""
        share, goals = self._config.hindsight, self._unpacker.layout.goals
        return np.where(
            self._rng.random(number) < share, self._rng.integers(goals, size=number), -1
        )

    def _statuses(self) -> list[Status]:
        return [status for shard in self.shards if (status := shard.status)]
