"""Unrolls in host memory, by slot."""

import math

import numpy as np

from seedbed_learner.unrolls import Columns

_BYTES_OBJECT_OVERHEAD = 56  # its header, the allocator's, and the pointer to it


class _Frames:
    """Compressed frames, joined into one block of memory per unroll."""

    def __init__(self, slots: int, rows: int) -> None:
        self.blocks = np.full(slots, b"", object)
        self.offsets = np.empty((slots, rows + 1), np.uint32)
        self.nbytes = 0

    def write(self, slots: np.ndarray, frames: np.ndarray) -> None:
        sizes = np.fromiter(map(len, frames.flat), np.uint32, frames.size).reshape(frames.shape)
        self.offsets[slots, 0] = 0
        self.offsets[slots, 1:] = sizes.cumsum(axis=1)
        self.blocks[slots] = np.fromiter(map(b"".join, frames.tolist()), object, len(slots))
        self.nbytes += int(sizes.sum())

    def erase(self, slots: np.ndarray) -> None:
        self.nbytes -= int(self.offsets[slots, -1].sum())
        self.blocks[slots] = b""

    def runs(self, slots: np.ndarray, start: np.ndarray, length: int) -> np.ndarray:
        """-> object [B]: `length` consecutive frames each"""
        bounds = self.offsets[slots, start].tolist(), self.offsets[slots, start + length].tolist()
        runs = (
            block[low:high] for block, low, high in zip(self.blocks[slots], *bounds, strict=True)
        )
        return np.fromiter(runs, object, len(slots))


class UnrollStore:
    """The arrays are reserved whole, but take memory only as their slots are first written."""

    def __init__(self, slots: int, example: Columns) -> None:
        self._arrays: Columns = {}
        self._frames: dict[str, _Frames] = {}
        for name, column in example.items():
            if column.dtype == object:
                self._frames[name] = _Frames(slots, column.shape[1])
            else:
                self._arrays[name] = np.empty((slots, *column.shape[1:]), column.dtype)

    @property
    def frame_bytes(self) -> int:
        return sum(frames.nbytes for frames in self._frames.values())

    def write(self, slots: np.ndarray, unrolls: Columns) -> None:
        for name, array in self._arrays.items():
            array[slots] = unrolls[name]
        for name, frames in self._frames.items():
            frames.write(slots, unrolls[name])

    def erase(self, slots: np.ndarray) -> None:
        for frames in self._frames.values():
            frames.erase(slots)

    def whole(self, slots: np.ndarray) -> Columns:
        """Unrolls, with the compressed frames of each joined into one run."""
        unrolls = {name: array[slots] for name, array in self._arrays.items()}
        return unrolls | {name: frames.blocks[slots] for name, frames in self._frames.items()}

    def row(self, name: str, slots: np.ndarray, position: np.ndarray) -> np.ndarray:
        """-> [B, ...]"""
        return self._arrays[name][slots, position]

    def rows(self, name: str, slots: np.ndarray, start: np.ndarray, length: int) -> np.ndarray:
        """-> [B, length, ...], or object [B] for compressed frames"""
        if name in self._frames:
            return self._frames[name].runs(slots, start, length)
        return self._arrays[name][slots[:, None], start[:, None] + np.arange(length)]


def slot_bytes(example: Columns) -> int:
    """What one stored unroll takes, its compressed frames aside."""
    return sum(
        _BYTES_OBJECT_OVERHEAD + 4 * (column.shape[1] + 1)
        if column.dtype == object
        else column.itemsize * math.prod(column.shape[1:])
        for column in example.values()
    )
