"""DQN, Rainbow and BTR."""

import math
from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from agent_bench import (
    ATARI,
    MASKED,
    MINATAR,
    VECTOR,
    act,
    build,
    combine,
    gradients,
    random_inputs,
    random_transitions,
    weights,
)
from seedbed_learner.agents.btr import BTRConfig
from seedbed_learner.agents.dqn import DQNConfig
from seedbed_learner.agents.exploration import epsilon_greedy
from seedbed_learner.agents.losses.distributional import categorical_losses, quantile_losses
from seedbed_learner.agents.losses.munchausen import munchausen_targets
from seedbed_learner.agents.rainbow import RainbowConfig
from seedbed_learner.networks.noisy import Noise, NoisyLinear
from seedbed_learner.networks.spectral import SpectralConv2d
from seedbed_protos.settings import SettingError

FAMILY = ["dqn", "rainbow", "btr"]
ROWS = torch.arange(8)


def with_another_target(name, **settings):
    agent = build(name, MASKED, **settings)
    agent.target.network.load_state_dict(build(name, MASKED, **settings).network.state_dict())
    return agent


def best_legal(q, mask):
    return q.masked_fill(~mask, -torch.inf).argmax(1)


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {}),
        ("rainbow", {"distributional": False, "noisy": False}),
        ("btr", {"distributional": False, "noisy": False, "munchausen": False}),
    ],
)
def test_with_their_parts_off_all_three_have_the_literal_dqn_loss(name, settings, double_q):
    agent = with_another_target(name, double_q=double_q, **settings)
    batch = random_transitions(MASKED)
    target_q = agent.target.network(batch.next_observation, Noise.NONE)
    selector = agent.network(batch.next_observation, Noise.NONE) if double_q else target_q
    target = batch.reward + batch.discount * target_q[ROWS, best_legal(selector, batch.next_mask)]
    errors = (target - agent.network(batch.observation, Noise.NONE)[ROWS, batch.action]).abs()
    loss = (batch.weight * torch.where(errors < 1, errors**2 / 2, errors - 0.5)).mean()
    expected = torch.autograd.grad(loss, list(agent.network.parameters()))
    update = agent.update(batch, 0)
    assert_close((update.metrics["loss"], update.priorities), (loss, errors))
    assert_close(gradients(agent.network), torch.cat([part.flatten() for part in expected]))


@pytest.mark.parametrize("name", FAMILY)
def test_a_gap_cost_takes_its_share_of_the_gap_to_the_best_legal_action_from_the_reward(name):
    settings = {"dqn": {}, "rainbow": {"noisy": False}}.get(name)
    settings = {"noisy": False, "munchausen": False} if settings is None else settings
    agent, batch = with_another_target(name, gap_cost=0.6, **settings), random_transitions(MASKED)
    torch.manual_seed(0)  # for the quantiles
    q = agent.network(batch.observation, Noise.PER_BATCH).detach()
    gap = q[ROWS, best_legal(q, batch.mask)] - q[ROWS, batch.action]
    assert gap.max() > 1e-3
    torch.manual_seed(0)
    losses = agent.losses(batch).losses
    agent.config = replace(agent.config, gap_cost=0)
    torch.manual_seed(0)
    assert_close(losses, agent.losses(replace(batch, reward=batch.reward - 0.6 * gap)).losses)


def test_a_gap_cost_on_top_of_munchausen_is_refused():
    with pytest.raises(SettingError, match="gap-cost"):
        BTRConfig(gap_cost=0.5)


def test_rainbow_picks_with_the_online_network_and_values_with_the_target():
    agent, batch = with_another_target("rainbow", noisy=False), random_transitions(MASKED)
    expected = categorical_losses(
        torch.linspace(-100, 100, 51),
        agent.network.logits(batch.observation, Noise.NONE),
        batch.action,
        batch.reward,
        batch.discount,
        agent.target.network.logits(batch.next_observation, Noise.NONE),
        best_legal(agent.network(batch.next_observation, Noise.NONE), batch.next_mask),
    )
    assert_close(agent.update(batch, 0).priorities, expected)


def test_btr_takes_the_bonus_from_the_online_network_and_the_rest_from_the_target():
    agent, batch = with_another_target("btr"), random_transitions(MASKED)
    torch.manual_seed(1)
    online, fractions = agent.network.quantiles(batch.observation, Noise.PER_BATCH)
    target, _ = agent.target.network.quantiles(batch.next_observation, Noise.PER_BATCH)
    step = (batch.action, batch.reward, batch.discount)
    targets = munchausen_targets(
        online.mean(1), batch.mask, *step, target, batch.next_mask, 0.03, 0.9
    )
    losses, priorities = quantile_losses(online[ROWS, :, batch.action], fractions, targets)
    torch.manual_seed(1)
    update = agent.update(batch, 0)
    assert_close(update.metrics["loss"], (losses * batch.weight).mean())
    assert_close(update.priorities, priorities)


def test_btr_quantiles_increase_and_cover_a_known_distribution():
    agent = build("btr", hidden=(32, 32), noisy=False, munchausen=False)
    batch = combine(lambda rows: rows[:1].expand_as(rows), random_transitions(VECTOR, 32))
    assert not batch.discount.any()
    batch.reward, batch.weight = torch.linspace(0, 16, 32), torch.ones(32)
    for update in range(300):
        agent.config = replace(agent.config, learning_rate=0.01 * (1 - update / 300))
        agent.update(batch, 0)
    quantiles = agent.network.quantiles(batch.observation, Noise.NONE)[0][0, :, batch.action[0]]
    assert (quantiles.diff() > 0).all()
    assert_close(quantiles, torch.arange(1.0, 16, 2), atol=1.5, rtol=0)


@pytest.mark.parametrize("name", FAMILY)
def test_priority_is_not_taken_from_the_weighted_loss(name):
    agent, batch = build(name, learning_rate=0.0), random_transitions(VECTOR)
    updates = []
    for weight in (batch.weight, batch.weight / 4):
        torch.manual_seed(1)
        updates.append(agent.update(replace(batch, weight=weight), 0))
    assert updates[0].priorities.equal(updates[1].priorities)
    assert (updates[0].priorities > 0).all()
    assert_close(updates[0].metrics["loss"], 4 * updates[1].metrics["loss"])


@pytest.mark.parametrize("name", FAMILY)
def test_target_is_not_unmasked(name):
    agent = build(name, MASKED, dueling=False, learning_rate=0.0)
    legal = torch.tensor([True, True, False]).expand(8, 3)
    batch = replace(random_transitions(MASKED), mask=legal, next_mask=legal, action=ROWS % 2)
    priorities = []
    for _ in range(2):
        torch.manual_seed(1)
        priorities.append(agent.update(batch, 0).priorities)
        for network in (agent.network, agent.target.network):
            network.head.advantage.output.bias.data[-1] += 50  # the illegal action looks best
    assert_close(*priorities)


@pytest.mark.parametrize("name", FAMILY)
def test_target_gets_no_gradient_and_does_not_alias_the_online_weights(name):
    agent, batch = build(name, target_interval=3), random_transitions(VECTOR)
    start = weights(agent.network)
    for _ in range(2):
        agent.update(batch, 0)
        assert weights(agent.target.network).equal(start)
    agent.update(batch, 0)
    assert weights(agent.target.network).equal(weights(agent.network))
    assert not weights(agent.network).equal(start)
    assert all(parameter.grad is None for parameter in agent.target.network.parameters())


def test_soft_update_factor_is_not_reversed():
    agent = with_another_target("dqn", target_interval=1, target_rate=0.05)
    before = weights(agent.target.network)
    agent.update(random_transitions(MASKED), 0)
    assert_close(weights(agent.target.network), 0.95 * before + 0.05 * weights(agent.network))


def test_default_support_is_not_too_narrow_for_a_reward_of_one_forever():
    config = RainbowConfig()
    assert config.value_max >= round(1 / (1 - config.discount)) <= -config.value_min


def test_lanes_do_not_share_one_noise_draw():
    agent = build("rainbow")
    inputs = combine(lambda rows: rows[:1].expand_as(rows), random_inputs(VECTOR, 200))
    assert agent.config.epsilon(0) == 0
    assert len(act(agent, inputs).action.unique()) > 1
    assert len(act(agent, inputs, greedy=True).action.unique()) == 1


def test_noise_is_not_shared_with_the_target_or_between_updates(monkeypatch):
    draws, draw = [], NoisyLinear._draw

    def record(layer, rows):
        into, out_of = draw(layer, rows)
        draws.append(into.sum().item())
        return into, out_of

    monkeypatch.setattr(NoisyLinear, "_draw", record)
    agent, batch = build("rainbow"), random_transitions(VECTOR)
    for _ in range(2):
        agent.update(batch, 0)
    assert len(set(draws)) == 2 * 3 * 4  # updates, passes, layers


def test_power_iteration_is_copied_to_the_target_and_advanced_only_by_training():
    def vectors(network):
        layers = [module for module in network.modules() if isinstance(module, SpectralConv2d)]
        return torch.cat([torch.cat([layer.left, layer.right]) for layer in layers])

    agent = build("btr", MINATAR, torso="impala", torso_width=1, target_interval=2)
    start, batch = vectors(agent.network), random_transitions(MINATAR)
    act(agent, random_inputs(MINATAR, 2), network=agent.network)
    assert vectors(agent.network).equal(start)
    agent.update(batch, 0)
    assert not vectors(agent.network).equal(start)
    assert vectors(agent.target.network).equal(start)
    agent.update(batch, 0)
    assert vectors(agent.target.network).equal(vectors(agent.network))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("rainbow", ["distributional", "noisy", "dueling", "double_q"]),
        ("btr", ["distributional", "noisy", "dueling", "munchausen"]),
    ],
)
def test_every_combination_of_parts_is_a_different_working_agent(name, parts):
    batch, losses = random_transitions(MASKED, 32), set()
    for switches in product([False, True], repeat=4):
        torch.manual_seed(1)
        agent = with_another_target(name, **dict(zip(parts, switches, strict=True)))
        losses.add(agent.update(batch, 0).metrics["loss"].item())
    assert len(losses) == 16
    assert all(map(math.isfinite, losses))


def test_btr_torso_parts_switch_off():
    agent = build("btr", ATARI, hidden=(8,), torso_width=1, spectral_norm=False, pool_size=0)
    assert agent.network.encoder.width == 32 * 11 * 11
    assert not any(isinstance(module, SpectralConv2d) for module in agent.network.modules())


def test_epsilon_schedules():
    hanabi = RainbowConfig(noisy=False, epsilon_end=0.0, epsilon_delay=500, epsilon_steps=1000)
    assert [hanabi.epsilon(steps) for steps in (0, 500, 1000, 1500, 9999)] == [1, 1, 0.5, 0, 0]
    btr = BTRConfig(epsilon_decay="exponential", epsilon_steps=100, epsilon_off_steps=900)
    assert btr.epsilon(100) == pytest.approx(0.01 + 0.99 / math.e)
    assert btr.epsilon(899) > 0.01
    assert btr.epsilon(900) == 0
    assert RainbowConfig(noisy=False).epsilon_range() == DQNConfig().epsilon_range()
    assert RainbowConfig(epsilon_end=0.1).epsilon_range() == (0.1, 0.1)


def test_exploration_follows_the_steps_of_the_run():
    agent, inputs = build("dqn", epsilon_end=0.0, epsilon_steps=100), random_inputs(VECTOR, 3000)
    greedy = act(agent, inputs, greedy=True).action
    for steps, epsilon in [(0, 1), (70, 0.3), (100, 0)]:
        differs = (act(agent, inputs, steps=steps).action != greedy).float().mean()
        assert differs == pytest.approx(epsilon * 2 / 3, abs=0.03)


def test_random_actions_are_uniform_over_the_legal_ones():
    q, mask = torch.tensor([0.0, 9, 1, 5]), torch.tensor([True, False, True, True])
    actions = epsilon_greedy(q.expand(30_000, 4), mask.expand(30_000, 4), 0.3)
    assert_close(actions.bincount() / 30_000, torch.tensor([0.1, 0, 0.1, 0.8]), atol=0.01, rtol=0)
