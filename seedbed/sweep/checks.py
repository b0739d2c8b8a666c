"""Refuses a space that holds settings with which a trial could not start, or not go on."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch

from seedbed.plan import Plan, make_plan
from seedbed.settings.layers import Layer, merged
from seedbed.settings.resolve import to_settings
from seedbed.sweep.space import Point, Space, as_layer, described, grid, grid_size
from seedbed_learner.agents import parts
from seedbed_learner.agents.interface import Rounds
from seedbed_learner.agents.layout import layout_of
from seedbed_learner.agents.registry import build_agent, find_agent
from seedbed_learner.config import Settings
from seedbed_learner.data import trees
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import EnvSpec

_MAX_COMBINATIONS = 1_000


def plan_of(flags: Layer, point: Point) -> Plan:
    with _blamed_on(point):
        return make_plan("train", merged(flags, as_layer(point)))


def check_space(space: Space, flags: Layer, first: Plan, ends: list[int], is_pbt: bool) -> None:
    """`first` is the plan of the grid's first point, and `ends` are the steps of the stages."""
    origin, tree = next(grid(space)), first.settings.to_tree()

    def checked(point: Point) -> Settings:
        with _blamed_on(point):
            layer = as_layer(point)
            settings = to_settings(merged(tree, layer), layer)
            _require_fit_for_stages(settings, ends)
        return settings

    checked(origin)
    fixed = _fixed_state(first.settings, first.spec) if is_pbt or first.start else {}
    for key, dimension in space.items():
        for value in dimension.values[1:]:
            point = origin | {key: value}
            settings = checked(point)
            # Only a new environment needs a probe of its own.
            spec = plan_of(flags, point).spec if key.startswith("env.") else first.spec
            state = _fixed_state(settings, spec) if fixed else {}
            if is_pbt and state != fixed:
                raise SettingError(
                    f"pbt cannot search {key}: a trial goes on from another's checkpoint, and that "
                    "setting shapes what a checkpoint holds. Fix it, or use --method optuna."
                )
            if state.get("network") != fixed.get("network"):
                raise SettingError(
                    f"With --start-from the network is given, so {key} cannot be searched."
                )
    if grid_size(space) <= _MAX_COMBINATIONS:
        for point in grid(space):
            checked(point)


@contextmanager
def _blamed_on(point: Point) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{error} (In a trial with {described(point)}.)") from None


def _require_fit_for_stages(settings: Settings, ends: list[int]) -> None:
    """Each stage is a run that resumes the last one."""
    agent, steps = settings.agent, ends[0]
    is_in_rounds = isinstance(find_agent(settings.agent_name).data(agent), Rounds)
    least = agent.batch_size * agent.unroll_length if is_in_rounds else 1
    least = settings.replay.min_size if settings.replay else least
    if len(ends) > 1 and steps < least:
        raise SettingError(
            f"A stage of {steps:,} steps is too short for an update, which takes {least:,}. "
            "Raise --steps, or lower --stages."
        )
    if len(ends) > 1 and settings.replay and not settings.replay.save:
        raise SettingError("Without --replay.save, each stage would begin with an empty replay.")


def _fixed_state(settings: Settings, spec: EnvSpec | None) -> dict[str, Any]:
    """What a checkpoint or a saved replay would either not fit, or silently put back."""
    if spec is None:
        return {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        agent = build_agent(settings.agent_name, settings.agent, spec, torch.device("cpu"))
    for optimiser in parts.optimisers(agent):  # a resumed run does follow its learning rate
        for group in optimiser.param_groups:
            group.update(lr=0, initial_lr=0)
    network = agent.network
    return {
        # Buffers too, since some are not saved but give the weights their meaning.
        "network": (str(network), _digest([network.state_dict(), dict(network.named_buffers())])),
        "training": _digest(agent.state_dict()),
        "unrolls": layout_of(agent) if settings.replay else None,
    }


def _digest(state: Any) -> tuple[str, bytes]:
    tree, tensors = trees.split(state)
    return json.dumps(tree), hashlib.sha256(safetensors.torch.save(tensors)).digest()
