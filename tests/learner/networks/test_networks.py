import copy
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close

from agent_bench import (
    ATARI,
    CONTINUOUS,
    DISCRETE,
    MINATAR,
    MIXED,
    MULTI_DISCRETE,
    VECTOR,
    batch_for,
    build,
    random_mask,
    random_observation,
)
from seedbed_learner.agents.sequences import select
from seedbed_learner.data.batches import Inputs
from seedbed_learner.networks.convolutions import AdaptiveMaxPool
from seedbed_learner.networks.distributions import build_policy_head
from seedbed_learner.networks.fields import FieldReader
from seedbed_learner.networks.lstm_core import LSTMCore
from seedbed_learner.networks.noisy import Noise, NoisyLinear
from seedbed_learner.networks.normalisers import ObservationNormaliser, RunningMoments
from seedbed_learner.networks.q_head import QHead
from seedbed_learner.networks.spectral import SpectralConv2d
from seedbed_learner.networks.torsos import TorsoOptions, build_torso
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

HANABI = EnvSpec((Field("x", "bool", (658,)),), ActionSpec(choices=(20,)), masked=True)
PONG = replace(ATARI, actions=ActionSpec(choices=(6,)))


def count(module):
    return sum(p.numel() for name, p in module.named_parameters() if not name.endswith("_scale"))


def test_btr_has_the_published_network():
    network = build("btr", ATARI, hidden=(512,)).network
    assert count(network) == 2_908_851
    assert sum(parameter.numel() for parameter in network.parameters()) == 5_278_918
    assert sum(isinstance(module, SpectralConv2d) for module in network.modules()) == 12


def test_btr_keeps_its_size_on_other_images():
    spec = replace(ATARI, fields=(Field("x", "uint8", (1, 114, 140)),))
    assert count(build("btr", spec, hidden=(512,)).network) == 2_908_851


def test_plain_dqn_has_the_nature_network():
    assert count(build("dqn", PONG, hidden=(512,), dueling=False).network) == 1_687_206


def test_hanabi_rainbow_has_two_layers_of_512_and_51_atoms_per_move():
    network = build("rainbow", HANABI, hidden=(512, 512), dueling=False, noisy=False).network
    shapes = [tuple(p.shape) for p in network.parameters() if p.dim() == 2]
    assert shapes == [(512, 658), (512, 512), (20 * 51, 512)]


def test_policy_and_value_share_a_tower_only_on_images():
    assert count(build("vtrace").network) == 2 * (5 * 64 + 65 * 64) + 65 * 3 + 65
    assert count(build("vtrace", PONG, hidden=(512,)).network) == 1_687_206 + 513


@pytest.mark.parametrize(
    ("name", "shape", "chosen", "width"),
    [
        ("auto", (3, 2, 9), "54 inputs", 54),
        ("auto", (3, 7, 7), "small", 16 * 5 * 5),
        ("auto", (4, 10, 10), "small", 16 * 8 * 8),
        ("auto", (1, 35, 60), "small", 32 * 7 * 13),
        ("auto", (1, 36, 36), "nature", 64),
        ("auto", (4, 84, 84), "nature", 3136),
        ("tiny", (4, 42, 42), "tiny", 32 * 4 * 4),
        ("pooled", (4, 42, 42), "pooled", 256),
        ("pooled", (3, 10, 37), "pooled", 256),
        ("board", (5, 6, 7), "board", 768),
        ("data-efficient", (4, 84, 84), "data-efficient", 576),
        ("impala", (4, 84, 84), "impala", 32 * 11 * 11),
        ("impala", (3, 7, 7), "impala", 32),
        ("mlp", (3, 7, 7), "147 inputs", 147),
    ],
)
def test_torso_fits_the_image(name, shape, chosen, width):
    torso = build_torso([Field("x", "float32", shape)], TorsoOptions(name))
    assert torso.description.startswith(chosen)
    assert torso.width == width
    assert torso({"x": torch.rand(2, *shape)}).shape == (2, width)


@pytest.mark.parametrize("shape", [(3, 4, 84, 84), (1, 4, 25, 25), (2, 4, 50, 99), (0, 4, 84, 84)])
def test_patch_features_and_their_gradients_are_the_convolutions(shape):
    torch.manual_seed(0)
    torso = build_torso([Field("x", "uint8", shape[1:])], TorsoOptions("data-efficient"))
    frames = torch.randint(256, shape, dtype=torch.uint8)
    plain = torso.stack(frames / 255).permute(0, 2, 3, 1).flatten(1)
    features, direction = torso({"x": frames}), torch.randn_like(plain)
    torch.testing.assert_close(features, plain)
    wanted = torch.autograd.grad(plain, list(torso.parameters()), direction)
    features.backward(direction)
    for parameter, gradient in zip(torso.parameters(), wanted, strict=True):
        torch.testing.assert_close(parameter.grad, gradient)
        assert parameter.grad.stride() == parameter.stride()  # Adam's kernel walks memory


@pytest.mark.parametrize("sides", [(11, 11), (15, 18), (6, 7)])
def test_the_pool_that_is_exported_equals_torchs(sides):
    pool, image = AdaptiveMaxPool(6, 6), torch.randn(2, 3, *sides)
    assert pool._by_slices(image).equal(pool(image))


def test_every_field_reaches_the_features():
    torso = build_torso(MIXED.stacked_fields, TorsoOptions())
    observation, other = random_observation(MIXED, 5), random_observation(MIXED, 5)
    for name in observation:
        assert name in torso.description
        assert not torso(observation | {name: other[name]}).equal(torso(observation))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("bool", 1), ("float32", 1)])
def test_division_by_255_is_neither_missing_nor_doubled(dtype, top, channels_last):
    reader = FieldReader(Field("x", dtype, (2, 7, 7)), channels_last)
    image = torch.full((1, 2, 7, 7), top).to(getattr(torch, dtype))
    assert_close(reader({"x": image}), torch.ones(1, 2, 7, 7))
    assert (image == top).all()


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_categories_become_one_hot(dtype):
    reader = FieldReader(Field("x", dtype, (2,), categories=(2, 3)), channels_last=True)
    values = torch.tensor([[1, 0], [0, 2]], dtype=getattr(torch, dtype))
    assert reader({"x": values}).tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


class FlatTorso(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.layer = shape, nn.LazyLinear(9)

    def forward(self, observation):
        parts = observation.values() if isinstance(observation, dict) else [observation]
        return self.layer(torch.cat([part.view(len(part), -1) for part in parts], 1))


@pytest.fixture(autouse=True)
def own_module(monkeypatch):
    module = SimpleNamespace(FlatTorso=FlatTorso, Shapeless=nn.Identity, number=3)
    monkeypatch.setitem(sys.modules, "own", module)


@pytest.mark.parametrize("name", ["dqn", "btr", "r2d2", "ppo"])
@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        (MINATAR, (4, 10, 10)),
        (MIXED, {"view.front": (6, 7, 7), "place": (14,), "speed": (2,), "flags": (10,)}),
    ],
)
def test_own_torso_gets_its_shape_and_is_trained(name, spec, shape):
    agent = build(name, spec, torso="own:FlatTorso", unroll_length=4)
    (torso,) = (module for module in agent.network.modules() if isinstance(module, FlatTorso))
    before = torso.layer.weight.clone()
    agent.update(batch_for(agent), 0)
    assert torso.shape == shape
    assert not torso.layer.weight.equal(before)
    assert "own:FlatTorso" in agent.describe()


@pytest.mark.parametrize(
    ("torso", "spec", "message"),
    [
        ("natur", ATARI, "Did you mean 'nature'"),
        ("nature", VECTOR, "needs an image"),
        ("nature", MINATAR, "at least 36x36"),
        ("own:number", VECTOR, "subclass of torch.nn.Module"),
        ("own:Shapeless", MINATAR, r"\[batch, features\].*\[2, 4, 10, 10\]"),
    ],
)
def test_wrong_torso_is_explained(torso, spec, message):
    with pytest.raises(SettingError, match=message):
        build("dqn", spec, torso=torso)


@pytest.mark.parametrize(("rows", "atoms"), [((5,), 0), ((5,), 7), ((5, 8), 0)])
def test_dueling_mean_is_over_actions_not_batch_atoms_or_quantiles(rows, atoms):
    head, features = QHead(6, 3, 16, dueling=True, atoms=atoms), torch.randn(*rows, 6)
    outputs = head(features, Noise.NONE).reshape(*rows, 3, -1)
    advantages = head.advantage(features, Noise.NONE).reshape(*rows, 3, -1)
    assert_close(outputs.mean(-2), head.value(features, Noise.NONE))
    assert_close(outputs.diff(dim=-2), advantages.diff(dim=-2))


@pytest.mark.parametrize("noise", [Noise.PER_ROW, Noise.PER_BATCH])
def test_noisy_layer_matches_its_literal_formula(noise):
    layer, inputs = NoisyLinear(4, 3, scale=0.5), torch.randn(5, 2, 4)
    assert (layer.weight_scale == 0.25).all()
    assert (layer.bias_scale == 0.25).all()
    nn.init.uniform_(layer.weight_scale)
    torch.manual_seed(1)
    outputs = layer(inputs, noise)
    torch.manual_seed(1)
    normal = torch.randn(5, 7) if noise is Noise.PER_ROW else torch.randn(7).expand(5, 7)
    for row, factors in enumerate(normal.sign() * normal.abs().sqrt()):
        weight = layer.weight + layer.weight_scale * torch.outer(factors[4:], factors[:4])
        bias = layer.bias + layer.bias_scale * factors[4:]
        assert_close(outputs[row], inputs[row] @ weight.T + bias)


def test_noise_is_redrawn_but_not_between_forward_and_backward():
    layer, inputs = NoisyLinear(4, 3, scale=0.5), torch.randn(5, 4)
    outputs = layer(inputs, Noise.PER_BATCH)
    (expected,) = torch.autograd.grad(outputs.sum(), layer.weight_scale, retain_graph=True)
    assert not layer(inputs, Noise.PER_BATCH).equal(outputs)
    assert torch.autograd.grad(outputs.sum(), layer.weight_scale)[0].equal(expected)


def test_spectral_norm_matches_torch_in_value_and_gradient():
    ours, reference = SpectralConv2d(3, 4, 3, padding=1), nn.Conv2d(3, 4, 3, padding=1)
    reference.load_state_dict(ours.state_dict(), strict=False)
    weight, images = reference.weight, torch.randn(2, 3, 5, 5)
    reference = nn.utils.parametrizations.spectral_norm(reference)
    ours.to(memory_format=torch.channels_last)
    for _ in range(200):
        outputs, expected = ours(images), reference(images)
    assert_close(outputs, expected)
    (outputs.square().mean() + expected.square().mean()).backward()
    assert_close(ours.weight.grad, weight.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("resets", [[], [0], [5], [1, 2, 9, 11], list(range(12))])
def test_fused_lstm_runs_equal_single_steps_in_value_and_gradient(resets):
    memory = LSTMCore(5, 6, DISCRETE, reward_clip=1)
    features, start = torch.randn(12, 3, 5, requires_grad=True), torch.randn(3, 12)
    first = torch.zeros(12, 3, dtype=torch.bool)
    for row in resets:
        first[row, row % 3] = True
    inputs = Inputs({}, None, torch.randint(3, (12, 3)), torch.randn(12, 3), first)
    state, expected = start, []
    for row in range(12):
        output, state = memory.step(
            features[row], select(inputs, row), state * ~first[row, :, None]
        )
        expected.append(output)
    outputs, last_state = copy.deepcopy(memory).unroll(features, inputs, start)
    assert_close((outputs, last_state), (torch.stack(expected), state))
    assert_close(*(torch.autograd.grad(y.sum(), features) for y in (outputs, sum(expected))))


@pytest.mark.parametrize("actions", [DISCRETE, MULTI_DISCRETE])
def test_masked_policy_matches_torch_and_has_no_infinity_times_zero(actions):
    head, features = build_policy_head(5, actions), torch.randn(2, 7, 5)
    mask = random_mask(replace(MIXED, actions=actions), 2, 7)
    policy = head(features, mask)
    logits = head.output(features).masked_fill(~mask, -torch.inf).split(actions.choices, -1)
    parts = [distributions.Categorical(logits=part) for part in logits]
    sample = policy.sample()
    choices = sample.view(2, 7, -1).unbind(-1)
    expected = sum(part.log_prob(choice) for part, choice in zip(parts, choices, strict=True))
    assert_close(policy.log_probability(sample), expected)
    assert_close(policy.entropy(), sum(part.entropy() for part in parts))
    policy.entropy().sum().backward()
    assert head.output.weight.grad.isfinite().all()


def test_choices_are_sampled_with_their_probabilities():
    head, features = build_policy_head(5, DISCRETE), 2 * torch.randn(5)
    frequencies = head(features.expand(40_000, 5), None).sample().bincount() / 40_000
    assert_close(frequencies, head.output(features).softmax(0), atol=0.01, rtol=0)


def test_gaussian_policy_matches_torch():
    head, features = build_policy_head(5, CONTINUOUS), torch.randn(5).expand(20_000, 5)
    nn.init.uniform_(head.log_deviation, -1, 0)
    policy = head(features, None)
    reference = distributions.Normal(head.output(features), head.log_deviation.exp())
    sample = policy.sample()
    assert_close(policy.log_probability(sample), reference.log_prob(sample).sum(1))
    assert_close(policy.entropy(), reference.entropy().sum(1))
    assert_close(sample.std(0), reference.scale[0], rtol=0.03, atol=0)


def test_samples_are_scaled_to_real_bounds_and_clipped_to_any():
    huge = torch.finfo(torch.float32).max
    head = build_policy_head(1, ActionSpec(low=(0, -torch.inf, 5, -huge), high=(4, 1, huge, huge)))
    samples = torch.tensor([[-3.0], [0.5], [3.0]]).expand(3, 4)
    assert head.to_action(samples).tolist() == [[0, -3, 5, -3], [3, 0.5, 5.5, 0.5], [4, 1, 8, 3]]


def test_running_moments_equal_those_of_all_the_data():
    moments, values = RunningMoments((3,)), 5 * torch.randn(60, 3) + torch.arange(60.0)[:, None]
    for part in values.split([1, 9, 50]):
        moments.observe(part)
    assert_close((moments.deviation, moments.mean), torch.std_mean(values, 0, correction=0))
    assert_close(moments.restore(moments.normalise(values)), values)


def test_only_vectors_of_numbers_are_normalised_and_outliers_are_clipped():
    normaliser, observation = (
        ObservationNormaliser(MIXED.stacked_fields),
        random_observation(MIXED, 9),
    )
    normaliser.observe(observation, torch.ones(9, dtype=torch.bool))
    normalised = normaliser(observation)
    assert [name for name in observation if normalised[name] is not observation[name]] == ["speed"]
    assert normalised["speed"].mean(0).abs().max() < 1e-6
    assert (normaliser({"speed": torch.full((1, 2), 1e9)})["speed"] == 10).all()
