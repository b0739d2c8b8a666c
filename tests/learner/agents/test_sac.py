"""Soft actor-critic, and above all the mistakes with which it would still train."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close

from agent_bench import (
    CONTINUOUS,
    MIXED,
    VECTOR,
    act,
    build,
    random_inputs,
    random_transitions,
    weights,
)
from in_process import Training
from seedbed import losses
from seedbed.networks import Critics, SquashedGaussian
from seedbed_learner.agents import sac
from seedbed_learner.agents.registry import require_fit
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import ActionSpec

BOX = replace(VECTOR, actions=CONTINUOUS)


def within(low, high):
    return replace(VECTOR, actions=ActionSpec(low=low, high=high))


def seeded(spec=BOX, **settings):
    """An agent and a batch, which are the same for any bounds but for the actions' units."""
    torch.manual_seed(0)
    return build("sac", spec, hidden=(16, 16), **settings), random_transitions(spec, 64)


def test_the_density_integrates_to_one_over_two_components():
    torch.manual_seed(0)
    mean, log_deviation = torch.tensor([0.5, -0.3]), torch.tensor([-0.3, 0.0])
    policy = SquashedGaussian(mean.expand(200_000, 2), log_deviation)
    sample, log_probability = policy.sample_with_log_probability()
    # The mean of 1 / density over a region's samples is its area, if the density is the true one.
    is_inside = (sample.abs() < 0.9).all(1)
    assert (is_inside / log_probability.exp()).mean() == pytest.approx(1.8**2, rel=0.01)


def test_the_density_and_its_gradient_are_those_of_torch():
    torch.manual_seed(0)
    parts = torch.randn(2, 50, 3, dtype=torch.float64).mul(0.5).requires_grad_()
    sample, log_probability = SquashedGaussian(*parts).sample_with_log_probability()
    normal = distributions.Normal(parts[0], parts[1].exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    expected = squashed.log_prob(sample).sum(-1)
    assert_close(log_probability, expected)
    gradients = (
        torch.autograd.grad(each.sum(), parts, retain_graph=True)
        for each in (log_probability, expected)
    )
    assert_close(*gradients)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_density_is_right_where_tanh_rounds_to_one(side):
    mean = torch.full((2_000, 1), 20.0 * side, requires_grad=True)
    torch.manual_seed(0)
    _, log_probability = SquashedGaussian(mean, torch.zeros(1)).sample_with_log_probability()
    expected = 2 * (20 - math.log(2)) - 0.5 * math.log(2 * math.pi * math.e)
    assert log_probability.mean().item() == pytest.approx(expected, abs=0.2)
    assert_close(torch.autograd.grad(log_probability.sum(), mean)[0], mean.detach() / 10)


def test_the_bounds_change_nothing_but_the_units_of_actions():
    """So the replay and the actor feed the critics alike, and the entropy has no term for scale."""
    results = []
    for low, high in [((-1.0, -1.0), (1.0, 1.0)), ((2.0, -300.0), (10.0, 100.0))]:
        agent, batch = seeded(within(low, high), adam_epsilon=1e-3)
        updates = [vars(agent.update(batch, 1)) for _ in range(3)]
        action = act(agent, random_inputs(agent.spec, 500)).action
        low, high = torch.tensor([low, high])
        assert ((low <= action) & (action <= high)).all()
        results.append((updates, weights(agent.network), (action - low) / (high - low)))
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_an_untrained_policy_tries_all_actions_about_equally():
    agent, _ = seeded(within((2.0,), (10.0,)))
    action = act(agent, random_inputs(agent.spec, 4_000)).action
    assert torch.histc(action, 4, 2, 10) / 4_000 == pytest.approx([0.25] * 4, abs=0.06)


def test_a_component_with_equal_bounds_is_played_and_ignored():
    agent, batch = seeded(within((3.0, 0.0), (3.0, 1.0)))
    assert all(value.isfinite() for value in agent.update(batch, 1).metrics.values())
    assert (act(agent, random_inputs(agent.spec, 9)).action[:, 0] == 3).all()


@pytest.mark.parametrize(
    ("target", "log_deviation", "rises"),
    [(-1.0, -4, True), (-1.0, 0, False), (0.0, -4, True), (0.0, 0, False), (0.0, -1.1, False)],
)
def test_the_temperature_rises_only_while_entropy_is_below_its_target(target, log_deviation, rises):
    agent, batch = seeded(target_entropy=target, temperature=0.5)
    share = torch.tensor((log_deviation + 5) / 7)
    agent.network.head.output.bias.data[2:] = share.logit() - math.log(2.5)
    entropy = agent.update(batch, 1).metrics["entropy"]
    assert (entropy < target) == rises
    moved = agent.network.log_temperature.item() - math.log(0.5)
    assert moved == pytest.approx(1e-3 if rises else -1e-3, rel=0.01)


def test_the_target_is_the_literal_one():
    agent, batch = seeded(temperature=0.3, learning_rate=0.05, target_rate=0.5)
    for _ in range(3):  # so that the target network differs from the online one
        agent.update(batch, 1)
    network, target = copy.deepcopy(agent.network), copy.deepcopy(agent.target.network)
    torch.manual_seed(1)
    with torch.no_grad():
        action, log_probability = network.explore(batch.next_observation["x"])
        bonus = -network.log_temperature.exp() * log_probability
        value = torch.minimum(*target(batch.next_observation["x"], action)) + bonus
        errors = batch.reward + batch.discount * value
        errors = errors - network.critics(batch.observation["x"], batch.action)
    torch.manual_seed(1)
    update = agent.update(batch, 1)
    assert_close(update.metrics["loss"], (errors.square() * batch.weight).mean(1).sum())
    assert_close(update.priorities, errors.abs().mean(0))
    halfway = (weights(target) + weights(agent.network.critics)) / 2
    assert_close(weights(agent.target.network), halfway)


def test_the_actors_gradient_is_the_literal_one():
    agent, batch = seeded(temperature=0.3, max_gradient_norm=0)
    network, features = copy.deepcopy(agent.network), batch.observation["x"]
    torch.manual_seed(1)
    policy = network.actor(features)
    normal = distributions.Normal(policy.mean, policy.log_deviation.exp())
    u = normal.rsample()
    log_probability = (normal.log_prob(u) - (1 - u.tanh().square()).log()).sum(1)
    q = torch.minimum(*network.critics(features, network.head.to_action(u.tanh())))
    expected = torch.autograd.grad((0.3 * log_probability - q).mean(), network.actor.parameters())
    torch.manual_seed(1)
    agent._train_actor(features, 0.1, 0.1)
    assert_close([each.grad for each in agent.network.actor.parameters()], expected)


def test_an_actor_that_diverges_shows_in_the_loss():
    agent, batch = seeded(learning_rate=1e30)
    assert not agent.update(batch, 1).metrics["loss"].isfinite()


@pytest.mark.parametrize("layer_norm", [False, True])
def test_critics_refuse_weights_that_were_trained_the_other_way(layer_norm):
    own, other = (seeded(layer_norm=each)[0].network for each in (layer_norm, not layer_norm))
    with pytest.raises(RuntimeError, match="has_layer_norm"):
        own.load_state_dict(other.state_dict())


def test_a_changed_temperature_replaces_the_tuned_one():
    agent, batch = seeded(temperature=0.1, learning_rate=0.5)
    agent.update(batch, 1)
    for temperature, expected in [(0.1, 0.1 * math.exp(-0.5)), (2, 2)]:
        resumed, _ = seeded(temperature=temperature)
        resumed.load_state_dict(agent.state_dict())
        assert resumed.update(batch, 1).metrics["temperature"] == pytest.approx(expected, rel=1e-4)


def test_each_step_trains_only_its_own_weights():
    agent, batch = seeded(replace(MIXED, actions=CONTINUOUS, masked=False))
    parts = dict(agent.network.named_parameters())

    def trained_by(step):
        before = {name: each.detach().clone() for name, each in parts.items()}
        agent.network.zero_grad()
        result = step()
        reached = {name for name, each in parts.items() if each.grad is not None}
        assert reached == {name for name, each in parts.items() if not each.equal(before[name])}
        return {name.split(".")[0] for name in reached}, result

    trained, (_, features) = trained_by(lambda: agent._train_critics(batch, 0.1))
    assert trained == {"encoder", "critics"}
    trained, _ = trained_by(lambda: agent._train_actor(features, 0.1, 0.1))
    assert trained == {"actor", "log_temperature"}


def test_the_actor_climbs_the_lower_critic_and_only_it_has_its_own_rate():
    agent, batch = seeded(learning_rate=0, actor_learning_rate=0.02, temperature=1e-6)
    features, critics = batch.observation["x"], weights(agent.network.critics)

    def value():
        return agent.network.critics(features, agent.network.explore(features)[0]).amin(0).mean()

    before = value()
    for _ in range(30):
        agent.update(batch, 1)
    assert value() > before + 0.005
    assert weights(agent.network.critics).equal(critics)


def test_a_delayed_actor_steps_once_in_so_many_updates():
    agent, batch = seeded(actor_interval=3)
    stepped = ["entropy" in agent.update(batch, 1).metrics for _ in range(7)]
    assert np.flatnonzero(stepped).tolist() == [0, 3, 6]
    assert (agent.optimiser.count, agent.actor_optimiser.count) == (7, 3)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_batched_critics_equal_separate_networks(layer_norm):
    critics = Critics(4, ActionSpec(low=(2.0,), high=(10.0,)), [8, 5], layer_norm, count=3)
    features, action = torch.randn(6, 4), 2 + 8 * torch.rand(6, 1)
    for index, values in enumerate(critics(features, action)):
        expected = torch.cat([features, (action - 6) / 4], 1)
        for weight, bias in zip(critics.weights, critics.biases, strict=True):
            expected = expected @ weight[index] + bias[index]
            if (width := expected.shape[1]) > 1:
                expected = (nn.LayerNorm(width)(expected) if layer_norm else expected).relu()
        assert_close(values, expected[:, 0])
    assert not critics.weights[0][0].equal(critics.weights[0][1])


def test_the_losses_refuse_shapes_that_would_broadcast():
    q, row, column = torch.zeros(2, 5), torch.zeros(5), torch.zeros(5, 1)
    with pytest.raises(ValueError, match="equal shapes"):
        losses.soft_values(q, column, torch.ones(()))
    with pytest.raises(ValueError, match="equal shapes"):
        losses.critic_errors(q, row, row, column)


def test_a_time_limit_is_no_ending():
    training = Training("sac", "Pendulum-v1", hidden=[4], batch_size=4_096, learning_rate=0)
    training.train(1_700)
    assert len(training.returns) == 8
    discounts = [training.buffer.sample(0).batch.discount for _ in range(3)]
    assert torch.cat(discounts).min() == pytest.approx(0.99)


def test_the_published_preset_makes_one_update_for_each_step_of_any_environment(monkeypatch):
    monkeypatch.setattr("in_process.choose_preset", lambda *_: "mujoco")
    training = Training("sac", "Pendulum-v1", hidden=[4]).train(5_060)
    steps, updates = training.counters.steps, training.counters.updates
    training.train(40)
    assert training.counters.updates - updates == training.counters.steps - steps == 40
    assert training.counters.samples == 256 * training.counters.updates


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (VECTOR, "discrete actions, which sac cannot take. Use dqn or"),
        (replace(VECTOR, actions=replace(CONTINUOUS, choices=(2,))), "mixed.*Use vtrace or ppo."),
        (within((0.0, 0.0), (1.0, math.inf)), "component 1 .* from 0 to inf. Give its Box"),
        (within((-3.4e38,), (3.4e38,)), "needs bounds"),
    ],
)
def test_actions_that_it_cannot_take_are_refused(spec, message):
    with pytest.raises(SettingError, match=message):
        require_fit("sac", spec)


def test_it_is_short():
    with open(sac.__file__) as source:
        assert len(source.readlines()) <= 150
