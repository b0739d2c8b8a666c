"""Whole runs on the GPU path, with real actors."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import seedbed
from agent_bench import AGENTS
from launching import free_port, summary
from seedbed.policy import Saved
from seedbed_learner import learner
from taped_graphs import TapeBackend

EXAMPLES = Path(__file__).parents[3] / "examples"
SUPPORT = Path(__file__).parents[2] / "support"
QUICK = ("r2d2", "ppo")


@pytest.fixture
def train(device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(learner, "choose_backend", lambda *_: TapeBackend(device))
    return lambda *words, **settings: seedbed.train(*words, device=device.type, **settings)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in AGENTS],
)
def test_every_agent_trains_with_nothing_eager(name, train, device, fallbacks):
    steps = 2_500 if device.type == "cpu" else 20_000  # long enough for an evaluation to end
    settings = {"steps": steps, "envs": 8, "actors": 1, "eval": {"episodes": 2, "interval": 200}}
    if name not in ("vtrace", "ppo"):
        settings["replay"] = {"capacity": 1_500, "min_size": 500, "samples_per_step": 2}
    agent = {"name": name} | ({"epochs": 1} if name == "ppo" else {})
    line = train(agent, "Pendulum-v1" if name == "sac" else "CartPole-v1", **settings).summary
    assert line["updates"] > 0
    assert math.isfinite(line["agent/loss"])
    assert abs(line["eval_return"]) > 0
    if "replay" in settings:
        assert 1_000 < line["replay_size"] <= 1_500
        assert line["samples"] == pytest.approx(2 * (line["steps"] - 600), rel=0.3)
    assert fallbacks() == []


@pytest.mark.parametrize(
    "agent",
    [
        "own_agent:ActorCritic",
        pytest.param(
            {"name": "vtrace", "torso": "own_torso:ResidualTorso"}, marks=pytest.mark.slow
        ),
    ],
)
def test_own_code_runs_unchanged_with_one_warning(agent, train, monkeypatch, out, fallbacks):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.syspath_prepend(EXAMPLES)
    assert train(agent, "CartPole-v1", steps=2_000, out=out).summary["updates"] > 1
    assert len(fallbacks()) == 1


def test_a_device_that_runs_out_of_memory_names_the_flags_that_help(monkeypatch):
    def no_memory(*arguments):
        raise torch.OutOfMemoryError("Tried to allocate 2 GiB")

    monkeypatch.setattr(AGENTS["ppo"], "update", no_memory)
    with pytest.raises(torch.OutOfMemoryError, match=r"Lower --agent\.batch-size.*allocate 2 GiB"):
        seedbed.train("ppo", "CartPole-v1", device="cpu", actors=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_two_learners_keep_identical_weights_through_graphs(name, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [SUPPORT / "on_taped_graphs.py", "train", name, "CartPole-v1", "--learners=2"]
    command += ["--device=cpu", "--steps=6000", "--eval.episodes=0", f"--out={tmp_path / 'run'}"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert "without CUDA graphs" not in ended.stdout + ended.stderr
    first, second = re.findall(r"captured weights (\S+)", ended.stdout)
    assert first == second
    assert summary(tmp_path / "run")["updates"] > 2


@pytest.mark.slow
def test_a_run_resumes_on_another_storage(device, start, out):
    common = ("--replay.capacity=5000", "--replay.samples-per-step=1", "--eval.episodes=0")
    words = ("train", "dqn", "CartPole-v1", f"--out={out}", f"--device={device}", *common)
    assert "MB of the device" in start(*words, "--steps=1500", "--replay.storage=device").wait()
    for steps, flags in (
        (2_000, ("--replay.storage=host", "--device=cpu")),
        (2_500, ("--replay.storage=device", f"--device={device}")),
    ):
        updates = summary(out)["updates"]
        start("resume", out, f"--steps={steps}", *flags).wait()
        assert summary(out)["replay_size"] > 0.7 * steps
        assert summary(out)["updates"] > updates


@pytest.mark.slow
def test_a_replay_too_large_for_the_device_exits_2_with_the_sizes(device, start):
    flags = (f"--device={device}", "--replay.storage=device", "--replay.capacity=100000000000")
    assert "100,000,000,000 steps need" in start("train", "dqn", "CartPole-v1", *flags).wait(2)


@pytest.mark.slow
def test_two_learners_save_and_restore_their_device_replays(start, out):
    flags = ("--learners=2", "--device=cpu", "--replay.storage=device", "--eval.episodes=0")
    flags += ("--replay.min-size=500", "--replay.samples-per-step=1", f"--out={out}")
    start("train", "r2d2", "CartPole-v1", *flags, "--steps=4000").wait()
    assert summary(out)["updates"] > 0
    start("resume", out, "--steps=4500", "--learners=1", "--replay.storage=host").wait()
    assert summary(out)["replay_size"] > 3_000


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_cartpole_is_solved(name):
    line = seedbed.train(name, "CartPole-v1", device="cuda", target_return=475, seconds=60).summary
    assert line["stop_reason"] == "target_return"


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["btr", "r2d2", "vtrace"])
def test_atari_trains_with_nothing_eager(name, fallbacks):
    settings = {"preset": "image", "steps": 8_000, "eval": {"episodes": 0}}
    if name != "vtrace":
        settings["replay"] = {"capacity": 10_000, "min_size": 4_000}
    line = seedbed.train(name, "ALE/Pong-v5", device="cuda", **settings).summary
    assert math.isfinite(line["agent/loss"])
    assert fallbacks() == []


@pytest.mark.gpu
def test_deterministic_runs_give_the_same_weights(start, tmp_path):
    weights = []
    for out in (tmp_path / "first", tmp_path / "second"):
        flags = ("--device=cuda", "--deterministic=true", "--steps=3000", f"--out={out}")
        start("train", "dqn", "CartPole-v1", *flags).wait()
        weights.append(Saved(out, "latest", ()).agent.network.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
