"""`seedbed eval --record`: plays episodes one by one, and writes them as a Minari data set."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import serialize_space

from seedbed.evaluation.episodes import require_an_end
from seedbed.evaluation.progress import Progress
from seedbed.policy import Policy, PolicyLanes, Saved
from seedbed_actor.envs.building import adapt
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.encoding.space_adapter import MASK_KEY, SpaceAdapter, flat_mask
from seedbed_actor.envs.groups.base import derive_seeds
from seedbed_actor.envs.groups.checks import checked_rewards, info_scalars
from seedbed_actor.envs.groups.wrappers import time_limit
from seedbed_actor.envs.registry import make_env
from seedbed_actor.envs.seeding import BUILDING, PLAYING, seed_globals
from seedbed_learner.inference.evaluation import count_successes
from seedbed_learner.inference.open_episodes import OpenEpisodes
from seedbed_protos.rows import MID, TERMINAL, Rows
from seedbed_protos.settings import SettingError

_LONGEST_TEXT = 1 << 16


class _Player:
    """One environment, since a group keeps neither its own observations nor a seed per episode."""

    def __init__(
        self, saved: Saved, lanes: PolicyLanes, config: EnvConfig, env: Any, cuts_idle: bool
    ) -> None:
        self._config, self._cuts_idle = config, cuts_idle
        self._policy, self._greedy = Policy(saved, lanes), lanes.greedy
        self._adapter, self._space_adapter = adapt(config, env), SpaceAdapter(saved.spec)
        self._has_mask_in_info = saved.spec.masked and not self._space_adapter.mask_in_observation
        self._no_action = np.zeros(saved.spec.actions.size, bool)
        self._has_time_limit, self._progress = bool(time_limit(env)), Progress()
        self.successes: int | None = None
        self.observation_space = _storable(env.observation_space)
        self.action_space = _storable(env.action_space)

    def play(self, number: int, seed: int) -> tuple[EpisodeBuffer, bool]:
        """The episode, and whether it was cut off for idling."""
        seed_globals(seed, PLAYING)
        self._policy.reset()
        (turn,), watched = self._adapter.start(seed), OpenEpisodes(envs=1, seats=1)
        observations, masks, rewards = [], [], []
        actions: list[Any] = []
        while True:
            observations.append(deepcopy(turn.observation))  # the environment may reuse its arrays
            rewards.append(checked_rewards([turn.reward])[0])
            mask = turn.info.get(MASK_KEY) if self._has_mask_in_info else None
            masks.append(self._no_action if mask is None else np.array(flat_mask(mask), bool))
            is_idle = turn.kind == MID and self._idles(watched, turn.observation, rewards[-1])
            if turn.kind != MID or is_idle:
                break
            action = self._policy.act(turn.observation, rewards[-1], mask, greedy=self._greedy)
            actions.append(deepcopy(action))
            (turn,) = self._adapter.play([action])
            if not self._has_time_limit:
                require_an_end(self._config, len(actions))
            if self._progress.is_due:
                self._progress.show(f"Episode {number + 1:,} has {len(actions):,} steps.")
        self.successes = count_successes(info_scalars([turn.info]), self.successes)
        going_on = [False] * (len(actions) - 1)
        return EpisodeBuffer(
            seed=seed,
            observations=_stacked(self.observation_space, observations),
            actions=_stacked(self.action_space, actions),
            rewards=rewards[1:],
            terminations=[*going_on, turn.kind == TERMINAL],
            truncations=[*going_on, turn.kind != TERMINAL],
            infos={MASK_KEY: np.stack(masks)} if self._has_mask_in_info else {},
        ), is_idle

    def _idles(self, watched: OpenEpisodes, observation: Any, reward: float) -> bool:
        if self._cuts_idle:
            fields = self._space_adapter.observation(observation)
            watched.add(Rows(np.zeros(1, int), np.array([MID]), np.array([reward]), fields))
        return bool(watched.is_idle[0])


def record_episodes(
    saved: Saved,
    lanes: PolicyLanes,
    config: EnvConfig,
    episodes: int,
    seed: int,
    cuts_idle: bool,
    folder: Path,
) -> dict[str, Any]:
    """Returns the keys that they add to `eval`'s result."""
    saved.check_env(config)
    seed_globals(seed, BUILDING)
    with closing(make_env(config)) as env:
        if saved.spec.seats > 1 or not isinstance(env, gymnasium.Env):
            raise SettingError(
                f"--record needs a Gymnasium environment with one player, which {config.id} is "
                "not: a Minari episode has no seats."
            )
        player = _Player(saved, lanes, config, env, cuts_idle)
        returns, lengths, cut_off = [], [], []
        with _new_folder(folder) as partial:
            storage = MinariStorage.new(
                partial / "data",
                player.observation_space,
                player.action_space,
                _registration(config, env),
                jpeg_encoding=False,  # which would change the pixels
            )
            storage.update_metadata(_metadata(saved, config, folder))
            for number, episode_seed in enumerate(derive_seeds(seed, episodes)):
                episode, is_idle = player.play(number, episode_seed)
                storage.update_episodes([episode])
                returns.append(float(sum(episode.rewards)))
                lengths.append(len(episode))
                cut_off += [number] * is_idle
    record = {"folder": str(folder), "id": _data_set_id(folder)}
    result = {"returns": returns, "lengths": lengths, "cut_off": cut_off, "record": record}
    successes = player.successes
    return result if successes is None else result | {"success_rate": successes / episodes}


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """A place to write, which becomes `folder` if all goes well."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise SettingError(f"{folder} exists already. Choose another --record, or remove it.")
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(".partial", f".{target.name}.", target.parent))
    except OSError as error:
        raise SettingError(f"Cannot write {folder}: {error.strerror}.") from error
    try:
        (partial := scratch / target.name).mkdir()  # unlike `scratch`, with the usual permissions
        yield partial
        partial.replace(target)
    finally:
        shutil.rmtree(scratch)


def _data_set_id(folder: Path) -> str:
    """Minari's ids are NAME-vN."""
    name = re.sub(r"[^-\w]", "_", folder.resolve().name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


def _metadata(saved: Saved, config: EnvConfig, folder: Path) -> dict[str, Any]:
    agent = saved.settings["agent"]["name"]
    return {
        "dataset_id": _data_set_id(folder),
        "minari_version": minari.__version__,
        "algorithm_name": agent,
        "description": f"{config.id}, played by Seedbed's {agent} after {saved.steps:,} steps.",
        "seedbed.env": json.dumps(asdict(config)),
    }


def _registration(config: EnvConfig, env: gymnasium.Env) -> Registration | None:
    """What `recover_environment` builds, only if that is sure to be this environment."""
    # A function or a wrapper may have changed what it got from `gymnasium.make`.
    if env.spec is None or config.wrappers or env.spec.id != config.id.rpartition(":")[2]:
        return None
    with suppress(TypeError, ValueError):  # an entry point or an argument that JSON cannot hold
        if Registration.from_json(env.spec.to_json()).kwargs == env.spec.kwargs:
            return env.spec
    return None


def _storable(space: spaces.Space) -> spaces.Space:
    """Minari has no form for MiniGrid's space of sentences, so that becomes a Text."""
    if isinstance(space, spaces.Dict):
        if slashed := [key for key in space if not isinstance(key, str) or "/" in key]:
            raise SettingError(f"Minari cannot store the key {slashed[0]!r}, so --record cannot.")
        return spaces.Dict([(key, _storable(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_storable, space))
    try:
        serialize_space(space)
    except NotImplementedError:
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset="".join(map(chr, range(32, 127))))
    return space


def _stacked(space: spaces.Space, values: Sequence[Any]) -> Any:
    """T members of `space` as one, with the leading axis [T] on each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: _stacked(space[key], [each[key] for each in values]) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked(part, [each[at] for each in values]) for at, part in enumerate(space))
    if isinstance(space, spaces.Text):
        return list(map(str, values))
    return np.stack([np.asarray(each, space.dtype).reshape(space.shape or ()) for each in values])
