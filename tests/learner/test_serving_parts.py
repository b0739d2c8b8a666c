import threading

import numpy as np
import pytest
import torch

from seedbed_learner import machine
from seedbed_learner.agents.interface import Queue
from seedbed_learner.serving.slots import SlotPool, spread
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_protos.channel import ProtocolError
from tape import Tape


def largest_gap(slots):
    places = np.sort(spread(slots))
    return np.diff(places, append=places[0] + 1).max()


def test_exploration_stays_spread_as_actors_come_and_go():
    pool = SlotPool(seats=1)
    actors = []
    for _ in range(16):
        actors.append(pool.take(4))
        assert largest_gap(pool.in_use) <= 2 / len(pool.in_use)
    for index, slots in enumerate(actors):
        if index not in (3, 9, 14):
            pool.release(slots)
    assert len(set(spread(pool.in_use))) == 12
    assert largest_gap(pool.in_use) <= 1 / 4


def test_a_joining_group_takes_the_lowest_free_slots():
    pool = SlotPool(seats=2)
    first, _ = pool.take(2), pool.take(1)
    pool.release(first)
    assert pool.take(3).tolist() == [0, 1, 2, 3, 6, 7]


def test_inference_sees_only_whole_published_weights():
    trained = torch.nn.Sequential(*(torch.nn.BatchNorm1d(1_000) for _ in range(8)))
    mailbox = WeightMailbox(trained, 0)

    def train():
        for version in range(1, 301):
            for tensor in trained.state_dict().values():
                tensor.fill_(version)
            mailbox.publish(version)

    trainer = threading.Thread(target=train)
    trainer.start()
    while mailbox.version < 300:
        mailbox.collect()
        tensors = mailbox.network.state_dict().values()
        assert not mailbox.version or all((tensor == mailbox.version).all() for tensor in tensors)
    trainer.join()
    assert not mailbox.network.training


def test_a_group_that_would_exhaust_memory_is_refused_alone(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 10_000_000)
    tape = Tape(Queue(), 0, stack=4)
    tape.join(2)
    with pytest.raises(ProtocolError, match=r"60,002 lanes would take \d+ MB"):
        tape.join(60_000)
    tape.play(10)
    assert tape.feed.can_draw()
