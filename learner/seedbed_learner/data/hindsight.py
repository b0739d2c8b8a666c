"""Gives unrolls the other goals of their steps, for hindsight replay."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from seedbed_learner.data.unroll_builder import UnrollBuilder
from seedbed_learner.data.unrolls import (
    GOAL,
    GOAL_KIND,
    GOAL_REWARD,
    PAD,
    Columns,
    Layout,
    count,
    grown,
    join,
    select,
)
from seedbed_protos import codec
from seedbed_protos.goals import Goals, goal_field
from seedbed_protos.rows import MID, TERMINAL, TRUNCATED

_PLACE = "place"  # int64 [2]: a row's slot, and its index among that lane's rows


def without_goals(layout: Layout, number: int) -> Columns:
    """The goal columns of `number` unrolls whose steps have none."""
    if not layout.goals:
        return {}
    goal, shape = goal_field(layout.spec), (number, layout.length, layout.goals)
    (packed,) = codec.pack(goal, np.zeros((1, *goal.shape)))
    return {
        GOAL: np.zeros((*shape, *packed.shape), packed.dtype),
        GOAL_REWARD: np.zeros((*shape, layout.lookahead), np.float32),
        GOAL_KIND: np.full((*shape, layout.lookahead), PAD, np.uint8),
    }


def fitted(layout: Layout, unrolls: Columns) -> Columns:
    """Saved unrolls, for a run that may have turned hindsight on or off since."""
    if not layout.goals:
        goals = GOAL, GOAL_REWARD, GOAL_KIND
        return {name: column for name, column in unrolls.items() if name not in goals}
    return unrolls if GOAL in unrolls else unrolls | without_goals(layout, count(unrolls))


@dataclass
class _Lane:
    """In both queues, each entry comes with the index of its first owned row."""

    unrolls: deque[tuple[int, Columns]] = field(default_factory=deque)
    goals: deque[tuple[int, Columns]] = field(default_factory=deque)
    settled: int = 0  # the rows before this one will get no more goals


class HindsightBuilder(UnrollBuilder):
    """Holds each finished unroll until the goals of all its steps have come."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._appended = np.zeros(0, np.int64)  # rows, by slot
        self._lanes: defaultdict[int, _Lane] = defaultdict(_Lane)
        self._changed: set[int] = set()

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        self._appended = grown(self._appended, slots)

    def add_goals(self, slots: np.ndarray, kind: np.ndarray, goals: Mapping[int, Goals]) -> None:
        """Call it before appending the rows that brought them, by whose index they come."""
        for row, each in goals.items():
            slot = int(slots[row])
            lane, index = self._lanes[slot], int(self._appended[slot])
            lane.goals.append((index - len(each.chosen), _columns(each)))
            lane.settled = index + int(kind[row] >= TERMINAL)  # an ending row is no step
            self._changed.add(slot)

    def append(self, slots: np.ndarray, rows: Columns, state: np.ndarray) -> Columns | None:
        place = np.stack([slots, self._appended[slots]], axis=1)
        self._appended[slots] += 1
        self._hold(super().append(slots, rows | {_PLACE: place}, state))
        return self._release()

    def flush(self, slots: np.ndarray) -> Columns | None:
        """The steps of unfinished episodes get no other goals."""
        if not self._columns:  # as in a learner whose front ends record the rows
            return None
        self._hold(super().flush(slots))
        leaving = self._lanes.keys() & slots.tolist()
        for slot in leaving:
            self._lanes[slot].settled = int(self._appended[slot]) + self._layout.length
        self._changed |= leaving
        unrolls = self._release()
        for slot in leaving:
            del self._lanes[slot]
        self._appended[slots] = 0
        return unrolls

    def _hold(self, unrolls: Columns | None) -> None:
        if unrolls:
            places = unrolls.pop(_PLACE)[:, self._layout.prefix].tolist()
            for index, (slot, start) in enumerate(places):
                self._lanes[slot].unrolls.append((start, select(unrolls, slice(index, index + 1))))
                self._changed.add(slot)

    def _release(self) -> Columns | None:
        length, ready = self._layout.length, []
        for slot in sorted(self._changed):
            lane = self._lanes[slot]
            while lane.unrolls and lane.unrolls[0][0] + length <= lane.settled:
                ready.append((lane, *lane.unrolls.popleft()))
        self._changed.clear()
        if not ready:
            return None
        columns = without_goals(self._layout, len(ready))
        for index, (lane, start, _) in enumerate(ready):
            while lane.goals and lane.goals[0][0] < start + length:
                first, goals = lane.goals[0]
                end = first + count(goals)
                low, high = max(first, start), min(end, start + length)
                for name, column in goals.items():
                    own = column[low - first : high - first]
                    columns[name][index, low - start : high - start] = own
                if end > high:  # the next unroll has the rest
                    break
                lane.goals.popleft()
        return join([unroll for _, _, unroll in ready]) | columns


def _columns(goals: Goals) -> Columns:
    """[T, K, ...] each. A window is cut short where the steps that have these goals end."""
    steps, _, n_step = goals.reward.shape
    is_last = np.arange(steps)[:, None, None] + np.arange(n_step) >= steps - 1
    kind = np.where(goals.terminal, TERMINAL, np.where(is_last, TRUNCATED, MID))
    return {
        GOAL: goals.achieved[goals.chosen],
        GOAL_REWARD: goals.reward,
        GOAL_KIND: kind.astype(np.uint8),
    }
