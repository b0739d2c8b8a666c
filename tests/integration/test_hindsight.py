"""Whole runs with --replay.hindsight."""

import csv
import json
from pathlib import Path

import pytest

import seedbed
from cases import slow
from launching import summary
from seedbed.cli import main

ROOT = Path(__file__).parents[2]
AUDITED = ["goal_bench:GoalAuditor", "goal_envs:Ring", "--replay.hindsight=0.75", "--envs=4"]
AUDITED += ["--replay.min-size=100", "--agent.unroll-length=4", "--steps=600"]
PORTS = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
ALLOWED = "--allow-module=goal_bench,goal_envs"


def assert_swapped(out, share=0.75):
    assert summary(out)["agent/swapped"] == pytest.approx(share, abs=0.07)


def test_a_run_swaps_its_share_and_reports_real_episodes(out, capsys):
    assert main(["train", *AUDITED, "--eval.episodes=40", f"--out={out}"]) == 0
    assert_swapped(out)
    line = summary(out)
    with (out / "episodes.csv").open() as file:
        lengths = [int(row["length"]) for row in csv.DictReader(file)]
    assert sum(lengths) <= line["replay_size"] <= line["steps"] <= sum(lengths) + 4 * 9
    assert line["samples"] <= 8 * (line["steps"] - 100)
    assert 0.3 < line["eval_success_rate"] < 0.9
    capsys.readouterr()
    # Without the pit, an episode that ends before its time limit has reached the goal.
    variant = '--env.kwargs={"pit_chance": 0, "limit": 3}'
    assert main(["eval", str(out), ALLOWED, variant, "--episodes=50", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert sum(length < 3 for length in result["lengths"]) / 50 <= result["success_rate"] < 0.9


@pytest.mark.parametrize(
    "flags",
    [
        slow("--front-ends=2 --actors=2"),
        slow("--learners=2 --actors=2"),
        slow("--replay.storage=device"),
        slow("--debug"),
        slow("--ray=local"),
    ],
)
def test_it_works_with(flags, out, start):
    start("train", *AUDITED, *flags.split(), f"--out={out}").wait()
    assert_swapped(out)


@pytest.mark.slow
def test_separate_actors_and_shards_serve_it(start, out):
    shard = start("replay", "--listen=127.0.0.1:0")
    addresses = f"--replay.addresses={shard.address()}"
    learner = start("learner", *AUDITED, *PORTS, addresses, f"--out={out}")
    start("actor", "--learner", learner.address(), "--allow-module=goal_envs")
    learner.wait()
    assert_swapped(out)


@pytest.mark.slow
def test_a_run_resumes_with_its_goals_and_with_another_share(out):
    assert main(["train", *AUDITED, f"--out={out}"]) == 0
    for steps, share in ((900, 0.4), (1_200, 0)):
        resumed = [f"--steps={steps}", f"--replay.hindsight={share}"]
        assert main(["resume", str(out), ALLOWED, *resumed]) == 0
        assert summary(out)["replay_size"] > steps - 50
        assert_swapped(out, share)


@pytest.mark.slow
def test_what_an_actor_finds_amiss_reaches_the_summary(out, start):
    words = [word.replace("Ring", "EndsWithoutSaying") for word in AUDITED[1:]]
    start("train", "dqn", *words, "--front-ends=1", "--eval.episodes=0", f"--out={out}").wait()
    assert "seems to end at its goal" in str(summary(out)["warnings"])


@pytest.mark.slow
def test_a_deterministic_run_repeats(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    env, flags = (
        "examples.bit_flip:BitFlip",
        {"preset": "goals", "steps": 2_000, "deterministic": True},
    )
    first, second = (seedbed.train("dqn", env, out=tmp_path / name, **flags) for name in "ab")
    assert first.summary["agent/loss"] == second.summary["agent/loss"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn CartPole-v1", "but CartPole-v1 has the fields observation"),
        slow("r2d2 goal_envs:Ring", "does not apply to r2d2, which replays whole sequences"),
        slow("ppo goal_envs:Ring", "does not apply to ppo, which has no replay"),
        slow("dqn goal_envs:WithoutRewardMethod", "compute_reward(achieved_goal, desired_goal"),
        slow("dqn goal_envs:Ring --env.wrappers=goal_envs:Bonus", "needs them to agree"),
    ],
)
def test_what_cannot_have_it_is_refused(words, message, out, capsys):
    assert main(["train", *words.split(), "--replay.hindsight=0.8", f"--out={out}"]) == 2
    assert message in capsys.readouterr().err
