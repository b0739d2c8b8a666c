"""Unrolls in host memory, by slot."""

import math

import numpy as np

from seedbed_learner.data.column_codec import OFFSETS
from seedbed_learner.data.unrolls import VERSION, Columns

_BYTES_OBJECT_OVERHEAD = 48  # its header and the allocator's


def slot_bytes(example: Columns) -> int:
    """What one stored unroll takes, its compressed frames aside."""
    return sum(
        column.itemsize * math.prod(column.shape[1:])
        + _BYTES_OBJECT_OVERHEAD * (column.dtype == object)
        for column in example.values()
    )


class UnrollStore:
    """The arrays are reserved whole, but take memory only as their slots are first written."""

    def __init__(self, slots: int, example: Columns) -> None:
        self._arrays = {
            name: np.empty((slots, *column.shape[1:]), column.dtype)
            for name, column in example.items()
        }
        self._length = example["kind"].shape[1]
        # [slots * rows, ...], of the columns that have an entry for each row
        self._by_row = {
            name: array.reshape(slots * self._length, *array.shape[2:])
            for name, array in self._arrays.items()
            if array.shape[1:2] == (self._length,)
        }
        self._compressed = [name for name, column in example.items() if column.dtype == object]
        self.frame_bytes = 0

    def write(self, slots: np.ndarray, unrolls: Columns) -> None:
        for name, array in self._arrays.items():
            array[slots] = unrolls[name]
        self.frame_bytes += self._frame_bytes(slots)

    def erase(self, slots: np.ndarray) -> None:
        self.frame_bytes -= self._frame_bytes(slots)
        for name in self._compressed:
            self._arrays[name][slots] = None

    def whole(self, slots: np.ndarray) -> Columns:
        return {name: array.take(slots, axis=0) for name, array in self._arrays.items()}

    def versions(self, slots: np.ndarray) -> Columns:
        """Empty for a learner of release 0.1.0, which sends none."""
        return {VERSION: self._arrays[VERSION].take(slots)} if VERSION in self._arrays else {}

    def rows(self, name: str, places: np.ndarray) -> np.ndarray:
        """-> [*places.shape, ...]. A row's place is slot * rows + its position in the unroll."""
        return self._by_row[name].take(places, axis=0)

    def pick(self, name: str, *index: np.ndarray) -> np.ndarray:
        """Any entries of a column, whose first index is the slot."""
        return self._arrays[name][index]

    def stacks(self, name: str, newest: np.ndarray, length: int) -> np.ndarray:
        """The rows up to each place: [B, length, ...], or object [B] for runs of frames."""
        if name not in self._compressed:
            places = newest[:, None]
            return self.rows(name, places + np.arange(1 - length, 1) if length > 1 else places)
        array = self._arrays[name]
        slots, start = np.divmod(newest - (length - 1), self._length)
        offsets = self._arrays[OFFSETS + name]
        bounds = offsets[slots, start].tolist(), offsets[slots, start + length].tolist()
        runs = (block[low:high] for block, low, high in zip(array[slots], *bounds, strict=True))
        return np.fromiter(runs, object, len(slots))

    def _frame_bytes(self, slots: np.ndarray) -> int:
        return sum(int(self._arrays[OFFSETS + name][slots, -1].sum()) for name in self._compressed)
