"""Finds agents by name, and builds them."""

import importlib
import inspect

import torch

from seedbed_learner.agents.interface import Agent, AgentConfig
from seedbed_learner.networks.squashed import require_bounds
from seedbed_protos.settings import SettingError, did_you_mean
from seedbed_protos.spec import EnvSpec
from seedbed_protos.user_modules import import_object

_CLASS_NAMES = {
    "dqn": "DQN",
    "rainbow": "Rainbow",
    "btr": "BTR",
    "r2d2": "R2D2",
    "vtrace": "VTrace",
    "ppo": "PPO",
    "sac": "SAC",
}
BUILT_IN = tuple(_CLASS_NAMES)


def find_agent(name: str) -> type[Agent]:
    if name in BUILT_IN:
        return getattr(
            importlib.import_module(f"seedbed_learner.agents.{name}"), _CLASS_NAMES[name]
        )
    if ":" not in name:
        raise SettingError(
            f"There is no agent {name!r}.{did_you_mean(name, BUILT_IN)} "
            f"The agents are {', '.join(BUILT_IN)}, or module:Class for your own."
        )
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise SettingError(f"{name} is not a subclass of seedbed.Agent.")
    if missing := sorted(found.__abstractmethods__):
        raise SettingError(f"{name} must also define {', '.join(missing)}.")
    return found


def built_in_base(name: str) -> str | None:
    """The built-in agent that this one is, or that it extends."""
    modules = {f"seedbed_learner.agents.{each}": each for each in BUILT_IN}
    bases = (modules.get(base.__module__) for base in find_agent(name).__mro__)
    return next(filter(None, bases), None)


def inherited_keys(name: str) -> set[str]:
    """The settings of `built_in_base` that this agent's Config does not declare anew."""
    if (base := built_in_base(name)) is None:
        return set()
    own, inherited = (find_agent(each).Config.__dataclass_fields__ for each in (name, base))
    return {key for key in inherited if own.get(key) is inherited[key]}


def ignored_defaults(name: str) -> list[str]:
    """Settings that a Config assigns anew in a way that a dataclass does not see."""
    config, ignored = find_agent(name).Config, []
    for key in config.__dataclass_fields__:
        owner = next((base for base in config.__mro__ if key in vars(base)), None)
        if owner is None or inspect.ismemberdescriptor(vars(owner)[key]):  # as with slots=True
            continue
        if not ("__dataclass_fields__" in vars(owner) and key in inspect.get_annotations(owner)):
            ignored.append(key)
    return ignored


def is_built_in(agent: Agent) -> bool:
    """False for a user's subclass too."""
    return type(agent).__module__ in (f"seedbed_learner.agents.{name}" for name in BUILT_IN)


def require_fit(name: str, spec: EnvSpec) -> None:
    kind = spec.actions.kind
    if kind not in find_agent(name).action_kinds:
        fitting = [other for other in BUILT_IN if kind in find_agent(other).action_kinds]
        raise SettingError(
            f"This environment has {kind} actions, which {name} cannot take. "
            f"Use {' or '.join(fitting)}."
        )
    if getattr(find_agent(name), "needs_bounds", False):
        require_bounds(spec.actions)


def build_agent(name: str, config: AgentConfig, spec: EnvSpec, device: torch.device) -> Agent:
    require_fit(name, spec)
    return find_agent(name)(config, spec, device)
