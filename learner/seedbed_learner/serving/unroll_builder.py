"""Collects each lane's rows into unrolls."""

import numpy as np

from seedbed_learner.serving.slots import grown
from seedbed_learner.unrolls import OBSERVATION, PAD, Columns, Layout, join, select
from seedbed_protos import actor_pb2 as pb
from seedbed_protos import codec


class UnrollBuilder:
    """One open unroll per slot. A finished one is copied out, and its tail starts the next."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._columns: Columns = {}  # [slots, rows, ...], shaped after the first rows appended
        self._filled = np.zeros(0, np.intp)  # rows so far, the prefix included
        # Recurrent states are large, so only those at which an unroll will start are kept: this
        # unroll's, and those of the later ones whose burn-in has already begun.
        starts = (layout.rows - layout.spec.stack) // layout.length + 1
        self._states = np.zeros((0, starts, layout.state_size), np.float32)
        self._blanks: dict[str, object] = {"kind": PAD}
        for field in layout.spec.fields:
            if field.codec == pb.CODEC_LZ4:
                black = codec.pack(field, np.zeros((1, *field.shape)))
                self._blanks[OBSERVATION + field.name] = black

    def reserve(self, slots: int) -> None:
        self._filled = grown(self._filled, slots, self._layout.prefix)
        self._states = grown(self._states, slots)
        for name, column in self._columns.items():
            self._columns[name] = grown(column, slots, self._blanks.get(name, 0))

    def append(self, slots: np.ndarray, rows: Columns, state: np.ndarray) -> Columns | None:
        """Add a row to each of some distinct slots, and return the unrolls that this finishes."""
        layout = self._layout
        if not self._columns:
            for name, values in rows.items():
                self._columns[name] = np.empty((0, layout.rows, *values.shape[1:]), values.dtype)
            self.reserve(len(self._filled))
        position = self._filled[slots]
        index = slots * layout.rows + position
        for name, column in self._columns.items():
            column.reshape(-1, *column.shape[2:])[index] = rows[name]
        if layout.state_size:
            start, rest = np.divmod(position - (layout.spec.stack - 1), layout.length)
            self._states[slots[rest == 0], start[rest == 0]] = state[rest == 0]
        self._filled[slots] = position + 1
        full = slots[position == layout.rows - 1]
        return self._emit(full) if len(full) else None

    def depart(self, slots: np.ndarray) -> Columns | None:
        """Flush what the lanes have, and leave the slots blank for others."""
        if not self._columns:
            return None
        parts = []
        # A lookahead longer than one row holds steps that only a further unroll can own.
        while len(unfinished := slots[self._filled[slots] > self._layout.prefix + 1]):
            self._blank_from(unfinished, self._filled[unfinished])
            if unrolls := self._emit(unfinished):
                parts.append(unrolls)
        self._blank_from(slots, np.zeros_like(slots))
        self._filled[slots] = self._layout.prefix
        self._states[slots] = 0
        return join(parts) if parts else None

    def cut(self, slots: np.ndarray, repeated: np.ndarray) -> Columns | None:
        """End the open unrolls here, for a layout with no burn-in and a lookahead of one.

        The lanes in `repeated` will append their last row again, as their next unroll's first.
        The others have acted on theirs with no outcome yet, and that step is left out.
        """
        if not self._columns:
            return None
        prefix = self._layout.prefix
        self._blank_from(slots, self._filled[slots])
        unrolls = self._copy_out(slots[self._filled[slots] > prefix + 1])
        self._filled[repeated] -= 1
        kept = self._filled[slots, None] + np.arange(-prefix, 0)
        for column in self._columns.values():
            column[slots, :prefix] = column[slots[:, None], kept]
        self._filled[slots] = prefix
        return unrolls

    def _emit(self, slots: np.ndarray) -> Columns | None:
        length = self._layout.length
        unrolls = self._copy_out(slots)
        for column in self._columns.values():
            column[slots, :-length] = column[slots, length:]
        self._states[slots, :-1] = self._states[slots, 1:]
        self._filled[slots] -= length
        return unrolls

    def _copy_out(self, slots: np.ndarray) -> Columns | None:
        slots = slots[self._layout.owned_steps(self._columns["kind"][slots]).any(axis=1)]
        if not len(slots):
            return None
        return select(self._columns, slots) | {"state": self._states[slots, 0]}

    def _blank_from(self, slots: np.ndarray, position: np.ndarray) -> None:
        lane, row = np.nonzero(np.arange(self._layout.rows) >= position[:, None])
        for name, column in self._columns.items():
            column[slots[lane], row] = self._blanks.get(name, 0)
