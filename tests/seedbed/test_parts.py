"""The public parts, and the examples that are built on them."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import agent_bench as bench
import seedbed
from in_process import Training
from seedbed import agents, networks
from seedbed_learner.agents.registry import find_agent

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _with_the_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    torch.manual_seed(0)


@pytest.mark.parametrize(("example", "lines"), [("pqn.py", 100), ("own_loss.py", 20)])
def test_an_example_is_short_and_uses_only_public_names(example, lines):
    source = (EXAMPLES / example).read_text()
    assert len(source.splitlines()) <= lines
    public = {"seedbed": [*seedbed.__all__, "agents", "losses", "networks"]}
    public |= {name: getattr(seedbed, name).__all__ for name in public["seedbed"][-3:]}
    used = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("seedbed"):
            used += [(node.module.removeprefix("seedbed."), each.name) for each in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in public:
            used.append((node.value.id, node.attr))
    assert used
    assert [(module, name) for module, name in used if name not in public.get(module, ())] == []
    assert "seedbed_" not in source


@pytest.mark.parametrize(
    ("spec", "torso", "norms"),
    [(bench.MIXED, "auto", 2), (bench.ATARI, "auto", 4), (bench.ATARI, "tiny", 4)],
)
def test_an_encoder_takes_sequences_and_normalises_before_every_activation(spec, torso, norms):
    encoder = networks.Encoder(spec.stacked_fields, torso, [8], layer_norm=True).eval()
    leaves = [each for each in encoder.modules() if not list(each.children())]
    before = [leaves[at - 1] for at, each in enumerate(leaves) if isinstance(each, nn.ReLU)]
    assert [isinstance(each, nn.GroupNorm | nn.LayerNorm) for each in before] == [True] * norms
    observation = bench.random_observation(spec, 3, 2)
    rows = [encoder({key: each[row] for key, each in observation.items()}) for row in range(3)]
    torch.testing.assert_close(encoder(observation), torch.stack(rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (agents.PPO, "policy_losses"),
        (agents.PPO, "value_losses"),
        (agents.VTrace, "policy_losses"),
        (agents.VTrace, "value_losses"),
        (agents.R2D2, "error_losses"),
        (agents.SAC, "error_losses"),
        *((base, "losses") for base in (agents.DQN, agents.Rainbow, agents.BTR)),
    ],
)
def test_a_subclass_trains_on_its_own_loss(base, method):
    def doubled(self, *arguments):
        result = getattr(base, method)(self, *arguments)
        return result._replace(losses=2 * result.losses) if method == "losses" else 2 * result

    figures = []
    for kind in (base, type("Doubled", (base,), {method: doubled})):
        torch.manual_seed(0)
        spec = bench.fitted(base.__name__.lower(), bench.MASKED)
        agent = kind(kind.Config(learning_rate=0), spec, torch.device("cpu"))
        metrics = agent.update(bench.batch_for(agent), 0).metrics
        figures.append(float(metrics.get(method.removesuffix("es"), metrics["loss"])))
    assert figures[1] == pytest.approx(2 * figures[0])
    assert figures[0] != 0


def test_pqn_takes_images_dicts_and_masks():
    kind = find_agent("pqn:PQN")
    agent = kind(kind.Config(hidden=(8,), epochs=1), bench.MIXED, torch.device("cpu"))
    batch = bench.play(agent)
    assert networks.of_action(batch.inputs.mask, batch.action).all()
    assert agent.update(batch, 0).metrics["loss"] > 0
    assert all(each.grad.any() for each in agent.network.parameters())


def trained_pqn(env):
    settings = {"hidden": [32], "unroll_length": 8, "learning_rate": 1e-2, "discount": 0.9}
    settings |= {"epsilon_steps": 2_000, "epsilon_end": 0.3, "anneal_steps": 30_000}
    return Training("pqn:PQN", env, minibatches=2, **settings).train(30_000)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["learning_envs:Majority", "result_envs:Forbidden"])
def test_pqn_learns_from_a_dict_with_an_image_or_a_mask(env):
    assert trained_pqn(env).greedy_return() == 1


@pytest.mark.slow
def test_pqn_bootstraps_at_a_time_limit_and_not_at_an_ending():
    agent = trained_pqn("tasks:TimeLimit").agent
    inputs = replace(
        bench.random_inputs(agent.spec, 1), observation={"observation": torch.ones(1, 1)}
    )
    outputs = agent.outputs(agent.network, seedbed.Acting(inputs, None, True, 0, None))
    assert outputs["q"][0].tolist() == pytest.approx([10, 3], abs=0.3)
