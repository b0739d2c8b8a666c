"""Lets rank 0, which owns the run folder, read the other ranks' shards in order to save them."""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from seedbed_learner.replay.handles import ShardHandle
from seedbed_learner.team.collective import TeamError
from seedbed_learner.unrolls import Columns


@dataclass
class Errand:
    rank: int
    shard: int
    method: str
    columns: Columns
    result: Future[Columns] = field(default_factory=Future)


class Errands:
    """The team's thread sends one with a round of news, and gets its answer with the next."""

    def __init__(self) -> None:
        self.waiting: deque[Errand] = deque()  # the first may be under way
        self._lock = threading.Lock()
        self._is_over = False

    def add(self, errand: Errand) -> None:
        with self._lock:
            self.waiting.append(errand)
        if self._is_over:
            self.end()

    def end(self) -> None:
        with self._lock:
            self._is_over = True
            while self.waiting:
                self.waiting.popleft().result.set_exception(
                    TeamError("the other learners have gone")
                )


class PeerShard(ShardHandle):
    def __init__(self, errands: Errands, rank: int, shard: int) -> None:
        self.status = None  # nothing is inserted or drawn through it
        self._errands, self._rank, self._shard = errands, rank, shard

    def call(self, method: str, columns: Columns) -> Future[Columns]:
        errand = Errand(self._rank, self._shard, method, columns)
        self._errands.add(errand)
        return errand.result
