"""All that `seedbed sweep` refuses before Ray starts."""

from pathlib import Path

import pytest

from cases import slow
from seedbed.commands import sweep
from seedbed.sweep.layout import SweepFlags, lay_out

RATE = "agent.learning_rate = { min = 1e-4, max = 1e-2 }"


@pytest.mark.parametrize(
    ("space", "words", "message"),
    [
        ("agent.discount = { min = 0.9, max = 1.1 }", "ppo", "at most 1, not 1.1"),
        slow("agent.discount = { min = -1, max = 1 }", "ppo", "at least 0"),
        slow("agent.epochs = [1, 0, 2]", "ppo", "at least 1, not 0"),
        slow("agent.torso = ['mlp', 'mpl']", "ppo", "mpl"),
        slow("replay.capacity = [5000]", "ppo", "has no replay"),
        slow("env.kwargs.gravity = [1, 2]", "ppo", "gravity"),
        slow(
            "replay.capacity = [9000, 2000]\nreplay.min_size = [1000, 5000]",
            "dqn",
            "replay.capacity = 2000, replay.min_size = 5000",
        ),
        ("agent.hidden = [[8], [16]]", "ppo --method=pbt", "pbt cannot search agent.hidden"),
        slow("agent.activation = ['relu', 'tanh']", "ppo --method=pbt", "pbt cannot search"),
        slow("agent.n_step = { min = 1, max = 5 }", "dqn --method=pbt", "pbt cannot search"),
        slow("agent.noise_scale = [0.1, 0.5]", "rainbow --method=pbt", "pbt cannot search"),
        slow("agent.value_max = [50, 100]", "rainbow --method=pbt", "pbt cannot search"),
        slow("env.stack = [1, 2]", "ppo --method=pbt", "pbt cannot search"),
        slow(RATE, "ppo --method=pbt --steps=10000", "too short for an update"),
        slow(RATE, "dqn --steps=3000 --replay.min-size=1000", "too short for an update"),
        slow(RATE, "dqn --replay.no-save", "empty replay"),
        slow(RATE, "ppo --steps=none", "give --steps"),
        (RATE, "ppo --method=grid", "needs a list"),
        (RATE, "ppo --method=pbt --trials=1", "needs a population"),
        (RATE, "ppo --seconds=60", "--seconds does not apply"),
        (RATE, "ppo --resume", "--resume does not apply to a sweep"),
        (RATE, "ppo --agent.learning-rate=1", "both a flag and in the space"),
        (RATE, "ppo --gpus=1.5", "a share of one or a whole number"),
        ("agent.epochs = [1, 2, 3]", "ppo --trials=2", "The grid has 3 trials"),
    ],
)
def test_a_wrong_sweep_is_refused_and_leaves_nothing(command, space, words, message):
    Path("space.toml").write_text(space)
    agent, *flags = words.split()
    assert message in command("sweep", agent, "CartPole-v1", "--space=space.toml", *flags, status=2)
    assert not Path("runs").exists()


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setattr(sweep, "_EXTRA", ("no_such_package",))
    assert "pip install '.[tune]'" in command("sweep", "ppo", "CartPole-v1", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "keys"),
    [
        ("ppo", "discount entropy_cost clip_range adam_epsilon max_gradient_norm"),
        ("dqn", "discount target_rate epsilon_end"),
    ],
)
def test_pbt_takes_what_can_change_in_mid_run(agent, keys):
    lines = [f"agent.{key} = {{ min = 0.1, max = 0.9 }}" for key in keys.split()]
    Path("space.toml").write_text("\n".join([RATE, "agent.batch_size = [32, 64]", *lines]))
    fixed = {"agent": {"name": agent}, "env": {"id": "CartPole-v1"}, "steps": "1e5"}
    laid = lay_out(SweepFlags("space.toml", "pbt", stages=4), fixed, {}, agent)
    assert laid.job.ends == [25_000, 50_000, 75_000, 100_000]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "key", "values"),
    [
        ("ppo", "hidden", "[[64, 64], [16]]"),
        ("ppo", "activation", "['relu', 'tanh']"),
        ("sac", "temperature", "[0.01, 1]"),
    ],
)
def test_a_starting_policy_fixes_the_network(command, untrained, agent, key, values):
    Path("space.toml").write_text(f"agent.{key} = {values}")
    start = f"--start-from={untrained(agent, 'Pendulum-v1')}"
    printed = command("sweep", agent, "Pendulum-v1", "--space=space.toml", start, status=2)
    assert f"agent.{key} cannot be searched" in printed
