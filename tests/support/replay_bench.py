"""Replays of numbered steps."""

import numpy as np

from seedbed_learner.config import ReplayConfig
from seedbed_learner.replay.handles import LocalShard
from seedbed_learner.replay.shard import Shard
from seedbed_learner.replay.sharded import ShardedReplay
from seedbed_learner.replay.windows import Windows
from seedbed_learner.unrolls import Layout
from seedbed_protos import codec
from seedbed_protos.rows import MID
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

LENGTH = 4
LAYOUT = Layout(EnvSpec((Field("id", "int64", (1,)),), ActionSpec((2,))), LENGTH)
CONFIG = ReplayConfig(min_size=1, priority_exponent=0.7, importance_exponent=0.5)


def unrolls(first, number):
    """Unroll u owns the steps whose ids are 4u to 4u + 3."""
    ids = LENGTH * np.arange(first, first + number)[:, None] + np.arange(LENGTH + 1)
    return {
        "observation/id": ids[..., None],
        "kind": np.full(ids.shape, MID, np.uint8),
        "cut": np.zeros(ids.shape, bool),
        **{name: np.zeros(ids.shape, np.uint8) for name in ("age", "action", "reward")},
    }


def make_replay(capacities, config=CONFIG, layout=LAYOUT, max_bytes=1 << 30):
    shards = [
        LocalShard(Shard(layout, Windows(0.9, 0), capacity, max_bytes)) for capacity in capacities
    ]
    return ShardedReplay(shards, config, np.random.default_rng(0))


def ids_of(items):
    return items["observation/id"].ravel()


def shares(replay, draws=300, batch_size=256):
    ids = np.concatenate([ids_of(replay.draw(batch_size, 0)) for _ in range(draws)])
    return np.bincount(ids) / len(ids)


def image_unrolls(field, frames):
    made = unrolls(0, len(frames) // (LENGTH + 1))
    del made["observation/id"]
    return made | {"observation/image": codec.pack(field, frames).reshape(-1, LENGTH + 1)}
