"""What the agents make of large rewards, outliers and a range of values that clips."""

import math

import pytest
import torch
from torch.testing import assert_close

from agent_bench import AGENTS, VECTOR, batch_for, build, combine, random_transitions, weights
from seedbed_learner.agents.losses.distributional import clipped_share
from seedbed_learner.agents.losses.policy_gradient import log_barrier_losses
from seedbed_learner.networks.masking import masked

SCALED = {"normalise_rewards": True, "rescale_observations": True, "hidden": (16, 16)}


def build_scaled(name):
    torch.manual_seed(0)
    return build(name, unroll_length=8, **SCALED, **{"epochs": 1} if name == "ppo" else {})


def in_units(batch, size):
    """A copy, with its rewards and observations multiplied."""
    batch = combine(torch.clone, batch)
    parts = getattr(batch, "inputs", batch)
    parts.reward.mul_(size)
    for key in vars(parts).keys() & {"observation", "next_observation"}:
        getattr(parts, key)["x"].mul_(size)
    return batch


@pytest.mark.parametrize("name", AGENTS)
def test_the_loss_is_the_same_in_any_large_units(name):
    batch, losses = batch_for(build_scaled(name), 32), []
    for size in (1e3, 1e6):
        torch.manual_seed(0)
        settings = {} if name in ("vtrace", "ppo", "sac") else {"target_interval": 1}
        agent = build(name, unroll_length=8, learning_rate=0, **SCALED, **settings)
        losses.append([agent.update(in_units(batch, size), 0).metrics["loss"] for _ in range(3)][2])
    assert_close(*losses, rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", AGENTS)
def test_an_outlier_leaves_all_finite_and_gets_an_ordinary_priority(name):
    agent = build_scaled(name)
    batch = batch_for(agent, 32)
    agent.update(batch, 0)
    parts, scale = getattr(batch, "inputs", batch), agent.network.reward_scale.scale.item()
    place = (6, int(batch.valid[5].nonzero()[0])) if hasattr(batch, "valid") else (0,)
    parts.reward[place], parts.observation["x"][place] = 1e38, 1e30
    for _ in range(3):
        update = agent.update(batch, 0)
    assert all(math.isfinite(value) for value in update.metrics.values())
    assert weights(agent.network).isfinite().all()
    assert agent.network.reward_scale.scale == pytest.approx(scale, rel=0.05)
    assert update.priorities is None or update.priorities[place[-1]] == 1


def test_an_outlier_does_not_reach_the_value_moments_of_ppo():
    agent = build("ppo", unroll_length=16, epochs=1)
    batch = batch_for(agent, 32)
    agent.update(batch, 0)
    before = agent.network.value_moments.deviation.item()
    batch.inputs.reward[12, batch.valid[11].nonzero()[0]] = 1e30
    assert agent.update(batch, 0).metrics["loss"].isfinite()
    assert agent.network.value_moments.deviation == pytest.approx(before, rel=0.05)


@pytest.mark.parametrize(
    ("reward", "discount", "share"), [(0, 0, 0), (4, 0, 0), (-1, 0, 1), (1, 0.75, 0), (2, 1, 0.4)]
)
def test_only_probability_beyond_the_range_counts_as_clipped(reward, discount, share):
    outcome = torch.tensor([[reward], [discount]], dtype=torch.float32)
    clipped = clipped_share(torch.arange(5.0), *outcome, torch.zeros(1, 2, 5), torch.tensor([1]))
    assert clipped == pytest.approx(share)


def test_rainbow_reports_clipping_and_shrinks_normalised_rewards_until_it_ends():
    batch = random_transitions(VECTOR, 32)
    batch.reward.fill_(3.0)
    batch.discount.zero_()
    narrow = {"value_min": -2.5, "value_max": 2.5, "hidden": (8,)}
    fixed, scaled = build("rainbow", **narrow), build("rainbow", **narrow, normalise_rewards=True)
    for _ in range(25):
        shares = [agent.update(batch, 1).metrics["clipped_targets"] for agent in (fixed, scaled)]
    assert shares == pytest.approx([1, 0])
    assert scaled.network.reward_scale.scale == pytest.approx(3 / 2.5, rel=0.03)


def test_a_restored_rainbow_has_the_range_that_it_is_given():
    wider = build("rainbow", value_max=500.0)
    wider.load_state_dict(build("rainbow").state_dict())
    assert wider.network.support[-1] == wider.target.network.support[-1] == 500


def test_the_barrier_lifts_a_legal_action_that_has_died_out():
    logits = torch.tensor([0.0, -50.0, 0.0], requires_grad=True)
    loss = log_barrier_losses(masked(logits, torch.tensor([True, True, False])).log_softmax(0))
    assert loss.item() == pytest.approx(25)
    assert_close(torch.autograd.grad(loss, logits)[0], torch.tensor([0.5, -0.5, 0.0]))
