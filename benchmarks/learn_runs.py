"""Trains one seed of a task with the real command, and judges it on fresh episodes."""

import csv
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import seedbed
from learn_tasks import Task

_CURVE_POINTS = 30
_EPISODES_PER_POINT = 5


@dataclass
class Result:
    seed: int
    steps: int  # of the weights that were judged
    seconds: float  # of the whole run, from its first step
    own: float | None  # the run's own evaluation of those weights, or its last one
    fresh: list[float]  # one mean return, or the share of games lost in each seat
    at_milestone: float | None
    curve: list[tuple[int, float]]  # steps, and the mean return of training episodes


def run(task: Task, seed: int, folder: Path) -> Result:
    shutil.rmtree(folder, ignore_errors=True)
    _seedbed("train", task.agent, task.env, *task.stop.split(), f"--seed={seed}", f"--out={folder}")
    lines = [json.loads(line) for line in (folder / "progress.jsonl").read_text().splitlines()]
    evaluated = [line for line in lines if line["eval_return"] is not None]
    own = [line["eval_return"] for line in evaluated]
    if task.against_random:
        policy = seedbed.load(folder, checkpoint=task.checkpoint)
        fresh = [_share_lost(policy, seat, task.episodes) for seat in range(2)]
        steps = lines[-1]["steps"]
    else:
        flags = [f"--episodes={task.episodes}", f"--checkpoint={task.checkpoint}", "--json"]
        if ":" in task.env:
            flags.append(f"--allow-module={task.env.partition(':')[0]}")
        evaluation = json.loads(_seedbed("eval", str(folder), *flags))
        fresh, steps = [evaluation["mean_return"]], evaluation["steps"]
    due = [line for line in evaluated if task.milestone and line["seconds"] <= task.milestone[0]]
    return Result(
        seed,
        steps,
        lines[-1]["seconds"],
        max(own if task.checkpoint == "best" else own[-1:], default=None),
        fresh,
        due[-1]["eval_return"] if due else None,
        _curve(folder),
    )


def _seedbed(*words: str) -> str:
    """Runs in this folder, where the command finds learn_envs."""
    command = [sys.executable, "-m", "seedbed", *words]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`seedbed {' '.join(words)}` failed:\n{done.stderr}")
    return done.stdout


def _share_lost(policy: seedbed.Policy, seat: int, games: int) -> float:
    """Against a player who picks any legal move, in a turn-based PettingZoo game."""
    env, generator = policy.make_env(), np.random.default_rng(seat)
    own, lost = env.possible_agents[seat], 0
    for game in range(games):
        env.reset(seed=game)
        policy.reset()
        for player in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                lost += player == own and reward < 0
                env.step(None)
            elif player == own:
                env.step(policy.act(observation, reward, seat=seat))
            else:
                env.step(generator.choice(np.flatnonzero(observation["action_mask"])))
    env.close()
    return lost / games


def _curve(folder: Path) -> list[tuple[int, float]]:
    with (folder / "episodes.csv").open() as file:
        episodes = np.array([(row["step"], row["return"]) for row in csv.DictReader(file)], float)
    points = int(np.clip(len(episodes) // _EPISODES_PER_POINT, 1, _CURVE_POINTS))
    borders = np.linspace(0, episodes[-1, 0], points, endpoint=False)[1:]
    parts = np.split(episodes, np.searchsorted(episodes[:, 0], borders))
    return [(int(part[:, 0].mean()), round(part[:, 1].mean(), 2)) for part in parts if len(part)]
