"""Batches that are built or drawn on the device, against those of the host."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from goal_bench import GoalBench
from replay_bench import CONFIG, LAYOUT, LENGTH, unrolls
from seedbed_learner.agents.interface import UnrollReplay, WindowReplay
from seedbed_learner.buffers.device.replay import DeviceReplay
from seedbed_learner.buffers.device.shard import DeviceShard, slots_within
from seedbed_learner.buffers.factory import make_buffer
from seedbed_learner.config import ReplayConfig
from seedbed_learner.cuda.unpacking import DeviceUnpacker
from seedbed_learner.data.unrolls import Windows
from seedbed_learner.storage.replay_archive import ReplayArchive
from seedbed_protos.settings import SettingError
from tape import Tape
from taped_graphs import refusing_waits
from twins import assert_alike

DATA = [WindowReplay(3, reward_clip=2), UnrollReplay(burn_in=2, lookahead=2)]
HOST = ReplayConfig(capacity=2_000, min_size=1, priority_exponent=0.7)


def played(data, stack=3):
    tape = Tape(data, seed=1, stack=stack, batch_size=32, replay=HOST)
    tape.play(40)
    return tape


def first_ids(batch):
    """The ids of a window's first row, or of an unroll's first owned one."""
    if hasattr(batch, "inputs"):
        return batch.inputs.observation["id"][2, :, -1].tolist()
    return batch.observation["id"][:, -1].tolist()


def items_by_id(batch):
    def item(tree, index, axis):
        if isinstance(tree, torch.Tensor):
            return tree.select(axis, index)
        parts = tree if isinstance(tree, dict) else vars(tree)
        return {
            name: item(part, index, 0 if name == "state" else axis)
            for name, part in parts.items()
            if name not in ("weight", "valid_on_host")
        }

    axis = int(hasattr(batch, "inputs"))
    return {id_: item(batch, index, axis) for index, id_ in enumerate(first_ids(batch))}


def everything(buffer, at_least=0):
    """Each device has other random numbers, so no small count of draws is sure to meet all."""
    items = {}
    for draws in range(1, 500):
        items |= items_by_id(buffer.sample(0).batch)
        if draws >= 25 and len(items) >= at_least:
            break
    return items


def copy_through_archive(source, target, folder):
    folder.mkdir()
    ReplayArchive(folder, source.layout, source.replay.exponent).save(source.replay.shards)
    for piece in ReplayArchive(folder, target.layout, target.replay.exponent).load():
        target.replay.add(piece)


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("data", DATA)
def test_the_device_unpacks_as_the_host_does(data, stack, backend):
    tape = played(data, stack)
    sampled, unpacker = tape.buffer.sample(0), DeviceUnpacker(tape.layout, backend)
    unpack = unpacker.transitions if isinstance(data, WindowReplay) else unpacker.sequences
    batch = unpack(sampled.keys)
    assert_alike(batch, sampled.batch, rtol=0, atol=0)
    if isinstance(data, UnrollReplay):
        assert (batch.valid_on_host == sampled.batch.valid.numpy()).all()


@pytest.mark.parametrize("data", DATA)
def test_a_replay_moves_to_the_device_and_back_unchanged(
    data, backend, device, tmp_path, monkeypatch
):
    monkeypatch.setattr("seedbed_learner.buffers.device.shard._MAX_DOWNLOAD_BYTES", 20_000)
    tape = played(data)
    sampled = tape.buffer.sample(0)
    tape.buffer.replay.update_priorities(sampled.keys, np.linspace(1, 2, 32))
    back = make_buffer(tape.agent, HOST, tape.backend)
    tape.agent.device = device
    tape.agent.network.to(device)
    buffer = make_buffer(tape.agent, replace(HOST, storage="device"), backend)
    tape.agent.device = torch.device("cpu")

    copy_through_archive(tape.buffer, buffer, tmp_path / "there")
    copy_through_archive(buffer, back, tmp_path / "back")
    expected = everything(tape.buffer, tape.buffer.replay.size * isinstance(data, WindowReplay))
    masses = tape.buffer.replay.shards[0].catalogue()["masses"]
    for each in (buffer, back):
        items = everything(each, len(expected))
        assert each.replay.size == tape.buffer.replay.size
        assert items.keys() == expected.keys()
        assert_alike(items, expected)
        np.testing.assert_allclose(each.replay.shards[0].catalogue()["masses"], masses)
    if isinstance(data, UnrollReplay):
        sampled = buffer.sample(0)
        assert sampled.device_figures["samples"] == sampled.batch.valid[2:6].sum() < sampled.samples


def numbered(backend, capacity, batch_size=256, config=CONFIG):
    example, windows = unrolls(0, 1), Windows(0.9, 0)
    slots = slots_within(1 << 20, LAYOUT, windows, example, capacity)
    shard = DeviceShard(backend, LAYOUT, windows, example, capacity, slots)
    return DeviceReplay(shard, config, np.random.default_rng(0), batch_size)


def sample_ids(replay, steps=0):
    sampled = replay.sample(steps)
    return sampled.batch.observation["id"].ravel(), sampled.batch.weight, sampled.keys


def test_draws_and_weights_follow_the_priorities_with_no_wait(backend, device, fallbacks):
    replay = numbered(backend, 12, config=replace(CONFIG, importance_anneal_steps=100))
    replay.add(unrolls(0, 3))
    with refusing_waits(device):
        ids, _, keys = sample_ids(replay)
        replay.update_priorities(keys, ids.float() + 1)
        draws = [sample_ids(replay, steps=50) for _ in range(20)]
    masses = (np.arange(12) + 1.0) ** 0.7
    ids, weights = (torch.cat([draw[part] for draw in draws]).cpu().numpy() for part in (0, 1))
    np.testing.assert_allclose(np.bincount(ids) / len(ids), masses / masses.sum(), atol=0.003)
    np.testing.assert_allclose(weights, (masses[0] / masses[ids]) ** 0.75, rtol=1e-5)
    assert replay.highest_priority == 12
    assert fallbacks() == []


def test_the_ring_wraps_and_late_priorities_miss_the_next_tenant(backend):
    replay = numbered(backend, 12)
    replay.add(unrolls(0, 3))
    ids, _, keys = sample_ids(replay)
    for first in range(3, 23, 2):
        replay.add(unrolls(first, 2))
        assert replay.size == 12
        newest = LENGTH * (first + 2)
        assert sample_ids(replay)[0].unique().tolist() == list(range(newest - 12, newest))
        replay.update_priorities(keys, torch.where(ids < 8, 0.01, 1.0))  # of which none is left
        assert (sample_ids(replay)[1] == 1).all()


def test_new_steps_get_the_highest_priority_and_combined_draws_hold_the_newest(backend):
    replay = numbered(backend, 40, config=replace(CONFIG, combined=True))
    replay.add(unrolls(0, 1))
    replay.highest_priority = 8.0
    replay.add(unrolls(1, 1))
    ids, weights, _ = sample_ids(replay)
    assert (len(ids), ids[-1]) == (256, 7)
    assert weights[-1].item() == pytest.approx(8 ** (-0.7 * 0.5))


def test_priorities_that_are_not_finite_leave_it_drawable(backend):
    replay = numbered(backend, 12)
    replay.add(unrolls(0, 2))
    ids, _, keys = sample_ids(replay)
    replay.update_priorities(keys, torch.where(ids < 4, torch.nan, torch.inf))
    assert sample_ids(replay)[0].unique().tolist() == list(range(8))


def test_auto_takes_the_device_only_if_the_replay_fits(backend, device):
    tape = Tape(WindowReplay(), seed=0, replay=HOST)
    tape.agent.device = device

    def replay(**settings):
        return make_buffer(tape.agent, replace(HOST, **settings), backend).replay

    assert isinstance(replay(), DeviceReplay)
    assert not isinstance(replay(storage="host"), DeviceReplay)
    assert not isinstance(replay(max_bytes=1_000_000), DeviceReplay)
    with pytest.raises(SettingError, match=r"2,000 steps need 1\.\d MB and may take 1\.0 MB"):
        replay(storage="device", max_bytes=1_000_000)


def test_auto_takes_the_host_if_the_devices_room_has_gone(backend, device, monkeypatch):
    def taken(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("seedbed_learner.buffers.factory.DeviceShard", taken)
    tape = Tape(WindowReplay(), seed=0, replay=HOST)
    assert not make_buffer(tape.agent, HOST, backend).replay.is_on_device
    with pytest.raises(torch.OutOfMemoryError):
        make_buffer(tape.agent, replace(HOST, storage="device"), backend)


@pytest.mark.parametrize("data", DATA)
def test_the_insert_thread_stores_every_step_and_reports_its_errors(data):
    tape = Tape(data, seed=1, batch_size=32, replay=HOST, has_insert_thread=True)
    add, threads = tape.buffer.replay.add, set()

    def watched(*arguments):
        threads.add(threading.current_thread())
        add(*arguments)

    tape.buffer.replay.add = watched
    tape.play(60)
    tape.buffer.finish_inserts()
    assert tape.buffer.replay.size == len(tape.trainable_ids())
    assert threading.current_thread() not in threads

    tape.buffer.replay.add = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        tape.play(200)
    tape.buffer.close()


def test_the_device_swaps_goals_as_the_slow_twin_does(backend, device, fallbacks, tmp_path):
    bench = GoalBench(stack=2, n_step=3, clip=2, replay={"capacity": 1_000}).play(40)
    bench.agent.device = device
    buffer = make_buffer(bench.agent, replace(bench.replay, storage="device"), backend)
    copy_through_archive(bench.buffer, buffer, tmp_path / "there")
    found = [bench.check(buffer.sample(0).batch) for _ in range(2)]
    assert found[0] != found[1]
    assert np.mean([goal > 0 for _, _, goal in found[1]]) == pytest.approx(0.8, abs=0.1)
    assert not fallbacks()
