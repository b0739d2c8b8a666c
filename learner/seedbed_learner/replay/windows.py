"""N-step windows inside stored unrolls."""

from dataclasses import dataclass

import numpy as np

from seedbed_learner.replay.store import UnrollStore
from seedbed_learner.unrolls import NEXT, OBSERVATION, PAD, Columns, Layout
from seedbed_protos.rows import TERMINAL


@dataclass(frozen=True)
class Windows:
    """How a window's rewards add up. Its length is the layout's lookahead."""

    discount: float
    reward_clip: float

    def gather(
        self, layout: Layout, store: UnrollStore, slots: np.ndarray, step: np.ndarray
    ) -> Columns:
        """The windows that start at owned row `step` of each slot, still packed."""
        start, n_step = step + layout.prefix, layout.lookahead
        kind = store.rows("kind", slots, start + 1, n_step)  # [B, n]
        cut = store.rows("cut", slots, start + 1, n_step)
        reward = store.rows("reward", slots, start + 1, n_step)
        if self.reward_clip:
            reward = reward.clip(-self.reward_clip, self.reward_clip)

        inside = kind != PAD
        inside[:, 1:] &= ~np.logical_or.accumulate((kind >= TERMINAL) | cut, axis=1)[:, :-1]
        length = inside.sum(axis=1)
        ended = (inside & ((kind == TERMINAL) | cut)).any(axis=1)
        powers = self.discount ** np.arange(n_step + 1, dtype=np.float64)
        windows = {
            "action": store.row("action", slots, start),
            "reward": (reward * inside * powers[:-1]).sum(axis=1).astype(np.float32),
            "discount": (powers[length] * ~ended).astype(np.float32),
        }
        stack = layout.spec.stack
        for side, position in (("", start), (NEXT, start + length)):
            windows[side + "age"] = store.row("age", slots, position)
            if layout.spec.masked:
                windows[side + "mask"] = store.row("mask", slots, position)
            for field in layout.spec.fields:
                name = OBSERVATION + field.name
                windows[side + name] = store.rows(name, slots, position - (stack - 1), stack)
        return windows
