"""Blank experience, on which graphs are captured before the first step, and its undoing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import nn

from seedbed_learner.accelerator.unpacking import sequences_of, transitions_of
from seedbed_learner.agents.interface import Agent, WindowReplay
from seedbed_learner.batches import Sequences, Transitions
from seedbed_learner.replay.device_windows import gather_windows
from seedbed_learner.replay.windows import Windows
from seedbed_learner.serving.policy import LanePolicy
from seedbed_learner.storage import trees
from seedbed_learner.unrolls import EXTRAS, OBSERVATION, Columns, Layout
from seedbed_protos import actor_pb2 as pb
from seedbed_protos import codec
from seedbed_protos.rows import FIRST, MID, Rows


def same_random_state(device: torch.device) -> AbstractContextManager[object]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def undone(agent: Agent) -> Iterator[None]:
    """Afterwards the agent's tensors, at the same addresses, hold what they did before."""
    saved = trees.split(agent.state_dict())
    with same_random_state(agent.device):
        yield
    agent.load_state_dict(trees.merge(*saved))


def blank_unroll(agent: Agent, network: nn.Module, layout: Layout) -> Columns:
    """One unroll, all of it steps, with the columns that serving makes. Frames are whole."""
    spec = agent.spec
    observation = {field.name: np.zeros((1, *field.shape), field.dtype) for field in spec.fields}
    mask = np.ones((1, spec.actions.size), bool) if spec.masked else None
    row: Columns = {
        "kind": np.full(1, MID, np.uint8),
        "reward": np.zeros(1, np.float32),
        "action": np.zeros((1, *spec.actions.shape), spec.actions.dtype),
        "cut": np.zeros(1, bool),
        "age": np.zeros(1, np.uint8),
    }
    for field in spec.fields:
        values, is_bits = observation[field.name], field.codec == pb.CODEC_BITS
        row[OBSERVATION + field.name] = codec.pack(field, values) if is_bits else values
    if mask is not None:
        row["mask"] = codec.pack(spec.mask_field, mask)
    if not isinstance(agent.data(agent.config), WindowReplay):
        policy = LanePolicy(agent, network, greedy=False)  # only acting shows what it records
        slots = policy.join(1)[:1]
        rows = Rows(slots, np.full(1, FIRST, np.uint8), row["reward"], observation, mask)
        with same_random_state(agent.device):
            extras = policy.consider(slots, rows, 0).extras
        row |= {EXTRAS + name: np.zeros_like(extra) for name, extra in extras.items()}
        row["previous_action"] = row["action"]
    unroll = {name: values[:, None].repeat(layout.rows, 1) for name, values in row.items()}
    return unroll | {"state": np.zeros((1, layout.state_size), np.float32)}


def blank_batch(
    layout: Layout, windows: Windows | None, unroll: Columns, size: int, device: torch.device
) -> Transitions | Sequences:
    store = {name: torch.from_numpy(column).to(device) for name, column in unroll.items()}
    zeros = torch.zeros(size, dtype=torch.int64, device=device)
    if windows:
        items = gather_windows(layout, windows, store, zeros, zeros)
        return transitions_of(layout.spec, items | {"weight": torch.ones(size, device=device)})
    batch = sequences_of(layout, {name: column[zeros] for name, column in store.items()})
    batch.valid_on_host = np.ones(batch.valid.shape, bool)
    return batch
