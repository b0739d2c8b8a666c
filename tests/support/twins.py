"""The fast path and the plain one, built alike so that tests can compare them."""

import torch

from agent_bench import AGENTS, combine
from seedbed_learner.accelerator.assembly import DeviceParts
from seedbed_learner.config import EvalConfig, RunConfig, Settings


def build_on(device, name, spec, **settings):
    """The same arguments give the same weights."""
    torch.manual_seed(0)
    return AGENTS[name](AGENTS[name].Config(**settings), spec, device)


def device_parts(agent, name, backend, replay=None, **run):
    settings = Settings(RunConfig(**run), name, agent.config, {}, EvalConfig(), replay)
    return DeviceParts(agent, settings, 0, backend)


def moved(batch, device):
    return combine(lambda tensor: tensor.to(device), batch)


def assert_alike(first, second, **tolerances):
    def compare(one, other):
        torch.testing.assert_close(one.cpu(), other.cpu(), **tolerances)

    combine(compare, first, second)
