from types import SimpleNamespace

import numpy as np
import pytest

from seedbed_learner.telemetry import actor_table
from seedbed_learner.telemetry.actor_table import ActorTable

PEER = "ipv4:10.0.0.7:40312"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(actor_table, "time", clock)
    return clock


def play(table, slots, steps):
    for _ in range(steps):
        table.count(np.array(slots), np.ones(len(slots), bool))


def test_an_actors_rate_is_that_of_its_own_streams(clock):
    table = ActorTable()
    for name, slots in [("gpu-1-17-0af", [0, 1]), ("b-2-c", [2]), ("gpu-1-17-0af", [3])]:
        table.join(name, PEER, np.array(slots))
    play(table, [0, 1, 2, 3], steps=10)
    table.count(np.array([2, 0]), np.array([True, False]))  # an episode's last row is no step
    clock.now = 2
    assert table.measure() == [("gpu-1-17-0af", "gpu-1", 3, 15), ("b-2-c", "b", 1, 5.5)]

    # The slot of a stream that left goes to another actor, without its steps.
    table.leave("gpu-1-17-0af", np.array([3]))
    table.leave("b-2-c", np.array([2]))
    table.join("c-3-d", PEER, np.array([3]))
    play(table, [3], steps=4)
    clock.now = 3
    assert table.measure() == [("gpu-1-17-0af", "gpu-1", 2, 10), ("c-3-d", "c", 1, 4)]
    for clock.now in range(4, 9):
        rows = table.measure()
    assert [row.steps_per_second for row in rows] == [0, 0]


@pytest.mark.parametrize(("peer", "host"), [(PEER, "10.0.0.7"), ("ipv6:%5B::1%5D:5", "[::1]")])
def test_an_actor_of_another_make_is_known_by_its_address(peer, host):
    table = ActorTable()
    table.join("mine", peer, np.array([0]))
    assert table.measure()[0].host == host
