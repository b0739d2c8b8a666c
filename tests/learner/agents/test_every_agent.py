"""What the learner relies on, whichever agent it runs."""

import copy
import io
import math
from dataclasses import fields, replace

import pytest
import torch
from torch.testing import assert_close

from agent_bench import (
    AGENTS,
    ATARI,
    CONTINUOUS,
    MASKED,
    MINATAR,
    MIXED,
    MULTI_DISCRETE,
    VECTOR,
    act,
    batch_for,
    build,
    combine,
    random_inputs,
    weights,
)
from seedbed_protos.settings import SettingError

MULTI, BOX = replace(MASKED, actions=MULTI_DISCRETE), replace(VECTOR, actions=CONTINUOUS)
SCALED = {"normalise_rewards": True, "rescale_observations": True}
VARIANTS = {
    **{name: (name, MIXED, {}) for name in AGENTS},
    "btr-impala": ("btr", MINATAR, {"torso": "impala", "torso_width": 1, "target_interval": 3}),
    "dqn-soft": ("dqn", VECTOR, {"target_interval": 3, "target_rate": 0.5}),
    "dqn-normalised": ("dqn", MIXED, {"normalise_observations": True, "target_interval": 3}),
    "r2d2-normalised": ("r2d2", MIXED, {"normalise_observations": True, "target_interval": 3}),
    "rainbow-scaled": ("rainbow", MIXED, SCALED | {"value_min": -1, "value_max": 1}),
    "r2d2-scaled": ("r2d2", MIXED, SCALED),
    "r2d2-plain": ("r2d2", MASKED, {"burn_in": 0, "double_q": False, "target_interval": 3}),
    "vtrace-multi-lstm": ("vtrace", MULTI, {"lstm_size": 8}),
    "vtrace-continuous": ("vtrace", BOX, {}),
    "sac-scaled": ("sac", BOX, SCALED | {"normalise_observations": True, "layer_norm": True}),
    "ppo-multi": ("ppo", MULTI, {"epochs": 2}),
    "ppo-continuous-lstm": ("ppo", BOX, {"lstm_size": 8, "epochs": 2}),
}


@pytest.fixture(params=VARIANTS)
def make_agent(request):
    name, spec, settings = VARIANTS[request.param]
    return lambda: build(name, spec, unroll_length=6, hidden=(16, 16), **settings)


def test_restored_agent_makes_the_same_next_updates(make_agent):
    agent, restored = make_agent(), make_agent()
    batch = batch_for(agent)
    for _ in range(2):
        agent.update(batch, 0)
    torch.save(agent.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    updates = []
    for each in (agent, restored):
        torch.manual_seed(1)
        updates.append([vars(each.update(batch, 0)) for _ in range(3)])
    assert_close(*updates, rtol=0, atol=0)
    assert_close(agent.state_dict(), restored.state_dict(), rtol=0, atol=0)


def test_network_state_alone_restores_the_greedy_policy(make_agent):
    agent, restored = make_agent(), make_agent()
    agent.update(batch_for(agent), 0)
    restored.network.load_state_dict(agent.network.state_dict())
    inputs = random_inputs(agent.spec, 32)
    decisions = (vars(act(each, inputs, greedy=True)) for each in (agent, restored))
    assert_close(*decisions, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["dqn", "rainbow", "btr", "r2d2", "sac"])
def test_a_normalising_q_agent_ignores_the_units_of_its_observations(name):
    batch = batch_for(build(name), size=32)
    losses = []
    for scale, shift in ((1.0, 0.0), (300.0, -2_000.0)):
        moved = combine(torch.clone, batch)
        parts = vars(getattr(moved, "inputs", moved))
        for key in parts.keys() & {"observation", "next_observation"}:
            parts[key]["x"].mul_(scale).add_(shift)
        torch.manual_seed(0)
        target = {} if name == "sac" else {"target_interval": 1}
        agent = build(name, normalise_observations=True, learning_rate=0, **target)
        agent.update(moved, 0)  # the online network gets its statistics
        agent.update(moved, 0)  # and then the target
        losses.append(agent.update(moved, 0).metrics["loss"])
    assert_close(*losses, rtol=1e-4, atol=0)


def test_acting_reads_only_its_copy_and_changes_nothing(make_agent):
    agent = make_agent()
    network, inputs = copy.deepcopy(agent.network).eval(), random_inputs(agent.spec, 5)
    weights_before, inputs_before = weights(network), combine(torch.clone, inputs)
    del agent.network
    decision = act(agent, inputs, network=network)
    assert weights(network).equal(weights_before)
    assert_close(vars(inputs), vars(inputs_before), rtol=0, atol=0)
    assert decision.action.shape == (5, *agent.spec.actions.shape)
    assert decision.action.dtype == inputs.previous_action.dtype
    assert (decision.state is None) == (agent.state_size == 0) == (not agent.reads_reward)


def test_update_reaches_every_parameter_and_leaves_its_batch_alone(make_agent):
    agent = make_agent()
    batch = batch_for(agent)
    before = combine(torch.clone, batch)
    update = agent.update(batch, 0)
    assert all(parameter.grad is not None for parameter in agent.network.parameters())
    assert all(math.isfinite(value) for value in update.metrics.values())
    assert not any(getattr(value, "requires_grad", False) for value in update.metrics.values())
    combine(assert_close, batch, before)


@pytest.mark.parametrize("greedy", [False, True])
@pytest.mark.parametrize(
    ("name", "spec"),
    [*((name, MASKED) for name in AGENTS if name != "sac"), ("vtrace", MULTI), ("ppo", MULTI)],
)
def test_illegal_actions_are_never_chosen(name, spec, greedy):
    inputs = random_inputs(spec, 2000)
    actions = act(build(name, spec), inputs, greedy=greedy).action.view(2000, -1)
    for component, legal in enumerate(inputs.mask.split(spec.actions.choices, 1)):
        assert legal[torch.arange(2000), actions[:, component]].all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"dueling": False}),
        ("rainbow", {}),
        ("btr", {}),
        ("sac", {}),
        ("r2d2", {"lstm_size": 512, "burn_in": 1, "n_step": 1}),
        ("vtrace", {"torso": "impala", "lstm_size": 256}),
    ],
)
def test_full_atari_network_trains_with_finite_losses(name, settings):
    agent = build(name, ATARI, hidden=(512,), unroll_length=2, learning_rate=1e-4, **settings)
    batch, before = batch_for(agent, size=2), weights(agent.network)
    assert all(agent.update(batch, 0).metrics["loss"].isfinite() for _ in range(3))
    assert weights(agent.network).isfinite().all()
    assert not weights(agent.network).equal(before)


@pytest.mark.parametrize("name", AGENTS)
def test_every_setting_is_documented(name):
    assert all(field.metadata["doc"].endswith(".") for field in fields(AGENTS[name].Config))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dqn", {"hidden": ()}, "--agent.hidden"),
        ("vtrace", {"hidden": (64, 0)}, "--agent.hidden"),
        ("rainbow", {"value_min": 5.0, "value_max": 5.0}, "--agent.value-min"),
        ("btr", {"double_q": True}, "--agent.munchausen"),
        ("ppo", {"lstm_size": 8, "batch_size": 2}, "only 2 unrolls"),
        ("ppo", {"unroll_length": 1, "batch_size": 2}, "only 2 rows"),
    ],
)
def test_impossible_settings_are_refused(name, settings, message):
    with pytest.raises(SettingError, match=message):
        AGENTS[name].Config(**settings)


@pytest.mark.parametrize("name", AGENTS)
def test_the_learning_rate_anneals_with_the_steps_of_the_run(name):
    once = (
        {"epochs": 1, "minibatches": 1, "normalise_observations": False, "normalise_values": False}
        if name == "ppo"
        else {}
    )
    agent = build(name, unroll_length=4, anneal_steps=100, learning_rate=0.1, **once)
    batch, moves = batch_for(agent), []
    for steps in (0, 75, 100, 500):
        trained = copy.deepcopy(agent)
        trained.update(batch, steps)
        moves.append((weights(trained.network) - weights(agent.network)).abs().max().item())
    assert moves == pytest.approx([0.1, 0.025, 0, 0], abs=1e-4)
