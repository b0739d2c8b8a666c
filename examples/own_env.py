"""An environment of your own: fetch the key, then reach the door. It knows nothing of Seedbed.

From the root of the checkout, by its function or by its registered id:

    seedbed train dqn examples.own_env:make_env --env.kwargs '{"size": 4}'
    seedbed train dqn examples.own_env:KeyDoor-v0
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
MAX_STEPS = 50


class KeyDoor(gymnasium.Env):
    def __init__(self, size: int = 5) -> None:
        self.size = size
        self.door = np.array([size - 1, size - 1])
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            {
                "position": spaces.MultiDiscrete([size, size]),
                "to_key": spaces.Box(-1, 1, (2,), np.float32),
                "has_key": spaces.Discrete(2),
            }
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        # Each copy gets a seed of its own, so draw from self.np_random.
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2 - 1, 2, replace=False)
        self.position, self.key = np.stack(np.divmod(cells, self.size), axis=1)
        self.has_key = False
        return self._observation(), self._info()

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if not self._legal_moves()[action]:
            raise ValueError("walked into a wall")
        self.position = self.position + MOVES[action]
        found_key = not self.has_key and np.array_equal(self.position, self.key)
        self.has_key |= found_key
        escaped = self.has_key and np.array_equal(self.position, self.door)
        return self._observation(), 0.5 * (found_key + escaped), escaped, False, self._info()

    def _legal_moves(self) -> np.ndarray:
        targets = self.position + MOVES
        return ((targets >= 0) & (targets < self.size)).all(axis=1)

    def _observation(self) -> dict[str, Any]:
        to_key = np.sign(self.key - self.position) * (not self.has_key)
        return {
            "position": self.position,
            "to_key": to_key.astype(np.float32),
            "has_key": int(self.has_key),
        }

    def _info(self) -> dict[str, Any]:
        # The mask is obeyed, and the numbers in an episode's last info are logged.
        return {"action_mask": self._legal_moves().astype(np.int8), "has_key": self.has_key}


def make_env(size: int = 5) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(KeyDoor(size), MAX_STEPS)


gymnasium.register("KeyDoor-v0", entry_point=KeyDoor, max_episode_steps=MAX_STEPS)
