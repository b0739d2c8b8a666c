"""Captured updates find the same scales as plain ones, and leave out the same outliers."""

import pytest
import torch
from torch.testing import assert_close

from agent_bench import DISCRETE, batch_for
from cases import slow
from seedbed_learner.agents.warmup import warm_up
from seedbed_learner.cuda.modes import static
from seedbed_learner.data.batches import Sequences
from seedbed_protos.spec import EnvSpec, Field
from taped_graphs import refusing_waits
from twins import assert_alike, build_on, moved

FIELDS = Field("x", "float32", (2,)), Field("depth", "float32", (2, 5, 5))
SPEC = EnvSpec((*FIELDS, Field("view", "uint8", (1, 5, 5))), DISCRETE, masked=True)
COMMON = {"batch_size": 16, "unroll_length": 5, "hidden": (8, 8), "adam_epsilon": 1e-3}
COMMON |= {"normalise_rewards": True, "rescale_observations": True}
SETTINGS = {
    "rainbow": {"value_min": -3, "value_max": 3},
    "btr": {},
    "r2d2": {"burn_in": 2, "n_step": 2, "lstm_size": 8},
    "vtrace": {"barrier_cost": 0.1, "lstm_size": 8},
    "ppo": {"epochs": 1, "minibatches": 2},
    "sac": {"actor_interval": 2, "layer_norm": True},
}


def large_batch(player, device, outlier):
    batch = batch_for(player, 16)
    parts = getattr(batch, "inputs", batch)
    for values in (parts.reward, parts.observation["x"], parts.observation["depth"]):
        values.mul_(1e3).view(-1)[-1] *= outlier
    copy = moved(batch, device)
    if isinstance(batch, Sequences):
        copy.valid_on_host = batch.valid.numpy()
    return copy


@pytest.mark.parametrize(
    "name", ["rainbow", slow("btr"), "r2d2", "vtrace", slow("ppo"), slow("sac")]
)
def test_captured_scaling_equals_plain_scaling_and_never_waits(name, backend, device, fallbacks):
    plain, fast = (build_on(device, name, SPEC, **COMMON, **SETTINGS[name]) for _ in range(2))
    player = build_on(torch.device("cpu"), name, SPEC, **COMMON, **SETTINGS[name])
    batches = [large_batch(player, device, outlier) for outlier in (1, 1e9, 1)]
    if hasattr(fast, "target"):  # as after a resume, when the first batch is not observed
        plain.target.updates = fast.target.updates = 79

    torch.manual_seed(1)
    expected = [vars(plain.update(batch, 1)) for batch in batches[:1] + batches]
    torch.manual_seed(1)
    warm_up(fast, backend, envs=8)
    with static(), refusing_waits(device):
        updates = [vars(fast.update(batch, 1)) for batch in batches[:1] + batches]

    assert fallbacks() == []
    assert 100 < fast.network.reward_scale.scale < 1e4
    assert_close(updates, expected, rtol=2e-3, atol=1e-4)
    assert_alike(fast.state_dict(), plain.state_dict(), rtol=2e-3, atol=1e-3)
