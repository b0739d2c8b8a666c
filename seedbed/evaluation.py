"""`seedbed eval`: episodes of a saved policy."""

import json
import statistics
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seedbed.policy import Saved
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.quota import Quota
from seedbed_actor.envs.registry import is_llvm, make_group
from seedbed_actor.generators import BUILDING, PLAYING, seed_globals
from seedbed_learner.storage.checkpoints import Kind
from seedbed_protos.rows import Rows, legal_choices
from seedbed_protos.settings import setting
from seedbed_protos.spec import EnvSpec

_EPISODES = 10
_MAX_ENVS = 32


@dataclass(frozen=True)
class EvalFlags:
    episodes: int | None = setting(
        None, f"Episodes to play: {_EPISODES}, or one for each program in a folder.", at_least=1
    )
    seed: int = setting(0, "Seeds the environments.", at_least=0)
    greedy: bool = setting(True, "Take the best action. --no-greedy acts as in training.")
    checkpoint: Kind = setting("latest", "Which weights to play.")
    json: bool = setting(False, "Print one JSON object.")
    allow_module: tuple[str, ...] = setting((), "Modules that the run may import.")


@dataclass(frozen=True)
class EvalEnvFlags:
    kwargs: dict[str, Any] = setting(
        {}, "Arguments to change from those of training, as for other levels or programs."
    )


def play(
    saved: Saved, config: EnvConfig, episodes: int, seed: int, greedy: bool
) -> tuple[list[float], list[int]]:
    """Returns and lengths. Shares are fixed beforehand, so short episodes are not favoured."""
    envs = min(episodes, _MAX_ENVS)
    policy = saved.lane_policy(greedy)
    slots = policy.join(envs)
    returns: list[float] = []
    lengths: list[int] = []
    seed_globals(seed, BUILDING)
    with closing(make_group(config, envs)) as group:
        saved.require_same(group.spec)
        quota = Quota(group, episodes)
        seed_globals(seed, PLAYING)
        rows = quota.reset(seed)
        while True:
            if rows.episodes is not None:
                returns += rows.episodes.returns.tolist()
                lengths += rows.episodes.lengths.tolist()
            if quota.done:
                return returns, lengths
            rows = quota.step(
                policy.act(slots[rows.lanes], as_received(saved.spec, rows), saved.steps).action
            )


def as_received(spec: EnvSpec, rows: Rows) -> Rows:
    """The rows as the learner would see them after the wire."""
    return replace(
        rows,
        reward=rows.reward.astype(np.float32),
        observation={
            field.name: rows.observation[field.name].astype(field.dtype) for field in spec.fields
        },
        mask=None if rows.mask is None else legal_choices(spec, rows.mask.astype(bool)),
    )


def evaluate(path: Path, flags: EvalFlags, env: EvalEnvFlags) -> str:
    saved = Saved(path, flags.checkpoint, flags.allow_module)
    config = saved.env_config(**env.kwargs)
    torch.manual_seed(flags.seed)
    describe = _describe_episodes
    if is_llvm(config.id):
        from seedbed.llvm_evaluation import describe_programs, play_programs

        result = play_programs(saved, config, flags.episodes, _EPISODES, flags.seed, flags.greedy)
        describe = describe_programs
    else:
        returns, lengths = play(
            saved, config, flags.episodes or _EPISODES, flags.seed, flags.greedy
        )
        result = {"returns": returns, "lengths": lengths}
    result = {"mean_return": statistics.fmean(result["returns"]), **result, "steps": saved.steps}
    return json.dumps(result) if flags.json else describe(result)


def _describe_episodes(result: dict[str, Any]) -> str:
    returns = result["returns"]
    return (
        f"Mean return {result['mean_return']:,.2f} over {len(returns)} episodes (from "
        f"{min(returns):,.2f} to {max(returns):,.2f}), with the weights of step "
        f"{result['steps']:,}."
    )
