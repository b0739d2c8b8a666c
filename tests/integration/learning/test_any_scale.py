"""With its default preset, every agent learns in any units, and one outlier does not stop it."""

import numpy as np
import pytest

import scaled_envs
from cases import slow
from dials import fitted
from in_process import Training
from seedbed_learner.agents.registry import BUILT_IN

# float32 holds seven digits, and two of them must be left for what varies.
LARGEST_RATIO = 1e5


def learns(agent, task, units, steps=60_000, seed=0, every=2_000):
    """Whether the greedy policy names 95% of the lamps, at two checks in a row."""
    training, passed = Training(agent, fitted(agent, f"scaled_envs:{task}"), units, seed), 0
    while passed < 2 and training.counters.steps < steps:
        reward = training.train(every).greedy_return() / units.get("length", 10)
        is_right = (reward - units.get("base", 0)) / units.get("prize", 1) > 0.95
        passed = passed + 1 if is_right else 0
    return passed == 2


def drawn_units(seed):
    """Offsets and scales from 1e-3 to 1e6, evenly in their logarithms."""
    generator = np.random.default_rng(seed)

    def offset_and_scale():
        offset, scale = 10 ** generator.uniform(-3, 6, 2)
        if offset > LARGEST_RATIO * scale:
            return offset_and_scale()
        return float(offset * generator.choice([-1, 1])), float(scale)

    (offset, scale), (base, prize) = offset_and_scale(), offset_and_scale()
    # In a longer episode whose end cannot be seen coming, a larger base is noise in every return.
    length = 10 if abs(base) <= 2 * prize else 1
    return {"offset": offset, "scale": scale, "base": base, "prize": prize, "length": length}


DRAWS = [(agent, 4 * place + draw) for place, agent in enumerate(BUILT_IN) for draw in range(4)]


@pytest.mark.parametrize(
    ("agent", "seed"), [each if each == ("ppo", 20) else slow(*each) for each in DRAWS]
)
def test_any_offsets_and_scales(agent, seed):
    assert learns(agent, "Lamps", drawn_units(seed), seed=seed), drawn_units(seed)


@pytest.mark.slow
@pytest.mark.parametrize("agent", BUILT_IN)
@pytest.mark.parametrize(
    "units",
    [
        {"balance": 1e6, "prize": 1e-3},
        {"base": -1_000, "prize": 500, "scale": 1e-3},
        {"base": 1e6, "prize": 1e6, "offset": 1e6, "scale": 10},
    ],
    ids=["large-feature", "large-costs", "millions"],
)
def test_the_extremes(agent, units):
    assert learns(agent, "Lamps", units, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", BUILT_IN)
def test_a_small_picture_of_floats(agent):
    units = {"side": 6, "scale": 1e4, "offset": -1e5, "prize": 100, "length": 1}
    assert learns(agent, "Band", units)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "units"),
    [
        ("ppo", {"scale": 255}),
        ("ppo", {"scale": 8, "dtype": "uint8"}),
        ("vtrace", {"scale": 1e-3, "base": -1_000, "prize": 500}),
    ],
)
def test_a_large_picture(agent, units):
    assert learns(agent, "Band", units)


@pytest.mark.slow
@pytest.mark.parametrize("agent", BUILT_IN)
def test_an_inventory_with_costs_in_the_hundreds(agent):
    # Random orders get -24,100, a constant one -16,800, and filling up to 50 items -12,600.
    training = Training(agent, fitted(agent, "scaled_envs:Inventory"), seed=1)
    assert any(training.train(5_000).greedy_return() > -14_500 for _ in range(20))


@pytest.mark.slow
@pytest.mark.parametrize("agent", BUILT_IN)
def test_one_step_that_reads_and_pays_1e30_spoils_nothing(agent, monkeypatch):
    monkeypatch.setattr(scaled_envs, "glitches", [1e30])
    training = Training(agent, fitted(agent, "scaled_envs:Lamps"), {"scale": 100}).train(6_000)
    assert max(training.returns) == pytest.approx(1e30)
    assert any(training.train(2_000).greedy_return() == 10 for _ in range(15))
    state = training.agent.network.state_dict()
    (deviation,) = (state[key] for key in state if key.endswith("moments.0.deviation"))
    assert deviation[0] == pytest.approx(100 * 2**0.5 / 3, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 4])
def test_vtrace_keeps_trying_until_it_is_right_in_every_context(seed):
    training = Training("vtrace", "scaled_envs:Contexts", seed=seed)
    assert any(training.train(10_000).greedy_return(60) == 1 for _ in range(15))
