"""Policy folders: written, opened, and started from."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import seedbed
from launching import SUPPORT, wait_for
from seedbed.plan import make_plan
from seedbed.policy import read_policy
from seedbed_learner.storage.checkpoints import Checkpoint, Checkpoints

POLICIES = SUPPORT.parents[1] / "policies"
PONG_OF_THE_RELEASE = POLICIES.parent / "tests" / "fixtures" / "pong-tiny"


def assert_same(weights, others):
    torch.testing.assert_close(weights, others, rtol=0, atol=0)


def test_a_folder_plays_as_its_run_did_and_needs_nothing_else(balanced, command, tmp_path):
    run = shutil.copytree(balanced, tmp_path / "run")
    flags = ("--json", "--random-actions=0.5")
    expected = command("eval", run, "--checkpoint=best", *flags)
    command("export", run, "--checkpoint=best", "--out=shared/pole")
    shutil.rmtree(run)
    files = {path.name for path in Path("shared").rglob("*")}
    assert files == {"pole", "policy.json", "policy.safetensors", "checksums.json"}
    assert command("eval", "shared/pole", *flags) == expected
    assert seedbed.load("shared/pole").act([0, 0, 0.1, 1]) == 1


def test_export_overwrites_no_folder(balanced, command):
    before = sorted(balanced.rglob("*"))
    assert "exists already" in command("export", balanced, "--out", balanced, status=2)
    assert sorted(balanced.rglob("*")) == before
    assert "no .pt file" in command("export", balanced, "--out=model.pt", status=2)
    assert "Add --out" in command("export", balanced, status=2)


@pytest.mark.parametrize("name", ["policy.json", "policy.safetensors", "checksums.json"])
def test_a_folder_that_lost_a_file_is_called_damaged(untrained, command, name):
    policy = untrained("dqn", "CartPole-v1")
    (policy / name).unlink()
    assert "is damaged" in command("eval", policy, status=1)


@pytest.mark.parametrize(
    "words", ["eval {}", "export {} --out=a.onnx", "play {}", "train --start-from={}"]
)
def test_a_folders_code_is_not_imported_unasked(untrained, command, monkeypatch, words):
    policy = untrained("dqn", "seedbed/HanabiSmall-v0", {"torso": "own_torso:ResidualTorso"})
    monkeypatch.delitem(sys.modules, "own_torso")
    assert "--allow-module own_torso" in command(*words.format(policy).split(), status=2)
    command("export", policy, "--out=copy")
    assert "own_torso" not in sys.modules


def test_a_folders_environment_is_not_imported_unasked(untrained, command):
    policy = untrained("dqn", "own_env:make_env")
    assert "--allow-module own_env" in command("train", "--start-from", policy, status=2)


@pytest.mark.parametrize("learners", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_new_run_begins_with_the_weights_and_the_settings(untrained, out, learners):
    no_statistics = dict.fromkeys(["normalise_observations", "rescale_observations"], False)
    policy = untrained("dqn", "CartPole-v1", {"hidden": [7, 9], **no_statistics})
    agent = {"learning_rate": 0, "target_interval": 10**6}
    run = seedbed.train(agent, start_from=policy, steps=600, seed=5, learners=learners, out=out)
    assert run.summary["updates"] > 0
    weights, saved = read_policy(policy).weights, Checkpoints(out).newest("latest", Checkpoint.read)
    assert_same(saved.policy.weights, weights)
    assert_same(saved.training["agent"]["target"]["network"], weights)
    config = tomllib.loads((out / "config.toml").read_text())
    assert (config["seed"], config["agent"]["hidden"]) == (5, [7, 9])
    assert str(policy) not in json.dumps(config)


def test_a_run_that_is_killed_early_keeps_its_starting_weights(untrained, start, command, out):
    policy = untrained("vtrace", "CartPole-v1", {"learning_rate": 0})
    run = start("train", "--start-from", policy, "--out", out)
    wait_for(lambda: Checkpoints(out).folders("latest"))
    run.close()
    assert_same(read_policy(out).weights, read_policy(policy).weights)
    assert "does not apply to resume" in command("resume", out, "--start-from", policy, status=2)


def test_a_report_keeps_a_started_run_apart_even_after_it_resumes(command):
    seedbed.train("vtrace", "CartPole-v1", steps=100, out="runs/fresh")
    seedbed.train(start_from="runs/fresh", out="runs/started")
    command("resume", "runs/started", "--steps=200")
    assert [run["differences"] for run in command("report", "runs", "--json")["runs"]] == [
        {"start_from": read_policy(Path("runs/fresh")).fingerprint()},
        {"start_from": None},
    ]


def test_another_game_is_shown_as_the_first_was():
    flags = {"start_from": PONG_OF_THE_RELEASE, "env": {"id": "ALE/Qbert-v5"}}
    settings = make_plan("train", flags).settings
    assert settings.env["image_size"] == (42, 42)
    assert settings.agent.torso == "tiny"
    assert (settings.run.steps, settings.run.target_return) == (settings.agent.anneal_steps, None)
    assert "learning rate is 0 from" in make_plan("train", flags | {"steps": 1e9}).notes[-1]


def test_a_run_takes_the_steps_of_its_starting_policy(out):
    seedbed.train("vtrace", "CartPole-v1", steps=100, out=out)
    assert make_plan("train", {"start_from": out}).settings.run.steps == 100


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("ppo CartPole-v1", "a policy of dqn, not of ppo"),
        ("dqn Acrobot-v1", "does not fit this environment's observation"),
        ("--agent.hidden=5", "does not fit these settings"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(untrained, command, out, words, problem):
    flags = ("--start-from", untrained("dqn", "CartPole-v1"), "--out", out)
    assert problem in command("train", *words.split(), *flags, status=2)
    assert not out.exists()


@pytest.mark.parametrize(
    "folder", [POLICIES / "pong", PONG_OF_THE_RELEASE], ids=["shipped", "released"]
)
def test_pongs_policies_still_win(command, folder):
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6
    result = command("eval", folder, "--json", "--episodes=4")
    assert min(result["returns"]) > 0
    assert result["mean_return"] >= 10


@pytest.mark.parametrize(
    ("folder", "score"),
    [(POLICIES / "hanabi-small", 7), (POLICIES.parent / "tests/fixtures/hanabi-rainbow", 3.5)],
    ids=["shipped", "released"],
)
def test_hanabis_policies_still_score(command, folder, score):
    pytest.importorskip("pyspiel")
    assert command("eval", folder, "--json", "--episodes=200")["mean_return"] >= score
