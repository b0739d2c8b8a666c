"""N-step windows inside stored unrolls."""

from dataclasses import dataclass

import numpy as np

from seedbed_learner.replay.store import UnrollStore
from seedbed_learner.unrolls import NEXT, OBSERVATION, PAD, Columns, Layout
from seedbed_protos.rows import TERMINAL

# Of B windows: float32 rewards and discounts, and the places of their last rows.
_Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Windows:
    """How a window's rewards add up. Its length is the layout's lookahead."""

    discount: float
    reward_clip: float

    def gather(
        self, layout: Layout, store: UnrollStore, slots: np.ndarray, step: np.ndarray
    ) -> Columns:
        """The windows that start at owned row `step` of each slot, still packed."""
        spec, start = layout.spec, slots * layout.rows + (step + layout.prefix)
        if layout.lookahead == 1:
            reward, discount, end = self._one_step(store, start)
        else:
            reward, discount, end = self._steps(store, start, layout.lookahead)
        windows = {"action": store.rows("action", start), "reward": reward, "discount": discount}
        for side, places in (("", start), (NEXT, end)):
            windows[side + "age"] = store.rows("age", places)
            if spec.masked:
                windows[side + "mask"] = store.rows("mask", places)
            for field in spec.fields:
                name = OBSERVATION + field.name
                windows[side + name] = store.stacks(name, places, spec.stack)
        return windows

    def _steps(self, store: UnrollStore, start: np.ndarray, n_step: int) -> _Outcome:
        later = start + np.arange(1, n_step + 1)[:, None]  # [n, B]
        kind, cut = store.rows("kind", later), store.rows("cut", later)
        inside = kind != PAD
        inside[1:] &= ~np.logical_or.accumulate(((kind >= TERMINAL) | cut)[:-1])
        length = inside.sum(axis=0)
        ended = (inside & ((kind == TERMINAL) | cut)).any(axis=0)
        powers = self.discount ** np.arange(n_step + 1, dtype=np.float64)
        reward = (self._rewards(store, later) * inside * powers[:-1, None]).sum(axis=0)
        discount = powers[length] * ~ended
        return reward.astype(np.float32), discount.astype(np.float32), start + length

    def _one_step(self, store: UnrollStore, start: np.ndarray) -> _Outcome:
        """The same in a third of the calls: a step that can be drawn has its next row."""
        end = start + 1
        goes_on = (store.rows("kind", end) != TERMINAL) & ~store.rows("cut", end)
        reward = self._rewards(store, end).astype(np.float32, copy=False)
        return reward, goes_on * np.float32(self.discount), end

    def _rewards(self, store: UnrollStore, places: np.ndarray) -> np.ndarray:
        reward = store.rows("reward", places)
        return reward.clip(-self.reward_clip, self.reward_clip) if self.reward_clip else reward
