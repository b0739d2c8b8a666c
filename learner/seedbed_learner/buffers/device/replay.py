"""A replay whose samples and priorities never leave the device."""

import numpy as np
import torch
from torch import Tensor

from seedbed_learner.buffers.base import HIGHEST_PRIORITY_DECAY, MIN_PRIORITY, Replay, SampledBatch
from seedbed_learner.buffers.device.shard import DeviceShard
from seedbed_learner.buffers.device.windows import gather_windows
from seedbed_learner.buffers.shards import PRIORITIES
from seedbed_learner.config import ReplayConfig
from seedbed_learner.cuda.backend import same_random_state
from seedbed_learner.cuda.graphs import Graphs
from seedbed_learner.cuda.transfers import Tensors
from seedbed_learner.cuda.unpacking import sequences_of, transitions_of
from seedbed_learner.data.batches import Sequences, Transitions
from seedbed_learner.data.unrolls import VERSION, Columns, count

# Priorities are summed as integers, in units of 1 / _TICKS of their total. A parallel sum of floats
# rounds differently from one place to the next, which would give an empty leaf a chance.
_TICKS = 2.0**52


class DeviceReplay(Replay):
    """One shard. Sampling and updating priorities only launch work, on the training stream."""

    is_on_device = True

    def __init__(
        self, shard: DeviceShard, config: ReplayConfig, rng: np.random.Generator, batch_size: int
    ) -> None:
        super().__init__(config, rng)
        self.shards = [shard]
        self._shard, self._backend, self._batch_size = shard, shard.backend, batch_size
        self._graphs = Graphs(shard.backend)
        with self._backend.on("training"):
            self._highest = shard.priorities.new_ones(())
            self._highest_scaled = shard.priorities.new_ones(())
            if self._backend.captures:
                with same_random_state(self._backend.device):
                    self._capture()

    @property
    def size(self) -> int:
        return self._shard.size

    @property
    def nbytes(self) -> int:
        return self._shard.reserved_bytes if self._shard.size else 0

    @property
    def is_ready(self) -> bool:
        return self._shard.size >= self._config.min_size or self._shard.is_full

    @property
    def highest_priority(self) -> float:
        """Reading it waits for the device."""
        with self._backend.on("training"):
            return self._highest.item()

    @highest_priority.setter
    def highest_priority(self, priority: float) -> None:
        with self._backend.on("training"):
            self._highest.fill_(priority)
            self._highest_scaled.copy_(self._scaled_on_device(self._highest))

    def add(self, unrolls: Columns, priorities: np.ndarray | None = None) -> None:
        if PRIORITIES in unrolls:
            self._shard.insert(unrolls, unrolls[PRIORITIES], None)
        elif priorities is not None:
            self._shard.insert(unrolls, self._scaled(self.checked(priorities))[:, None], None)
        else:
            self._shard.insert(unrolls, np.ones((count(unrolls), 1)), self._highest_scaled)

    def sample(self, steps: int) -> SampledBatch:
        """Unrolls count as full, until the trainer has read the device's own count."""
        shard = self._shard
        with shard.lock, self._backend.on("training"):
            batch, keys, figures = self._graphs.run(self._sample, self._importance_exponent(steps))
        samples = self._batch_size * (1 if shard.windows else shard.layout.length)
        return SampledBatch(batch, samples, keys, device_figures=figures)

    def update_priorities(self, keys: Tensors, priorities: Tensor) -> None:
        if self.exponent:
            with self._shard.lock, self._backend.on("training"):
                priorities = priorities.to(self._backend.device)
                self._graphs.run(self._set, keys["leaf"], keys["serial"], priorities)

    def _capture(self) -> None:
        self._shard.priorities.fill_(1.0)
        with self._graphs.capturing():
            sampled = self.sample(0)
            self.update_priorities(sampled.keys, sampled.batch.weight)
        self._shard.priorities.zero_()
        self.highest_priority = 1.0

    def _sample(self, exponent: float | Tensor) -> tuple[Transitions | Sequences, Tensors, Tensors]:
        """The `batch`, `keys` and `device_figures` of a SampledBatch."""
        shard, layout = self._shard, self._shard.layout
        leaves = self._find(self._batch_size - self._config.combined)
        if self._config.combined:
            leaves = torch.cat([leaves, shard.newest_leaf.view(1)])
        scaled = shard.priorities.view(-1)[leaves]
        weight = {"weight": ((scaled.amin() / scaled) ** exponent).float()}
        slots, step = leaves // shard.priorities.shape[1], leaves % shard.priorities.shape[1]
        serials = shard.oldest_serial + (slots - shard.oldest_serial) % shard.slots
        keys = {"leaf": leaves, "serial": serials}
        versions = shard.store[VERSION][slots]
        if shard.windows:
            goal = self._goals(leaves) if layout.goals else None
            items = gather_windows(layout, shard.windows, shard.store, slots, step, goal)
            return transitions_of(layout.spec, items | weight), keys, {VERSION: versions.mean()}
        unrolls = {name: column[slots] for name, column in shard.store.items()}
        batch = sequences_of(layout, unrolls | weight)
        owned = batch.valid[layout.burn_in : layout.burn_in + layout.length]
        samples = owned.sum()
        return batch, keys, {"samples": samples, VERSION: (versions * owned).sum() / samples}

    def _find(self, number: int) -> Tensor:
        """Int64 [number]: a leaf from each equal slice of the total priority."""
        scaled = self._shard.priorities.view(-1)
        ends = (scaled * (_TICKS / scaled.sum())).ceil_().long().cumsum(0)
        slices = torch.arange(number, dtype=torch.float64, device=scaled.device)
        positions = (slices + torch.rand_like(slices)) / max(number, 1) * ends[-1]
        return torch.searchsorted(ends, positions.long().minimum(ends[-1] - 1), right=True)

    def _goals(self, leaves: Tensor) -> Tensor:
        """Int64 [B]: one of a step's other goals for the share `hindsight`, else negative."""
        is_swapped = torch.rand_like(leaves, dtype=torch.float32) < self._config.hindsight
        return torch.randint_like(leaves, self._shard.layout.goals).where(is_swapped, -1)

    def _set(self, leaves: Tensor, serials: Tensor, priorities: Tensor) -> None:
        # The trainer learns of a priority that is not finite only after one more batch.
        priorities = priorities.nan_to_num(0.0, 0.0, 0.0).abs().double()
        scaled, is_current = self._shard.priorities.view(-1), serials >= self._shard.oldest_serial
        scaled[leaves] = self._scaled_on_device(priorities).where(is_current, scaled[leaves])
        self._highest.mul_(HIGHEST_PRIORITY_DECAY).clamp_(min=priorities.amax())
        self._highest_scaled.copy_(self._scaled_on_device(self._highest))

    def _scaled_on_device(self, priorities: Tensor) -> Tensor:
        return priorities.clamp(min=MIN_PRIORITY) ** self.exponent
