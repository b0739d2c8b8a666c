"""What callers may ask of a replay shard, wherever it is. It needs no torch."""

from typing import NamedTuple, Protocol

from seedbed_learner.data.unrolls import Columns

# The column of scaled priorities, `priority ** exponent`: float64 [N, 1], or one per item.
# Saved replays have it under this name.
PRIORITIES = "masses"


class ShardLostError(RuntimeError):
    pass


class Status(NamedTuple):
    total_priority: float  # scaled
    size: int  # in steps
    nbytes: int
    is_full: bool


class SavableShard(Protocol):
    """Both methods block, and raise ShardLostError if the shard is away."""

    @property
    def losses(self) -> int:
        """How many times it has gone away, and its contents with it."""

    def catalogue(self) -> Columns:
        """Every unroll's `serial`, `slot` and PRIORITIES, oldest first."""

    def export(self, wanted: Columns) -> Columns:
        """Those of some catalogued unrolls that are still stored, each with its `serial`."""


class Pending(Protocol):
    def result(self) -> Columns:
        """Waits for the shard's answer, or raises ShardLostError."""


class HostShard(SavableShard, Protocol):
    """Any thread may call it. Calls take effect in order, and these never wait for the network."""

    status: Status | None  # as of the last answer; None while the shard is away

    def insert(self, unrolls: Columns) -> Pending:
        """Compacted unrolls, with their PRIORITIES."""

    def sample(self, request: Columns) -> Pending:
        """The items at `fractions` in [0, 1) of the total priority, and the `newest` if asked.

        With hindsight, `goals` has each item's choice of goal, as `gather_windows` takes it.
        Each has its `leaf`, its unroll's `serial` and its `share` of the shard's total priority.
        """

    def update_priorities(self, items: Columns) -> None:
        """Gives each sampled `leaf` the scaled priority `mass`, if it still holds that `serial`."""

    def close(self) -> None: ...
