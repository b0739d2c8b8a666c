"""The fast path and the plain one, built alike so that tests can compare them."""

import torch

from agent_bench import AGENTS, combine, fitted


def build_on(device, name, spec, **settings):
    """The same arguments give the same weights."""
    torch.manual_seed(0)
    return AGENTS[name](AGENTS[name].Config(**settings), fitted(name, spec), device)


def moved(batch, device):
    return combine(lambda tensor: tensor.to(device), batch)


def assert_alike(first, second, **tolerances):
    def compare(one, other):
        torch.testing.assert_close(one.cpu(), other.cpu(), **tolerances)

    combine(compare, first, second)
