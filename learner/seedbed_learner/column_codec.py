"""Columns as bytes, for other processes and for the disk."""

from itertools import pairwise

import numpy as np
import safetensors.numpy

from seedbed_learner.unrolls import Columns

# A column of compressed frames becomes two: all their bytes, and the length of each.
_BYTES, _LENGTHS = "bytes:", "lengths:"


def to_bytes(columns: Columns) -> bytes:
    arrays: Columns = {}
    for name, column in columns.items():
        if column.dtype == object:
            arrays[_BYTES + name] = np.frombuffer(b"".join(column.flat), np.uint8)
            lengths = np.fromiter(map(len, column.flat), np.int64, column.size)
            arrays[_LENGTHS + name] = lengths.reshape(column.shape)
        else:
            arrays[name] = np.ascontiguousarray(column)
    return safetensors.numpy.save(arrays) if arrays else b""


def from_bytes(data: bytes) -> Columns:
    arrays = safetensors.numpy.load(data) if data else {}
    for key in [key for key in arrays if key.startswith(_BYTES)]:
        name = key.removeprefix(_BYTES)
        joined, lengths = arrays.pop(key).tobytes(), arrays.pop(_LENGTHS + name)
        runs = (joined[low:high] for low, high in pairwise([0, *lengths.cumsum().tolist()]))
        arrays[name] = np.fromiter(runs, object, lengths.size).reshape(lengths.shape)
    return arrays
