"""N-step windows inside stored unrolls."""

import numpy as np

from seedbed_learner.buffers.host.store import UnrollStore
from seedbed_learner.data.unrolls import (
    GOAL,
    GOAL_KIND,
    GOAL_REWARD,
    NEXT,
    OBSERVATION,
    PAD,
    Columns,
    Layout,
    Windows,
)
from seedbed_protos.goals import DESIRED
from seedbed_protos.rows import TERMINAL

# Of B windows: float32 rewards and discounts, and the places of their last rows.
_Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]


def gather_windows(
    layout: Layout,
    windows: Windows,
    store: UnrollStore,
    slots: np.ndarray,
    step: np.ndarray,
    goal: np.ndarray | None = None,
) -> Columns:
    """The windows that start at owned row `step` of each slot, still packed.

    With hindsight, int [B] `goal` picks one of the step's other goals, or if negative the real one.
    """
    spec, start = layout.spec, slots * layout.rows + (step + layout.prefix)
    if layout.lookahead == 1 and goal is None:
        reward, discount, end = _one_step(windows, store, start)
    else:
        later = start + np.arange(1, layout.lookahead + 1)[:, None]  # [n, B]
        kind, cut, reward = (store.rows(name, later) for name in ("kind", "cut", "reward"))
        if goal is not None:
            (swapped,) = np.nonzero(
                (goal >= 0) & (store.pick(GOAL_KIND, slots, step)[:, 0, 0] != PAD)
            )
            other = slots[swapped], step[swapped], goal[swapped]
            kind[:, swapped] = store.pick(GOAL_KIND, *other).T
            reward[:, swapped] = store.pick(GOAL_REWARD, *other).T
        reward, discount, end = _steps(windows, start, kind, cut, reward)
    items = {"action": store.rows("action", start), "reward": reward, "discount": discount}
    for side, places in (("", start), (NEXT, end)):
        items[side + "age"] = store.rows("age", places)
        if spec.masked:
            items[side + "mask"] = store.rows("mask", places)
        for field in spec.fields:
            name = OBSERVATION + field.name
            items[side + name] = store.stacks(name, places, spec.stack)
        if goal is not None:  # in every frame of the stack
            items[side + OBSERVATION + DESIRED][swapped] = store.pick(GOAL, *other)[:, None]
    return items | store.versions(slots)


def _steps(
    windows: Windows, start: np.ndarray, kind: np.ndarray, cut: np.ndarray, reward: np.ndarray
) -> _Outcome:
    """From the columns [n, B] of the rows after `start`."""
    inside = kind != PAD
    inside[1:] &= ~np.logical_or.accumulate(((kind >= TERMINAL) | cut)[:-1])
    length = inside.sum(axis=0)
    ended = (inside & ((kind == TERMINAL) | cut)).any(axis=0)
    powers = windows.discount ** np.arange(len(kind) + 1, dtype=np.float64)
    reward = (_clipped(windows, reward) * inside * powers[:-1, None]).sum(axis=0)
    discount = powers[length] * ~ended
    return reward.astype(np.float32), discount.astype(np.float32), start + length


def _one_step(windows: Windows, store: UnrollStore, start: np.ndarray) -> _Outcome:
    """`_steps` for n = 1, in a third of the calls: a step that can be sampled has a next row."""
    end = start + 1
    goes_on = (store.rows("kind", end) != TERMINAL) & ~store.rows("cut", end)
    reward = _clipped(windows, store.rows("reward", end)).astype(np.float32, copy=False)
    return reward, goes_on * np.float32(windows.discount), end


def _clipped(windows: Windows, reward: np.ndarray) -> np.ndarray:
    return reward.clip(-windows.reward_clip, windows.reward_clip) if windows.reward_clip else reward
