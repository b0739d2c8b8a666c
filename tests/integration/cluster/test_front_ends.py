"""Runs whose streams are held by front ends. The auditors check every sample that they get."""

import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import seedbed
from cases import slow
from launching import SUPPORT, is_gone, latest, summary, wait_for
from seedbed.settings.resolve import to_settings
from seedbed_learner.inference.front_ends.pool import FrontEnds
from seedbed_learner.learner import Rank
from seedbed_learner.system import machine
from seedbed_learner.system.stopping import Stop
from seedbed_learner.telemetry.counters import StageClock
from seedbed_protos.address import Address

PORTS = ("--listen=127.0.0.1:0", "--metrics=127.0.0.1:0")
# Ledger refuses the filler actions that a larger evaluation gives to environments that are done.
LEDGER = ("tasks:Ledger", "--env.stack=3", "--eval.episodes=1", "--eval.interval=500")
LEDGER += ("--agent.unroll-length=8", "--agent.batch-size=8")
REPLAY = ("--replay.min-size=100", "--replay.samples-per-step=1")
AUDITS = {
    "windows": ("instruments:Auditor", *LEDGER, *REPLAY),
    "replay": ("instruments:UnrollAuditor", *LEDGER, *REPLAY),
    "queue": ("instruments:UnrollAuditor", *LEDGER, "--agent.buffer=queue"),
    "rounds": ("instruments:UnrollAuditor", *LEDGER, "--agent.buffer=rounds"),
}


def front_ends(command):
    living = (child for child in command.children() if not is_gone(child))
    return [child for child in living if "front_ends" in " ".join(child.cmdline())]


def go_on(command, out, steps=500):
    """Waits until the run has played that many more steps and has trained."""
    target, updates = latest(out, "steps") + steps, latest(out, "updates")

    def has_gone_on():
        assert command.process.poll() is None, command.output
        return latest(out, "steps") > target and latest(out, "updates") > updates

    wait_for(has_gone_on)


@pytest.mark.parametrize("audit", ["windows", slow("replay"), slow("queue"), slow("rounds")])
def test_killed_front_ends_are_replaced_and_no_sample_is_wrong(start, out, audit):
    flags = ("--front-ends=2", "--actors=3", "--envs=12", "--steps=1e9", f"--out={out}")
    run = start("train", *AUDITS[audit], *flags)
    go_on(run, out)
    first = front_ends(run)
    assert len(first) == 2
    assert not any("torch" in part.path for part in first[0].memory_maps())
    for process in first:
        process.kill()
        go_on(run, out)
    wait_for(lambda: len(set(front_ends(run)) - set(first)) == 2)
    go_on(run, out)
    wait_for(lambda: latest(out, "actors") == 3)
    last = front_ends(run)
    run.signal(signal.SIGINT)
    assert run.wait().count("A front end was lost") == 2
    assert summary(out)["env_faults"] == 0
    assert all(map(is_gone, last))


@pytest.mark.parametrize("audit", [slow("windows"), "replay"])
def test_every_step_reaches_the_replay_when_the_run_ends(start, out, audit):
    flags = ("--front-ends=2", "--actors=2", "--envs=6", "--steps=2000", f"--out={out}")
    start("train", *AUDITS[audit], *flags).wait()
    line = summary(out)
    # The outcome of each lane's last action never came.
    assert line["steps"] - 6 <= line["replay_size"] <= line["steps"]
    assert line["episodes"] == len((out / "episodes.csv").read_text().splitlines()) - 1 > 100
    assert line["eval_return"] is not None


@pytest.mark.parametrize("learners", [1, 2])
@pytest.mark.slow
def test_a_round_is_played_by_the_newest_weights_and_loses_no_step(start, out, learners):
    flags = ("--front-ends=2", "--actors=3", "--envs=6", "--steps=3000", f"--learners={learners}")
    start("train", *AUDITS["rounds"], *flags, f"--out={out}").wait()
    line = summary(out)
    assert line["agent/largest_stale_share"] == 0
    assert line["steps"] - 2 * 8 * 8 <= line["samples"] <= line["steps"]


@pytest.mark.slow
@pytest.mark.parametrize("audit", ["windows", "rounds"])
def test_samples_are_right_while_actors_come_and_go(start, out, audit):
    learner = start("learner", *AUDITS[audit], *PORTS, "--front-ends=2", f"--out={out}")
    words = ("actor", "--learner", learner.address(), "--allow-module=tasks")
    start(*words, "--envs=3")
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        go_on(learner, out)
        visitor = start(*words, "--envs=16")
        wait_for(lambda: latest(out, "actors") == 2)
        visitor.signal(number)
        wait_for(lambda: latest(out, "actors") == 1)
    go_on(learner, out)


@pytest.mark.slow
@pytest.mark.parametrize("audit", ["rounds", "queue"])
def test_a_frozen_front_end_is_replaced(audit, start, out):
    flags = ("--front-ends=2", "--actors=2", "--envs=8", "--steps=1e9", f"--out={out}")
    run = start("train", *AUDITS[audit], *flags)
    go_on(run, out)
    front_ends(run)[0].suspend()
    run.expect("A front end was lost")
    go_on(run, out)


@pytest.mark.slow
def test_a_killed_learner_leaves_no_front_end_and_its_port_is_never_shared(
    start, out, free_address
):
    words = ("learner", "dqn", "CartPole-v1", f"--listen={free_address}", PORTS[1])
    learner = start(*words, "--front-ends=2", f"--out={out}")
    learner.address()
    for count in (0, 2):
        second = start(*words, f"--front-ends={count}", f"--out={out}{count}")
        assert "in use" in second.wait(2)
    orphans = front_ends(learner)
    assert len(orphans) == 2
    learner.process.kill()
    wait_for(lambda: all(map(is_gone, orphans)))
    socket.create_server(("127.0.0.1", int(free_address.partition(":")[2]))).close()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "ppo", "vtrace", "r2d2"])
def test_cartpole_is_solved(agent):
    run = seedbed.train(agent, "CartPole-v1", front_ends=2, actors=2, seed=11)
    assert run.summary["eval_return"] >= 475


@pytest.mark.slow
def test_they_feed_captured_graphs(out):
    small = ["--agent.lstm-size=16", "--agent.batch-size=4", "--replay.min-size=500"]
    words = ["train", "r2d2", "CartPole-v1", "--front-ends=2", "--actors=2", "--steps=3000", *small]
    program = [sys.executable, SUPPORT / "on_taped_graphs.py"]
    subprocess.run([*program, *words, f"--out={out}"], check=True)
    assert summary(out)["updates"] > 0


@pytest.mark.parametrize(
    ("device", "envs", "cores", "count"),
    [("cpu", 4096, 64, 0), ("cuda", 64, 64, 0), ("cuda", 4096, 4, 0), ("cuda", 4096, 16, 4)],
)
def test_only_a_large_run_on_a_gpu_gets_them_by_itself(monkeypatch, device, envs, cores, count):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    layer = {"agent": {"name": "ppo"}, "env": {"id": "CartPole-v1"}, "envs": envs}
    rank = Rank(to_settings(layer, layer), torch.device(device), None, None, [envs])
    assert rank.front_ends == count


@pytest.mark.slow
def test_a_front_end_tells_its_load():
    stop, loads = Stop(), []
    stages = SimpleNamespace(note_front_ends=loads.append)
    pool = FrontEnds(Address("127.0.0.1", 0), 1, None, stop, stages)
    wait_for(lambda: any(loads))
    stop.request("steps")
    pool.close(0)
    assert all(0 <= load < 1 for load in loads)


def test_of_two_learners_that_start_together_only_one_gets_the_port(free_address):
    address = Address("127.0.0.1", int(free_address.partition(":")[2]))
    stop = Stop()
    stop.request("steps")  # so the first holds the port, and starts nothing that listens
    first = FrontEnds(address, 1, None, stop, StageClock())
    with pytest.raises(seedbed.SettingError, match="in use"):
        FrontEnds(address, 1, None, stop, StageClock())
    first.close(0)
