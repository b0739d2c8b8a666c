"""A text game: hashed words in, and the game's admissible commands as the mask.

After `pip install '.[textworld]'`, from the root of the checkout:

seedbed train dqn examples.text_world:TextWorld

For a game of your own, from `tw-make`, add --env.kwargs '{"game": "mine.z8"}'.
"""

import os
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import textworld
from gymnasium import spaces

_MAX_MOVES = 50
_TEXTS = ("description", "inventory")
# Every observation already holds what these would tell.
_IDLE_VERBS = ("look", "examine", "inventory")


def default_game() -> Path:
    """Three rooms and a quest of five moves. Compiling takes seconds, so the game is kept."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seedbed")
    game = cache / f"textworld-{textworld.__version__}" / "quest.z8"
    if not game.exists():
        game.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=game.parent) as scratch:
            options = textworld.GameOptions()
            options.seeds, options.nb_rooms, options.nb_objects, options.quest_length = 1, 3, 5, 5
            options.path = os.path.join(scratch, game.name)
            made = Path(textworld.make(options)[0])
            made.with_suffix(".json").replace(game.with_suffix(".json"))
            made.replace(game)  # Last, because other actors take it to mean that both are there.
    return game


class TextWorld(gymnasium.Env):
    """An action is one of all the commands that the game could ever admit."""

    def __init__(self, game: str | None = None) -> None:
        path = Path(game) if game else default_game()
        possible = textworld.Game.load(str(path.with_suffix(".json"))).possible_admissible_commands
        self.commands = sorted({text for text in possible if not text.startswith(_IDLE_VERBS)})
        wanted = textworld.EnvInfos(
            description=True, inventory=True, admissible_commands=True, won=True
        )
        self._game = textworld.start(str(path), request_infos=wanted)
        self._score = self._moves = 0
        self.action_space = spaces.Discrete(len(self.commands))
        # Seedbed hashes the words of each Text, whatever its declared length and letters.
        self.observation_space = spaces.Dict(
            {name: spaces.Text(10_000, min_length=0) for name in _TEXTS}
            | {"action_mask": spaces.MultiBinary(len(self.commands))}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._score = self._moves = 0
        return self._observe(self._game.reset()), {}

    def step(self, action):
        state, score, is_over = self._game.step(self.commands[action])
        reward, self._score = score - self._score, score  # TextWorld gives the running score.
        self._moves += 1
        is_late = self._moves >= _MAX_MOVES
        return self._observe(state), reward, is_over, is_late, {"won": state["won"]}

    def close(self):
        self._game.close()

    def _observe(self, state):
        admissible = set(state["admissible_commands"])
        mask = np.array([command in admissible for command in self.commands], np.int8)
        return {name: state[name] or "" for name in _TEXTS} | {"action_mask": mask}
