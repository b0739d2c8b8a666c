"""Each warning comes when it should, with its flag, and none comes from a preset."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import seedbed
from seedbed.settings.layers import merged
from seedbed.settings.presets import load_preset
from seedbed.settings.resolve import to_settings
from seedbed_learner.agents.registry import find_agent
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.telemetry.health import CHECK_STEPS, Health
from seedbed_learner.telemetry.scores import Scores
from seedbed_protos.rows import Episodes
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

SPEC = EnvSpec((Field("x", "float32", (1,)),), ActionSpec((2,)))
PRESETS = [
    (path.stem, name)
    for path in sorted(Path(seedbed.__file__).with_name("presets").glob("*.toml"))
    for name in tomllib.loads(path.read_text())
]


class Patient:
    """A run's counters, moved by hand."""

    def __init__(self, name, preset="vector", **flags):
        given = merged({"agent": {"name": name}, "env": {"id": "CartPole-v1"}}, flags)
        self.settings = settings = to_settings(merged(load_preset(name, preset), given), given)
        agent = SimpleNamespace(
            config=settings.agent, data=find_agent(name).data, spec=SPEC, state_size=0
        )
        self.counters = Counters(lanes=settings.run.envs)
        self.scores = Scores(self.counters)
        self.health = Health(settings, agent, self.scores)

    def play(self, steps, trains=True, ends=True, **metrics):
        for _ in range(steps // CHECK_STEPS):
            self.counters.steps += CHECK_STEPS
            self.counters.updates += trains
            self.counters.agent_metrics = metrics
            if ends:
                self.scores.add_episodes(Episodes(np.zeros(1, int), np.ones(1), np.array([9])))
            self.health.check()
        return self.counters.warnings


@pytest.mark.parametrize("ends", [False, True])
def test_a_run_too_short_for_hindsight_is_told_so(ends):
    patient = Patient("dqn", "goals")
    patient.play(1_024, ends=ends)
    patient.health.check_at_end()
    assert list(patient.counters.warnings) == ["no_goals"] * (not ends)


def test_no_preset_raises_an_alarm():
    for name, preset in PRESETS:
        patient = Patient(name, preset)
        replay, agent = patient.settings.replay, patient.settings.agent
        filling = replay.min_size if replay else agent.batch_size * agent.unroll_length
        patient.play(filling + patient.counters.lanes * agent.unroll_length, trains=False)
        patient.play(2_000)
        patient.health.check_at_end()
        assert not patient.counters.warnings, (name, preset)


def test_targets_at_the_edge_must_last():
    patient = Patient("rainbow")
    patient.play(10_000, clipped_targets=0.02)
    patient.play(CHECK_STEPS, clipped_targets=1.0)
    patient.play(10_000, trains=False, clipped_targets=1.0)
    assert not patient.play(10_000, clipped_targets=0.02)
    assert "--agent.value-min" in patient.play(10_000, clipped_targets=0.9)["clipped_targets"]


@pytest.mark.parametrize("time_limit", [0, 27_000])
def test_episodes_that_stop_ending(time_limit):
    patient = Patient("dqn", envs=4)
    patient.scores.time_limit = time_limit
    patient.play(1_000)
    assert not patient.play(7_900, ends=False)
    warning = patient.play(1_000, ends=False).get("no_episode", "")
    assert ("--env.max-episode-steps" in warning) == (not time_limit)


def test_a_short_run_in_which_no_episode_ended():
    patient = Patient("dqn", envs=4)
    assert not patient.play(1_024, ends=False)
    patient.health.check_at_end()
    assert "256 steps" in patient.counters.warnings["no_episode"]


@pytest.mark.parametrize("name", ["dqn", "r2d2", "vtrace", "ppo"])
def test_a_batch_that_cannot_fill_is_named_at_once_or_after_long(name):
    agent = {"batch_size": 100_000_000}
    at_once = Patient(name, steps=3_000, agent=agent).play(CHECK_STEPS, trains=False)
    assert "--agent.batch-size 100000000" in at_once["no_update"]
    patient = Patient(name, steps=10**12, agent=agent)
    assert not patient.play(100_000, trains=False)
    assert "--agent.batch-size" in patient.play(200_000, trains=False)["no_update"]


def test_a_run_that_ends_before_its_first_update():
    patient = Patient("dqn", replay={"min_size": 5_000})
    assert not patient.play(1_024, trains=False)
    patient.health.check_at_end()
    assert "--replay.min-size 5000" in patient.counters.warnings["no_update"]


@pytest.mark.parametrize(
    ("name", "envs", "warns"), [("ppo", 2_048, True), ("ppo", 256, False), ("vtrace", 2_048, False)]
)
def test_a_round_too_short_for_its_lanes(name, envs, warns):
    patient = Patient(name, envs=envs, agent={"batch_size": 32, "unroll_length": 64})
    warning = patient.play(CHECK_STEPS).get("short_round", "")
    assert (f"--agent.batch-size {envs}" in warning) == warns
