"""Spaces, agents and made-up experience for testing agents with no learner around them."""

import copy
from dataclasses import fields, is_dataclass, replace

import torch

from seedbed_learner.agents.btr import BTR
from seedbed_learner.agents.dqn import DQN
from seedbed_learner.agents.interface import Acting, WindowReplay
from seedbed_learner.agents.ppo import PPO
from seedbed_learner.agents.r2d2 import R2D2
from seedbed_learner.agents.rainbow import Rainbow
from seedbed_learner.agents.sac import SAC
from seedbed_learner.agents.vtrace import VTrace
from seedbed_learner.data.batches import Inputs, Sequences, Transitions
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

AGENTS = {"dqn": DQN, "rainbow": Rainbow, "btr": BTR, "r2d2": R2D2, "vtrace": VTrace, "ppo": PPO}
AGENTS["sac"] = SAC

DISCRETE = ActionSpec(choices=(3,))
MULTI_DISCRETE = ActionSpec(choices=(2, 4, 3))
CONTINUOUS = ActionSpec(low=(-2.0, 0.0), high=(2.0, 0.5))

VECTOR = EnvSpec((Field("x", "float32", (4,)),), DISCRETE)
MASKED = replace(VECTOR, masked=True)
MINATAR = EnvSpec((Field("x", "bool", (4, 10, 10)),), DISCRETE)
ATARI = EnvSpec((Field("x", "uint8", (1, 84, 84)),), ActionSpec(choices=(18,)), stack=4)
MIXED = EnvSpec(
    (
        Field("view.front", "uint8", (3, 7, 7)),
        Field("place", "int32", (2,), categories=(4, 3)),
        Field("speed", "float64", (1,)),
        Field("flags", "bool", (5,)),
    ),
    DISCRETE,
    masked=True,
    stack=2,
)


def fitted(name, spec):
    """With actions that the agent can take."""
    is_unfit = name == "sac" and spec.actions.choices
    return replace(spec, actions=CONTINUOUS, masked=False) if is_unfit else spec


def build(name, spec=VECTOR, **settings):
    agent_class = AGENTS[name]
    return agent_class(agent_class.Config(**settings), fitted(name, spec), torch.device("cpu"))


def random_observation(spec, *rows):
    def draw(field):
        dtype = getattr(torch, field.dtype)
        if dtype.is_floating_point:
            return torch.randn(*rows, *field.shape, dtype=dtype)
        limit = torch.tensor(field.categories or (2 if field.dtype == "bool" else 256))
        return (torch.rand(*rows, *field.shape) * limit).long().to(dtype)

    return {field.name: draw(field) for field in spec.stacked_fields}


def random_mask(spec, *rows):
    if not spec.masked:
        return None
    parts = [torch.rand(*rows, choices) for choices in spec.actions.choices]
    return torch.cat([(part > 0.5) | (part == part.amax(-1, keepdim=True)) for part in parts], -1)


def zero_action(spec, rows):
    dtype = torch.float32 if spec.actions.low else torch.int64
    return torch.zeros(rows, *spec.actions.shape, dtype=dtype)


def random_inputs(spec, rows):
    observation, mask = random_observation(spec, rows), random_mask(spec, rows)
    first = torch.zeros(rows, dtype=torch.bool)
    return Inputs(observation, mask, zero_action(spec, rows), torch.zeros(rows), first)


def act(agent, inputs, state=None, greedy=False, steps=0, spread=None, network=None):
    """Act as the learner does: on a copy of the network, in eval mode, without gradients."""
    rows = len(inputs.first)
    state = torch.zeros(rows, agent.state_size) if state is None else state
    spread = torch.arange(rows) / rows if spread is None else spread
    network = network or copy.deepcopy(agent.network).eval()
    with torch.no_grad():
        return agent.act(network, Acting(inputs, state, greedy, steps, spread))


def combine(function, *trees):
    """Apply `function` to the matching tensors of batches, dicts or lists."""
    first = trees[0]
    if is_dataclass(first):
        parts = ([getattr(tree, field.name) for tree in trees] for field in fields(first))
        return type(first)(*(combine(function, *part) for part in parts))
    if isinstance(first, dict):
        return {key: combine(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, list):
        return [combine(function, *items) for items in zip(*trees, strict=True)]
    return function(*trees) if isinstance(first, torch.Tensor) else first


def random_transitions(spec, size=8):
    mask, actions = random_mask(spec, size), spec.actions
    observation, draws = random_observation(spec, size), torch.rand(size, actions.size)
    if actions.low:
        action = torch.lerp(torch.tensor(actions.low), torch.tensor(actions.high), draws)
    else:
        action = (draws + (0 if mask is None else mask)).argmax(1)
    return Transitions(
        observation,
        mask,
        action,
        torch.randn(size),
        0.9 * (torch.arange(size) % 4 > 0),
        random_observation(spec, size),
        random_mask(spec, size),
        torch.linspace(0.2, 1, size),
    )


def play(agent, lanes=4, end_chance=0.15, warm_up=3):
    """Unrolls that the agent plays from mid-episode, with terminals, time limits and cuts."""
    spec, data = agent.spec, agent.data(agent.config)
    rows = getattr(data, "burn_in", 0) + agent.config.unroll_length + getattr(data, "lookahead", 1)
    network = copy.deepcopy(agent.network).eval()
    state, action = torch.zeros(lanes, agent.state_size), zero_action(spec, lanes)
    first, history = torch.ones(lanes, dtype=torch.bool), []
    for _ in range(warm_up + rows):
        inputs = random_inputs(spec, lanes)
        inputs.first, inputs.reward = first, 2 * torch.randn(lanes) * ~first
        inputs.previous_action[~first] = action[~first]
        decision = act(agent, inputs, state * ~first[:, None], network=network)
        last = ~first & (torch.rand(lanes) < end_chance)
        ends_return = ~first & (torch.rand(lanes) < torch.where(last, 0.5, end_chance / 3))
        history.append([inputs, decision.action, decision.extras, last, ends_return, state])
        action, first = decision.action, last
        state = state if decision.state is None else decision.state
    stacked = combine(lambda *tensors: torch.stack(tensors), *history[warm_up:])
    inputs, actions, extras, last, ends_return, states = stacked
    return Sequences(
        inputs, actions, extras, ~last[:-1], ends_return[1:], states[0], torch.ones(lanes)
    )


def batch_for(agent, size=4):
    if isinstance(agent.data(agent.config), WindowReplay):
        return random_transitions(agent.spec, size)
    return play(agent, size)


def weights(module):
    return torch.cat([tensor.detach().flatten().float() for tensor in module.state_dict().values()])


def gradients(module):
    """Those of the last update."""
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
