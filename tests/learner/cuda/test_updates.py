"""Captured updates against plain ones."""

import math
from contextlib import nullcontext
from dataclasses import replace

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
    batch_for,
    build,
    play,
    weights,
)
from seedbed_learner.agents.warmup import warm_up
from seedbed_learner.cuda.graphs import Graphs
from seedbed_learner.cuda.modes import static
from seedbed_learner.data.batches import Sequences
from seedbed_learner.networks import lstm_core
from seedbed_learner.networks.convolutions import AdaptiveMaxPool
from taped_graphs import refusing_waits
from twins import assert_alike, build_on, moved

MULTI, BOX = replace(MASKED, actions=MULTI_DISCRETE), replace(VECTOR, actions=CONTINUOUS)
BOTH = replace(MASKED, actions=replace(CONTINUOUS, choices=MULTI_DISCRETE.choices))
SMALL = {"batch_size": 4, "unroll_length": 5, "hidden": (16, 16), "adam_epsilon": 1e-3}
Q = {"target_interval": 2, "diagnostics_interval": 3, "normalise_observations": True}
ANNEALED = {"anneal_steps": 100, "learning_rate": 1e-2}
PPO = ANNEALED | {"anneal_clip_range": True, "clip_range": 0.05, "epochs": 2, "minibatches": 2}
PPO |= {"anneal_entropy_cost": True, "entropy_cost": 0.1, "penalty_steps": 100}
SMALL_FRAMES = replace(ATARI, fields=(replace(ATARI.fields[0], shape=(1, 24, 24)),))
POOLED = {"torso": "pooled", "random_shift": 0.5, "optimiser": "soap", "gap_cost": 0.5}
VARIANTS = {
    "dqn": ("dqn", MIXED, Q | {"target_rate": 0.5}),
    "rainbow": ("rainbow", MIXED, Q),
    "dqn-tiny": ("dqn", SMALL_FRAMES, Q | ANNEALED | {"torso": "tiny", "random_shift": 0.5}),
    "dqn-pooled": ("dqn", SMALL_FRAMES, Q | POOLED),
    "btr": ("btr", MINATAR, Q | {"torso": "impala", "torso_width": 1}),
    "r2d2": ("r2d2", MIXED, Q | {"burn_in": 2, "n_step": 2, "lstm_size": 8}),
    "vtrace": ("vtrace", MULTI, ANNEALED | {"lstm_size": 8}),
    "vtrace-continuous": ("vtrace", BOX, ANNEALED),
    "vtrace-mixed-actions": ("vtrace", BOTH, ANNEALED | {"lstm_size": 8}),
    "ppo": ("ppo", MIXED, PPO),
    "ppo-lstm": ("ppo", BOX, PPO | {"lstm_size": 8}),
    "sac": ("sac", MIXED, ANNEALED | {"normalise_observations": True, "actor_interval": 2}),
}


def on_device(batch, device):
    copy = moved(batch, device)
    if isinstance(batch, Sequences):
        copy.valid_on_host = batch.valid.numpy()
    return copy


@pytest.mark.parametrize("variant", VARIANTS)
def test_captured_updates_equal_plain_ones_and_never_wait(variant, backend, device, fallbacks):
    name, spec, settings = VARIANTS[variant]
    plain, fast = (build_on(device, name, spec, **SMALL, **settings) for _ in range(2))
    player = build_on(torch.device("cpu"), name, spec, **SMALL, **settings)
    widths = [4, 5, 3, 6, 4] if name == "ppo" else [4] * 5  # a round's varies
    batches = [on_device(batch_for(player, width), device) for width in widths]

    torch.manual_seed(1)
    expected = [vars(plain.update(batch, 20 * step)) for step, batch in enumerate(batches)]
    torch.manual_seed(1)
    warm_up(fast, backend, envs=8)  # which must leave no trace
    with static(), refusing_waits(device):
        updates = [vars(fast.update(batch, 20 * step)) for step, batch in enumerate(batches)]

    assert fallbacks() == []
    assert isinstance(fast.runner, Graphs)
    for update in (*updates, *expected):  # one unit or one tie more or less is rounding
        for metric in {"dormant_share", "policy_churn"} & update["metrics"].keys():
            assert 0 <= update["metrics"][metric] <= 1
            update["metrics"][metric] = 0
    assert_close(updates, expected, rtol=2e-3, atol=1e-4)
    assert_alike(fast.state_dict(), plain.state_dict(), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", AGENTS)
def test_bfloat16_keeps_outputs_in_float32_and_close(name, backend, device, fallbacks):
    settings = SMALL | {"unroll_length": 2, "batch_size": 2}
    settings |= {"r2d2": {"burn_in": 1, "n_step": 1}, "ppo": {"epochs": 1, "minibatches": 1}}.get(
        name, {}
    )
    spec = ATARI if device.type == "cuda" else MINATAR  # a CPU emulates bfloat16
    plain, fast = (build_on(device, name, spec, **settings) for _ in range(2))
    batch = on_device(batch_for(build_on(torch.device("cpu"), name, spec, **settings), 2), device)
    backend.has_bfloat16 = True
    warm_up(fast, backend, envs=2)
    torch.manual_seed(1)
    expected = plain.update(batch, 0)
    torch.manual_seed(1)
    with static():
        update = fast.update(batch, 0)
    assert fallbacks() == []
    assert not weights(fast.network).equal(weights(plain.network))
    assert_close(update.metrics["loss"], expected.metrics["loss"], rtol=0.05, atol=0.02)
    assert_close(update.priorities, expected.priorities, rtol=0.05, atol=0.05)
    filters = [part for part in fast.network.parameters() if part.dim() == 4]
    assert all(part.is_contiguous(memory_format=torch.channels_last) for part in filters)
    assert {part.dtype for part in fast.network.parameters()} == {torch.float32}


def test_deterministic_pooling_equals_torchs_without_its_gradient_kernel(device):
    torch.manual_seed(0)
    image = torch.randn(2, 3, 11, 8, device=device).contiguous(memory_format=torch.channels_last)
    upstream = torch.randn(2, 3, 6, 5, device=device)
    expected = torch.nn.AdaptiveMaxPool2d((6, 5))(image.requires_grad_())
    torch.set_deterministic_debug_mode("error")
    try:
        pooled = AdaptiveMaxPool(6, 5)(image)
        gradient = torch.autograd.grad(pooled, image, upstream)
    finally:
        torch.set_deterministic_debug_mode("default")
    assert pooled.grad_fn.name() != expected.grad_fn.name()  # which only CUDA would refuse
    assert pooled.equal(expected)
    assert_close(gradient, torch.autograd.grad(expected, image, upstream))


def test_vectors_stay_in_float32(backend, device):
    agent = build_on(device, "dqn", MIXED, **SMALL)
    backend.has_bfloat16 = True
    warm_up(agent, backend, envs=8)
    assert not agent.network.encoder.is_bfloat16


def test_rounds_beyond_the_largest_bucket_run_eagerly_with_one_warning(backend, device, fallbacks):
    plain, fast = (build_on(device, "ppo", VECTOR, **SMALL, **PPO) for _ in range(2))
    batch = on_device(play(build("ppo", unroll_length=5), lanes=30), device)
    warm_up(fast, backend, envs=2)
    for agent in (plain, fast):
        torch.manual_seed(1)
        with static() if agent is fast else nullcontext():
            agent.update(batch, 0)
    assert len(fallbacks()) == 1
    assert_alike(fast.state_dict(), plain.state_dict(), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("variant", ["dqn", "ppo", "sac"])
def test_gradients_are_averaged_between_two_graphs(variant, backend, device, fallbacks):
    name, spec, settings = VARIANTS[variant]
    plain, fast = (build_on(device, name, spec, **SMALL, **settings) for _ in range(2))
    player = build_on(torch.device("cpu"), name, spec, **SMALL, **settings)
    batches = [on_device(batch_for(player, 4), device) for _ in range(3)]

    def average(gradients):  # with a rank whose gradients are all 0.1
        for gradient in gradients.values():
            gradient.add_(0.1).div_(2)

    for parameter in plain.network.parameters():
        parameter.register_post_accumulate_grad_hook(lambda each: average({each: each.grad}))
    warm_up(fast, backend, envs=8, average=average)
    for agent in (plain, fast):
        torch.manual_seed(1)
        with static() if agent is fast else nullcontext():
            for batch in batches:
                agent.update(batch, 0)
    assert fallbacks() == []
    assert_alike(fast.state_dict(), plain.state_dict(), rtol=2e-3, atol=1e-4)


class OwnTorso(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = torch.nn.Linear(math.prod(shape), 8)

    def forward(self, observation):
        return self.layer(observation.flatten(1))


@pytest.mark.parametrize("graph_safe", [False, True])
@pytest.mark.parametrize("bfloat16_safe", [False, True])
def test_an_own_torso_opts_in_to_graphs_and_to_bfloat16(
    graph_safe, bfloat16_safe, backend, device, fallbacks, monkeypatch
):
    for name, is_set in {"graph_safe": graph_safe, "bfloat16_safe": bfloat16_safe}.items():
        if is_set:
            monkeypatch.setattr(OwnTorso, name, True, raising=False)
    settings = SMALL | {"torso": f"{__name__}:OwnTorso"}
    plain, fast = (build_on(device, "dqn", SMALL_FRAMES, **settings) for _ in range(2))
    player = build_on(torch.device("cpu"), "dqn", SMALL_FRAMES, **settings)
    batch, backend.has_bfloat16 = on_device(batch_for(player, 4), device), True
    warm_up(fast, backend, envs=8)
    with static():
        priorities = fast.update(batch, 0).priorities
    assert (fast.is_captured, fast.network.encoder.is_bfloat16) == (graph_safe, bfloat16_safe)
    assert_close(priorities, plain.update(batch, 0).priorities, rtol=0.05, atol=0.05)
    assert len(fallbacks()) == (not graph_safe)


def test_the_lstm_cell_of_a_gpu_has_the_right_shapes_and_a_gradient():
    gates = torch.zeros(3, 20, device="meta", requires_grad=True)
    hidden, cell = lstm_core._gated(gates, gates, gates.new_zeros(3, 5), [gates[0]] * 2)
    assert hidden.shape == cell.shape == (3, 5)
    assert torch.autograd.grad((hidden + cell).sum(), gates)[0].shape == (3, 20)
