import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from agent_bench import VECTOR, build, random_transitions, weights
from seedbed_learner.agents.adam import Adam
from seedbed_learner.agents.soap import Soap


def train(network, optimiser, batches, steps, rate=lambda _: 0.01):
    for step in steps:
        inputs, targets = batches(step)
        loss = (network(inputs) - targets).square().mean()
        optimiser.minimise(loss, rate(step))
        if isinstance(optimiser, Soap):
            optimiser.refresh(step)
    return loss.item()


def images(step):
    generator = torch.Generator().manual_seed(step)
    return torch.randn(16, 3, 4, 4, generator=generator), torch.randn(16, 2, generator=generator)


def convolutional():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(), nn.Tanh(), nn.Linear(20, 2))
    network.unused = nn.Parameter(torch.ones(2, 2))
    return network.to(memory_format=torch.channels_last)


def test_until_its_bases_turn_it_is_adam():
    own, plain = convolutional(), convolutional()
    optimiser = Soap(own.parameters(), 1e-3, 0)
    reference = torch.optim.Adam(plain.parameters(), 0.01, (0.9, 0.99), 1e-3)
    train(own, optimiser, images, range(1, 8))
    for inputs, targets in map(images, range(1, 8)):
        reference.zero_grad()
        (plain(inputs) - targets).square().mean().backward()
        reference.step()
    assert_close(own.state_dict(), plain.state_dict())


def test_it_fits_inputs_that_move_together_sooner_than_adam():
    torch.manual_seed(0)
    mixing = torch.logspace(0, -2, 12)[:, None] * torch.linalg.qr(torch.randn(12, 12)).Q
    causes = torch.randn(64, 12)
    batch, start = (causes @ mixing, causes[:, 4:7] / 10), nn.Linear(12, 3)

    def loss(kind):
        network = copy.deepcopy(start)
        optimiser = kind(network.parameters(), 1e-8, 0)
        return train(network, optimiser, lambda _: batch, range(200), lambda step: 0.1 * 0.98**step)

    assert loss(Soap) < loss(Adam) / 3


def test_its_bases_become_the_eigenvectors_of_the_gradients():
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(size, 3)).Q for size in (3, 7))
    gradient = left * torch.tensor([4.0, 2.0, 1.0]) @ right.T
    weight = torch.zeros(3, 7, requires_grad=True)
    optimiser = Soap([weight], 1e-8, 0)
    for step in range(100):
        optimiser.minimise((weight * gradient).sum(), 0.0)
        optimiser.refresh(step)
    rows, _, columns, _ = optimiser.state_dict()["sides"]
    assert_close((rows.T @ left).abs(), torch.eye(3), atol=1e-3, rtol=0)
    assert_close((columns.T @ right).abs(), torch.eye(7, 3), atol=1e-3, rtol=0)
    assert_close(rows @ optimiser.means[0] @ columns.T, gradient, atol=1e-3, rtol=0)


def test_a_restored_state_goes_on_exactly():
    first, second = convolutional(), convolutional()
    optimiser, restored = Soap(first.parameters(), 1e-3, 1), Soap(second.parameters(), 1e-3, 1)
    train(first, optimiser, images, range(12))
    second.load_state_dict(first.state_dict())
    restored.load_state_dict(optimiser.state_dict())
    train(first, optimiser, images, range(12, 20))
    train(second, restored, images, range(12, 20))
    assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("was", "now", "count"), [("adam", "soap", 3), ("soap", "adam", 0)])
def test_another_optimiser_keeps_the_weights_and_only_moments_that_fit(was, now, count):
    first, second = build("dqn", optimiser=was), build("dqn", optimiser=now)
    for _ in range(3):
        first.update(random_transitions(VECTOR), 0)
    second.load_state_dict(first.state_dict())
    assert weights(second.network).equal(weights(first.network))
    assert second.optimiser.count == count
