"""`seedbed sweep`, with real Ray Tune and real runs."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress

import psutil
import pytest

import seedbed
from launching import SUPPORT, is_gone, latest, progress, summary, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SMALL = ("--envs=4", "--eval.episodes=0", "--episodes=2", "--agent.batch-size=4")
SALARY = ("ppo", "sweep_envs:Salary", *SMALL, "--agent.unroll-length=16")


@pytest.fixture
def words(ray_home, tmp_path, out):
    def with_space(text, *flags):
        (tmp_path / "space.toml").write_text(text)
        return "sweep", *flags, f"--space={tmp_path / 'space.toml'}", f"--out={out}"

    return with_space


def result_of(*words):
    """Standard output must be the JSON alone."""
    command = [sys.executable, "-P", "-m", "seedbed", *map(str, words), "--json"]
    done = subprocess.run(command, cwd=SUPPORT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def recorded(out):
    file = out / "sweep.json"
    return json.loads(file.read_text())["runs"] if file.exists() else []


def wait_during(sweep, condition):
    wait_for(lambda: sweep.process.poll() is not None or condition(), 600)
    assert sweep.process.poll() is None, sweep.output


def processes_of(ray_home):
    """Also those that have lost their parents."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RAY_TMPDIR") == str(ray_home) and not is_gone(process):
                found.append(process)
    return [process for process in found if process.pid != os.getpid()]


def test_a_grid_ranks_bad_trials_last_and_gives_a_config(words, command, out):
    space = "env.kwargs.pay = [1.0, 3.0]\nagent.learning_rate = [1e-3, 1e30]"
    grid = words(space, *SALARY, "--steps=256", "--seeds=1")
    result = result_of(*grid)
    assert [(trial["score"], trial["status"]) for trial in result["trials"]] == [
        *((3.0, "finished"), (1.0, "finished")),
        *[(None, "diverged")] * 2,
    ]
    assert "scored with its own env.kwargs.pay" in result["warnings"][0]
    best = result["best"]
    assert best["settings"] == {"agent": {"learning_rate": 1e-3}, "env": {"kwargs": {"pay": 3.0}}}
    assert (best["path"], best["fresh_score"]) == (str(out / "trial-001"), 3.0)
    assert tomllib.loads((out / "trial-001-seed-1" / "config.toml").read_text())["seed"] == 1
    scores = {run["path"]: run["score"] for run in command("report", out, "--json")["runs"]}
    assert scores[best["path"]] == 3.0
    assert seedbed.train(config=best["config"]).summary["mean_return"] == 3.0
    assert [path.name for path in out.iterdir() if path.name.startswith(".")] == []
    assert not list(out.rglob("*.pkl"))

    assert "began with '--episodes': 2, not 3" in command(*grid, "--episodes=3", status=2)
    changed = words(space.replace("3.0", "4.0"), *SALARY, "--steps=256")
    assert "at env.kwargs.pay" in command(*changed, status=2)


def test_a_sweep_fails_if_all_its_trials_do(words, start):
    sweep = start(*words("agent.learning_rate = [1e30]", *SALARY, "--steps=256"))
    assert sweep.process.wait(600) == 1
    assert "all 1 trials failed, 1 of them with FloatingPointError" in sweep.output
    assert "Traceback" not in sweep.output


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_optuna_goes_on_without_repeating_a_trial(words, start, out, ray_home, number):
    space = "env.kwargs.pay = { min = 1.0, max = 9.0 }"
    search = words(space, *SALARY, "--steps=512", "--trials=6", "--stages=2", "--seeds=0")

    def ended():
        return [run for run in recorded(out) if run["status"] != "unfinished"]

    sweep = start(*search)
    wait_during(sweep, lambda: len(ended()) >= 2)
    assert len(processes_of(ray_home)) > 3
    if number == signal.SIGINT:
        sweep.signal(number)
    else:
        sweep.process.send_signal(number)
    sweep.wait(status=-number if number == signal.SIGKILL else 0)
    wait_for(lambda: not processes_of(ray_home))
    before, done = recorded(out), ended()
    assert len(done) < 6
    logs = {(log := out / f"trial-{run['number']:03d}.log"): log.read_text() for run in done}

    trials = result_of(*search)["trials"]
    after = recorded(out)
    assert [after[run["number"]] for run in done] == done
    assert {log: log.read_text() for log in logs} == logs
    assert [run["settings"] for run in after[: len(before)]] == [run["settings"] for run in before]
    pays = [trial["settings"]["env"]["kwargs"]["pay"] for trial in trials]
    assert [trial["score"] for trial in trials] == pytest.approx(pays)
    assert (len(set(pays)), pays[0]) == (6, max(pays))
    assert {(trial["status"], trial["steps"]) for trial in trials} == {
        ("finished", 512),
        ("pruned", 256),
    }


def test_pbt_branches_from_a_policy_copies_the_best_and_goes_on(
    words, start, out, untrained, monkeypatch
):
    monkeypatch.syspath_prepend(SUPPORT)
    policy = untrained("dqn", "sweep_envs:Salary")
    flags = ("--method=pbt", "--trials=3", "--stages=4", "--steps=1024", "--seeds=0")
    flags += ("--replay.min-size=64", "--replay.samples-per-step=1", f"--start-from={policy}")
    space = "env.kwargs.pay = { min = 1.0, max = 9.0 }"
    search = words(space, "dqn", "sweep_envs:Salary", *SMALL, *flags)
    sweep = start(*search)
    wait_during(sweep, lambda: any(len(run["scores"]) == 2 for run in recorded(out)))
    sweep.close()
    worst, _, best = sorted(recorded(out), key=lambda run: run["scores"][0])
    assert worst["ancestors"][0] == [
        1,
        best["number"],
        {"env.kwargs.pay": pytest.approx(best["scores"][0])},
    ]

    result = result_of(*search)
    assert [(trial["status"], trial["steps"]) for trial in result["trials"]] == [
        ("finished", 1024)
    ] * 3
    assert {stage for run in recorded(out) for stage, *_ in run["ancestors"]} >= {1, 3}
    for trial in result["trials"]:
        assert latest(trial["path"], "replay_size") > 768  # from all its stages
        pay = trial["settings"]["env"]["kwargs"]["pay"]
        assert (trial["score"], latest(trial["path"], "mean_return")) == pytest.approx((pay, pay))
    assert (
        len(
            {json.loads(path.read_text())["started_from"] for path in out.glob("*/launch.json")}
            - {None}
        )
        == 1
    )
    assert tomllib.loads((out / "best.toml").read_text())["start_from"] == str(out / "start")


def test_trials_declare_their_share_of_a_cluster_and_outlive_a_node(cluster, words, start, out):
    cluster.add_node(cpus=0)
    node = cluster.add_node(cpus=2)
    flags = (*SALARY, "--steps=1e9", "--checkpoint-seconds=1", f"--ray={cluster.address}")
    search = words("env.kwargs.pay = [1, 2]", *flags)
    assert "2 CPUs and 0.5 GPUs" in start(*search, "--cores=2", "--gpus=0.5").wait(status=2)
    sweep = start(*search, "--cores=2")
    (run,) = wait_for(
        lambda: [path.parents[1] for path in out.glob("*/checkpoints/latest-*")][:1], 400
    )
    node.kill()
    assert len(list(out.glob("*/progress.jsonl"))) == 1
    cluster.add_node(cpus=4)
    wait_for(
        lambda: (
            latest(run, "restarts") and all(map(progress, (out / "trial-000", out / "trial-001")))
        ),
        400,
    )
    sweep.signal(signal.SIGINT)
    assert sweep.wait().count("unfinished") == 2
    assert [summary(path.parent)["stop_reason"] for path in out.glob("*/launch.json")] == [
        "signal"
    ] * 2
