"""The file of --space."""

from collections import Counter
from pathlib import Path
from random import Random

import pytest

from seedbed import SettingError
from seedbed.sweep.space import Choice, Range, as_layer, grid, mutated, read_space, sample

TEXT = """
envs = { min = 4, max = 1e1 }

[agent]
learning-rate = { min = 1e-5, max = 1e-2, log = true }
discount = { min = 0, max = 1 }
hidden = [[64], [32, 32]]
anneal_steps = ["none", 1e4]
epochs = 2

[env.kwargs]
max-speed = { min = 1, max = 3 }
"""


def space_of(text, encoding="utf-8"):
    Path("space.toml").write_bytes(text.encode(encoding))
    return read_space(Path("space.toml"), "ppo")


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_values_get_their_settings_types(encoding, end):
    space = space_of(TEXT.replace("\n", end), encoding)
    assert space == {
        "agent.anneal_steps": Choice([None, 10_000]),
        "agent.discount": Range(0.0, 1.0, False),
        "agent.epochs": Choice([2]),
        "agent.hidden": Choice([[64], [32, 32]]),
        "agent.learning_rate": Range(1e-5, 1e-2, True),
        "env.kwargs.max-speed": Range(1, 3, False),
        "envs": Range(4, 10, False),
    }
    assert [key for key in space if getattr(space[key], "is_whole", False)] == [
        "env.kwargs.max-speed",
        "envs",
    ]
    assert as_layer(next(grid(space)))["env"] == {"kwargs": {"max-speed": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no setting"),
        ("agent.discount = [0.9", "not valid TOML"),
        ("agent.lr = [0.1]", "Did you mean --agent.learning-rate"),
        ("discount = [0.1]", "Did you mean --agent.discount"),
        ("[agnet]\ndiscount = [0.1]", r"Did you mean \[agent\]"),
        ("agent = [1]", "That is no setting"),
        ("agent.n_step = [1]", "does not apply to ppo"),
        ("steps = [10, 20]", "same for all trials"),
        ("seed = [1, 2]", "same for all trials"),
        ("env.max_episode_steps = [100, 500]", "same for all trials"),
        ("out = ['a']", "same for all trials"),
        ("eval.episodes = [1, 2]", "same for all trials"),
        ("agent.discount = []", "list is empty"),
        ("agent.discount = [0.5, 5e-1]", "a value twice"),
        ("agent.discount = [0.5, nan]", "takes a number"),
        ("agent.epochs = [1, 2.5]", "takes a whole number"),
        ("agent.hidden = [64, 128]", "itself a list"),
        ("agent.activation = ['relu', 'tan']", "Did you mean .?tanh"),
        ("agent.activation = { min = 1, max = 2 }", "not a range"),
        ("agent.discount = { low = 0.1, high = 0.9 }", "not a table of low, high"),
        ("agent.discount = { min = 0.9, max = 0.1 }", "min must be below max"),
        ("agent.discount = { min = 0, max = 1, log = true }", "above 0"),
        ("agent.discount = { min = 0, max = inf }", "takes a number"),
        ("agent.epochs = { min = 0.5, max = 4 }", "takes a whole number"),
        ("agent.clip_range = [0.1]\nagent.clip-range = [0.2]", "given twice"),
        ("env.kwargs.day = [2024-01-01]", "JSON cannot hold"),
    ],
)
def test_a_wrong_file_is_refused(text, message):
    with pytest.raises(SettingError, match=f"space.toml.*{message}"):
        space_of(text)


def test_samples_and_mutations_stay_in_the_space_and_cover_it():
    space, random = space_of(TEXT), Random(0)
    samples = [sample(space, random) for _ in range(3_000)]
    walk = samples[:1]
    for _ in range(3_000):
        walk.append(mutated(space, walk[-1], random))
    assert all(point[key] in space[key] for point in samples + walk for key in space)
    speeds = Counter(point["env.kwargs.max-speed"] for point in samples)
    assert list(speeds.values()) == pytest.approx([1_000] * 3, rel=0.1)
    assert sum(point["agent.learning_rate"] < 1e-4 for point in samples) == pytest.approx(
        1_000, rel=0.1
    )


@pytest.mark.parametrize(
    ("dimension", "value", "neighbours"),
    [
        (Range(1e-10, 1.0, True), 1e-5, [1e-6, 1e-4]),
        (Range(0.9, 1.0, False), 0.995, [0.985, 1.0]),
        (Range(1, 3, False), 2, [1, 3]),
        (Choice([5, 6, 7, 8]), 6, [5, 7]),
    ],
)
def test_a_mutation_moves_a_tenth_of_the_range(dimension, value, neighbours):
    found = {dimension.near(value, Random(seed)) for seed in range(20)}
    assert sorted(found) == pytest.approx(neighbours)
