"""Presets: one shipped file per built-in agent with a table for each, or an agent's `presets`.

A preset may name the one that it `extends`, and the environment ids that it `matches`.
"""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from seedbed.settings.layers import Layer, merged, normalised
from seedbed.settings.resolve import require_known
from seedbed_actor.envs.config import ATARI_SETTINGS
from seedbed_actor.envs.ids import is_atari
from seedbed_learner.agents.registry import BUILT_IN, built_in_base, find_agent, inherited_keys
from seedbed_protos.settings import SettingError, did_you_mean
from seedbed_protos.spec import EnvSpec

_FOLDER = Path(__file__).parent.parent / "presets"
_RELEASED = _FOLDER / "91e7dc0"  # that release's files, which never change
_DEFAULT_LIMIT = {"steps": 1_000_000}
_LARGE_IMAGE_SIDE = 36  # the smallest image side that the Nature CNN accepts


def presets_of(agent: str, as_released: bool = False) -> dict[str, Layer]:
    """A subclass's own presets come first, and lie over those of the same name that it inherits."""
    if agent in BUILT_IN:
        presets = tomllib.loads((_FOLDER / f"{agent}.toml").read_text())
        if as_released and (file := _RELEASED / f"{agent}.toml").exists():
            presets |= tomllib.loads(file.read_text())
        return presets
    presets = _from_built_in_base(agent)
    for base in reversed(find_agent(agent).__mro__):
        own = _checked(agent, vars(base).get("presets", {}))
        own = {name: merged(presets.get(name, {}), preset) for name, preset in own.items()}
        presets = own | {name: preset for name, preset in presets.items() if name not in own}
    return presets | {"vector": {}} if as_released else presets  # the only one then, and empty


def _from_built_in_base(agent: str) -> dict[str, Layer]:
    """Without the settings that the subclass's Config declares anew, whose defaults must hold."""
    if (base := built_in_base(agent)) is None:
        return {"vector": {}}
    inherited, presets = inherited_keys(agent), presets_of(base)
    for preset in presets.values():
        table = preset.get("agent", {})
        preset["agent"] = {key: table[key] for key in table if key in inherited}
    return presets


def _checked(agent: str, presets: object) -> dict[str, Layer]:
    if not (isinstance(presets, dict) and all(isinstance(each, dict) for each in presets.values())):
        raise SettingError(
            f"The presets of {agent} must be a dict of dicts, such as "
            '{"vector": {"envs": 16, "agent": {"discount": 0.9}}}.'
        )
    checked = {}
    for name, preset in presets.items():
        try:
            checked[name] = normalised(preset)
            settings = dict(checked[name])
            matches, base = settings.pop("matches", []), settings.pop("extends", "")
            if not isinstance(matches, list | tuple) or not isinstance(base, str):
                raise SettingError("`matches` must be a list of patterns, and `extends` one name.")
            require_known(settings, agent)
        except SettingError as error:
            raise SettingError(f"In the preset {name!r} of {agent}: {error}") from None
    return checked


def choose_preset(agent: str, env_id: str, spec: EnvSpec | None) -> str:
    """The preset made for this environment if there is one, else that for its kind."""
    presets = presets_of(agent)
    for name, preset in presets.items():
        if any(_matches(env_id, pattern) for pattern in preset.get("matches", ())):
            return name
    kinds = ["atari"] if is_atari(env_id) else []
    if spec:
        sides = [min(field.shape[1:]) for field in spec.fields if field.is_image]
        is_continuous = spec.actions.kind == "continuous"
        fits = {
            "image": max(sides, default=0) >= _LARGE_IMAGE_SIDE,
            "masked-game": spec.seats > 1 and spec.masked and not is_continuous,
            "game": spec.seats > 1 and not is_continuous,  # first, as a board is a small image too
            "small-image": bool(sides),
            "continuous": is_continuous,
        }
        kinds += [kind for kind, is_fit in fits.items() if is_fit]
    return next((kind for kind in kinds if kind in presets), "vector")


def _matches(env_id: str, pattern: str) -> bool:
    """The id's module counts only for a pattern that names one."""
    return fnmatchcase(env_id if ":" in pattern else env_id.rpartition(":")[2], pattern)


def load_preset(agent: str, name: str, as_released: bool = False) -> Layer:
    return merged(_DEFAULT_LIMIT, _extended(agent, presets_of(agent, as_released), name, ()))


def fitted_to(env_id: str, preset: Layer) -> Layer:
    """An Atari preset may serve another game, which has no lives or sticky actions to set."""
    if is_atari(env_id) or "env" not in preset:
        return preset
    env = preset["env"]
    return preset | {"env": {key: env[key] for key in env if key not in ATARI_SETTINGS}}


def _extended(agent: str, presets: dict[str, Layer], name: str, above: tuple[str, ...]) -> Layer:
    if name in above:
        raise SettingError(f"The preset {name!r} of {agent} extends itself.")
    if name not in presets:
        owners = [
            path.stem for path in sorted(_FOLDER.glob("*.toml")) if name in presets_of(path.stem)
        ]
        if owners:
            raise SettingError(f"The preset {name!r} is for {', '.join(owners)}, not for {agent}.")
        raise SettingError(
            f"{agent} has no preset {name!r}.{did_you_mean(name, presets)} "
            f"Its presets are {', '.join(presets)}."
        )
    preset = dict(presets[name])
    preset.pop("matches", None)
    base = preset.pop("extends", None)
    return merged(_extended(agent, presets, base, (*above, name)), preset) if base else preset
