"""A replay whose draws and priorities never leave the device."""

from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from seedbed_learner.accelerator.graphs import Graphs
from seedbed_learner.accelerator.transfers import Tensors
from seedbed_learner.accelerator.unpacking import sequences_of, transitions_of
from seedbed_learner.batches import Sequences, Transitions
from seedbed_learner.config import ReplayConfig
from seedbed_learner.replay.device_shard import DeviceShard
from seedbed_learner.replay.device_windows import gather_windows
from seedbed_learner.replay.sharded import _HIGHEST_PRIORITY_DECAY, _MIN_PRIORITY, ShardedReplay
from seedbed_learner.unrolls import Columns, count

# Masses are summed as whole numbers of these parts of their total. A parallel sum of floats rounds
# differently from one place to the next, which would give an empty leaf a chance.
_TICKS = 2.0**52


class DeviceReplay(ShardedReplay):
    """One shard. `draw_batch` and `reprioritise` take the place of `draw` and `set_priorities`."""

    def __init__(
        self, shard: DeviceShard, config: ReplayConfig, rng: np.random.Generator, batch_size: int
    ) -> None:
        self._shard, self._backend, self._batch_size = shard, shard.backend, batch_size
        self._graphs = Graphs(shard.backend)
        with self._backend.on("training"):
            self._highest, self._highest_mass = shard.masses.new_ones(()), shard.masses.new_ones(())
            super().__init__([shard], config, rng)
            if self._backend.captures:
                self._capture()

    @property
    def highest_priority(self) -> float:
        """Reading it waits for the device."""
        with self._backend.on("training"):
            return self._highest.item()

    @highest_priority.setter
    def highest_priority(self, priority: float) -> None:
        with self._backend.on("training"):
            self._highest.fill_(priority)
            self._highest_mass.copy_(self._device_masses(self._highest))

    def insert(
        self, unrolls: Columns, priorities: np.ndarray | None = None
    ) -> list[Future[Columns]]:
        if "masses" in unrolls:
            self._shard.insert(unrolls, unrolls["masses"], None)
        elif priorities is not None:
            self._shard.insert(unrolls, self._masses(priorities)[:, None], None)
        else:
            self._shard.insert(unrolls, np.ones((count(unrolls), 1)), self._highest_mass)
        return []

    def draw_batch(self, steps: int) -> tuple[Transitions | Sequences, Tensors]:
        """A batch for the training stream, and a receipt for `reprioritise`."""
        with self._shard.lock, self._backend.on("training"):
            return self._graphs.run(self._draw, self._importance_exponent(steps))

    def reprioritise(self, receipt: Tensors, priorities: Tensor) -> None:
        if self.exponent:
            with self._shard.lock, self._backend.on("training"):
                priorities = priorities.to(self._backend.device)
                self._graphs.run(self._set, receipt["leaf"], receipt["serial"], priorities)

    def _capture(self) -> None:
        self._shard.masses.fill_(1.0)
        with self._graphs.capturing():
            batch, receipt = self.draw_batch(0)
            self.reprioritise(receipt, batch.weight)
        self._shard.masses.zero_()
        self.highest_priority = 1.0

    def _draw(self, exponent: float | Tensor) -> tuple[Transitions | Sequences, Tensors]:
        shard, layout = self._shard, self._shard.layout
        leaves = self._find(self._batch_size - self._config.combined)
        if self._config.combined:
            leaves = torch.cat([leaves, shard.newest_leaf.view(1)])
        masses = shard.masses.view(-1)[leaves]
        weight = {"weight": ((masses.amin() / masses) ** exponent).float()}
        slots, step = leaves // shard.masses.shape[1], leaves % shard.masses.shape[1]
        serials = shard.oldest_serial + (slots - shard.oldest_serial) % shard.slots
        receipt = {"leaf": leaves, "serial": serials}
        if shard.windows:
            items = gather_windows(layout, shard.windows, shard.store, slots, step)
            return transitions_of(layout.spec, items | weight), receipt
        unrolls = {name: column[slots] for name, column in shard.store.items()}
        batch = sequences_of(layout, unrolls | weight)
        owned = batch.valid[layout.burn_in : layout.burn_in + layout.length]
        return batch, receipt | {"samples": owned.sum()}

    def _find(self, number: int) -> Tensor:
        """Int64 [number]: a leaf from each equal slice of the total mass."""
        masses = self._shard.masses.view(-1)
        ends = (masses * (_TICKS / masses.sum())).ceil_().long().cumsum(0)
        slices = torch.arange(number, dtype=torch.float64, device=masses.device)
        positions = (slices + torch.rand_like(slices)) / max(number, 1) * ends[-1]
        return torch.searchsorted(ends, positions.long().minimum(ends[-1] - 1), right=True)

    def _set(self, leaves: Tensor, serials: Tensor, priorities: Tensor) -> None:
        # The trainer learns of a priority that is not finite only after one more draw.
        priorities = priorities.nan_to_num(0.0, 0.0, 0.0).double()
        masses, is_current = self._shard.masses.view(-1), serials >= self._shard.oldest_serial
        masses[leaves] = self._device_masses(priorities).where(is_current, masses[leaves])
        self._highest.mul_(_HIGHEST_PRIORITY_DECAY).clamp_(min=priorities.amax())
        self._highest_mass.copy_(self._device_masses(self._highest))

    def _device_masses(self, priorities: Tensor) -> Tensor:
        return priorities.clamp(min=_MIN_PRIORITY) ** self.exponent
