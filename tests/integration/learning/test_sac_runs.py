"""Whole runs of sac."""

import pytest
from torch.testing import assert_close

import seedbed
from seedbed.policy import Saved
from seedbed_learner.storage.checkpoints import Checkpoint, Checkpoints

pytestmark = pytest.mark.slow
SMALL = {"name": "sac", "hidden": [16], "batch_size": 32, "actor_interval": 2}
REPLAY = {"min_size": 200, "samples_per_step": 4}


def weights_of(run):
    return Saved(run.path, "latest", ()).agent.network.state_dict()


def state_of(run):
    return Checkpoints(run.path).newest("latest", Checkpoint.read).training["agent"]


def test_a_deterministic_run_repeats_and_resumes_with_its_optimisers(train, tmp_path):
    settings = {"replay": REPLAY | {"prioritized": True}, "deterministic": True, "steps": 1_000}
    agent = SMALL | {"n_step": 3}
    first, second = (train(agent, "Pendulum-v1", out=tmp_path / out, **settings) for out in "ab")
    assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)
    resumed = train(
        agent, "Pendulum-v1", out=first.path, resume=True, **settings | {"steps": 1_500}
    )
    state, updates = state_of(resumed), resumed.summary["updates"]
    assert updates > second.summary["updates"] > 50
    assert state["optimiser"]["count"] == state["target"]["updates"] == updates
    assert state["temperature_optimiser"]["count"] == (updates + 1) // 2


def test_a_start_from_a_policy_takes_its_critics_as_the_targets_too(train, tmp_path):
    first = train(SMALL, "Pendulum-v1", replay=REPLAY, steps=600)
    started = seedbed.train(start_from=first.path, steps=100, seed=1, out=tmp_path / "started")
    assert started.summary["updates"] == 0
    assert_close(weights_of(started), weights_of(first), rtol=0, atol=0)
    critics = Saved(first.path, "latest", ()).agent.network.critics.state_dict()
    assert_close(state_of(started)["target"]["network"], dict(critics), rtol=0, atol=0)


def test_two_learners_keep_identical_weights(train, tmp_path, monkeypatch):
    monkeypatch.setenv("WITNESS_FOLDER", str(tmp_path))
    agent = SMALL | {"name": "instruments:WitnessedSAC"}
    run = train(agent, "Pendulum-v1", replay=REPLAY, steps=1_200, learners=2, actors=2)
    first, second = (path.read_text().splitlines() for path in tmp_path.glob("weights-*"))
    assert first == second
    assert len({line.split()[1] for line in first}) == run.summary["updates"] > 50


def test_the_policy_learns_from_a_dict_with_an_image(train):
    agent = {"name": "sac", "hidden": [32], "batch_size": 32}
    run = train(agent, "dials:Contexts", steps=4_000, deterministic=True)
    policy = seedbed.load(run.path, allow_modules=["dials"])
    env = policy.make_env()
    assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(40)] == [1] * 40


def test_actions_without_bounds_are_refused_before_a_run_begins(train, tmp_path):
    with pytest.raises(seedbed.SettingError, match=r"component 1 .* from -inf to inf"):
        train("sac", {"id": "result_envs:Echo", "kwargs": {"act": "box"}})
    assert not (tmp_path / "run").exists()
