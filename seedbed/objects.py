"""Names the Python objects that `train` is given, and finds them again for a stored run."""

import logging
import sys
from collections.abc import Collection
from pathlib import Path
from types import FunctionType
from typing import Any

from seedbed.fingerprint import fingerprint
from seedbed.settings.layers import Layer
from seedbed_actor.envs.ids import is_atari
from seedbed_learner.agents.registry import BUILT_IN, find_agent
from seedbed_protos.objects import (
    NAMELESS,
    PREFIX,
    Given,
    is_importable,
    is_missing,
    objects_in,
    with_objects,
)
from seedbed_protos.settings import SettingError
from seedbed_protos.user_modules import import_module

logger = logging.getLogger("seedbed")

_remembered: dict[Path, list[Given]] = {}  # by the folder of each run of this process


def with_named_objects(flags: Layer) -> Layer:
    """`flags` are normalised. An environment is pickled now, with its variables as they are."""
    agent, env = dict(flags.get("agent", {})), dict(flags.get("env", {}))
    for key, what in (("name", "agent"), ("torso", "torso")):
        if not isinstance(agent.get(key, ""), str):
            agent[key] = _named_class(agent[key], what)
    if "id" in env:
        env["id"] = _named_env(env["id"])
    if not isinstance(wrappers := env.get("wrappers", ""), str):
        listed = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
        env["wrappers"] = [_named_wrapper(each, place) for place, each in enumerate(listed, 1)]
    if not flags.get("debug"):
        for given in objects_in(env):
            given.pickled  # noqa: B018
    return flags | {name: table for name, table in (("agent", agent), ("env", env)) if table}


def env_fingerprint(env: Layer) -> str | None:
    """Of the environment and wrappers that have no importable name; None if there are none."""
    values = [given.value for given in objects_in(env) if given.startswith(PREFIX)]
    if not values:
        return None
    import gymnasium

    from seedbed_actor.envs.lookup import WithRegistry, is_standard

    # Of the registry, which grows with every import, only the ids that they name count.
    bare = [value.__wrapped__ if isinstance(value, WithRegistry) else value for value in values]
    own = {name: each for name, each in gymnasium.registry.items() if not is_standard(each)}
    return fingerprint(*bare, registry=own)


def remember(run: Path, settings: Layer) -> None:
    _remembered[run.resolve()] = list(objects_in(settings))


def recalled(folder: Path, table: Layer, allowed: Collection[str]) -> Layer:
    """A stored table with its objects: those that this process ran, or an allowed module's."""

    def recall(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [recall(key, each) for each in value]
        if not is_missing(value):
            return value
        if (found := _find(value, allowed, is_env=key == "id")) is None:
            raise SettingError(_how_to_give(folder, value))
        return found

    table = with_objects(table, _remembered.get(folder.resolve(), []))
    return {key: recall(key, value) for key, value in table.items()}


def may_stand_for(name: object, stored: str) -> bool:
    """Whether a resumed run takes `name` in place of the agent or environment that it has."""
    if not (stored.startswith(PREFIX) and isinstance(name, str) and ":" in name):
        return name == stored
    is_comparable = name.startswith(PREFIX) and NAMELESS not in (name, stored)
    return name == stored or not is_comparable


def _named_class(value: Any, what: str) -> str:
    if not isinstance(value, type):
        kind = type(value).__name__
        hint = f"pass {kind} itself" if hasattr(value, "state_dict") else "pass a class or a name"
        raise SettingError(f"The {what} is a {kind}, but Seedbed builds its own: {hint}.")
    built_in = (name for name in BUILT_IN if what == "agent" and find_agent(name) is value)
    return next(built_in, None) or Given.of(_name_of(value), value)


def _named_env(value: Any) -> str:
    if isinstance(value, str):
        return _registered_here(value) or value
    if not isinstance(value, type) and hasattr(value, "step"):
        env_id = getattr(getattr(value, "spec", None), "id", None)
        call = f"gymnasium.make({env_id!r})" if env_id else f"{type(value).__name__}(...)"
        raise SettingError(
            "The environment is an instance, but each actor builds its own copies. Pass a function "
            f"that makes one, as in `lambda: {call}`."
        )
    if not callable(value):
        raise SettingError(f"An environment is an id, a class or a function, not {value!r:.80}.")
    return Given.of(_name_of(value), _with_registry(value))


def _named_wrapper(value: Any, place: int) -> str:
    if isinstance(value, str):
        return value
    if not callable(value):
        raise SettingError(f"A wrapper is a name, a class or a function, not {value!r:.80}.")
    name = _name_of(value)
    # Closures that differ may share a name.
    is_ambiguous = name.startswith(PREFIX) and "<" in getattr(value, "__qualname__", "<")
    return Given.of(f"{PREFIX}wrapper_{place}" if is_ambiguous else name, value)


def _name_of(value: Any) -> str:
    if not (isinstance(value, type | FunctionType) and value.__name__.isidentifier()):
        return NAMELESS
    module, name = value.__module__, value.__name__
    is_found_there = getattr(sys.modules.get(module), name, None) is value
    return f"{module}:{name}" if is_found_there and is_importable(module) else PREFIX + name


def _registered_here(env_id: str) -> Given | None:
    if "gymnasium" not in sys.modules or is_atari(env_id):
        return None
    from seedbed_actor.envs import lookup

    if (registration := lookup.registration_of(env_id)) is None:
        return None
    # A standard id is sent too, since this program may have registered it anew.
    name = env_id if lookup.is_standard(registration) else PREFIX + registration.id
    return lookup.as_given(name, registration)


def _with_registry(function: Any) -> Any:
    from seedbed_actor.envs import lookup

    return lookup.WithRegistry(function)


def _find(name: str, allowed: Collection[str], is_env: bool) -> Given | None:
    short = name.removeprefix(PREFIX)
    for module in map(import_module, allowed):
        if is_env and (registered := _registered_here(short)) == name:
            return registered
        if callable(value := getattr(module, short, None)):
            if name == NAMELESS:  # which the module may have for another purpose
                logger.warning(f"The environment is {module.__name__}.{short}.")
            return Given.of(name, _with_registry(value) if is_env else value)
    return None


def _how_to_give(folder: Path, name: str) -> str:
    short = name.removeprefix(PREFIX)
    return (
        f"{folder} was trained with {short}, a Python object that a folder cannot hold. To give it "
        f"again, {'define' if short.isidentifier() else 'register'} {short} in a module and pass "
        "--allow-module MODULE; in Python, allow_modules=['__main__'] finds it in your script or "
        "notebook. seedbed.train(AGENT, ENV, out=RUN, resume=True) also takes the object itself."
    )
