"""What each rank tells each other one, before every update and every few milliseconds when idle."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from seedbed_learner import column_codec
from seedbed_learner.unrolls import Columns
from seedbed_protos.rows import Episodes

# Counters that rank 0 adds up over the team, besides steps and samples.
SUMMED = ("actors", "lanes", "refused_streams", "lost_streams", "env_faults", "lost_shards")


@dataclass
class State:
    """A rank's own figures. Counts are totals since the team started."""

    steps: int
    samples: int
    round_rows: int
    is_round_closed: bool
    staged: int  # unrolls that will come, dealt over the ranks, with the next news
    accepts: bool
    has_batch: bool
    owes_update: bool
    stop_reason: str | None
    signal: int | None
    error: str | None
    is_quiet: bool  # it has stopped serving
    is_done: bool  # rank 0 has saved, and everyone may leave
    # Only rank 0 reads these.
    counters: dict[str, int]
    replay: tuple[int, int, int]  # size, bytes, shards
    actor_ids: list[str]
    episodes: list[dict[str, Any]]


@dataclass
class News:
    state: State
    unrolls: Columns = field(default_factory=dict)
    errand: tuple[int, str] | None = None  # from rank 0: a shard and a method; in the answer, too
    errand_columns: Columns = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        header = json.dumps([vars(self.state), self.errand]).encode()
        columns = {f"unrolls:{name}": column for name, column in self.unrolls.items()}
        columns |= {f"errand:{name}": column for name, column in self.errand_columns.items()}
        return header + b"\n" + column_codec.to_bytes(columns)

    @classmethod
    def from_bytes(cls, data: bytes) -> "News":
        header, _, body = data.partition(b"\n")
        state, errand = json.loads(header)
        parts: dict[str, Columns] = {"unrolls": {}, "errand": {}}
        for key, column in column_codec.from_bytes(body).items():
            part, _, name = key.partition(":")
            parts[part][name] = column
        return cls(State(**state), parts["unrolls"], errand, parts["errand"])


def episodes_to_json(episodes: Episodes) -> dict[str, Any]:
    arrays = asdict(episodes)
    info = {name: values.tolist() for name, values in arrays.pop("info").items()}
    return {name: values.tolist() for name, values in arrays.items()} | {"info": info}


def episodes_from_json(tree: dict[str, Any]) -> Episodes:
    info = {name: np.array(values) for name, values in tree["info"].items()}
    return Episodes(
        np.array(tree["envs"]), np.array(tree["returns"]), np.array(tree["lengths"]), info
    )
