"""Decides which waiting rows get their actions, and when.

Inference runs on the event loop's own thread. Messages that arrive meanwhile wait in gRPC's C
core and make up the next batch, and no message pays for two hand-overs of the GIL.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from seedbed_learner.serving.server import Request, Server
from seedbed_learner.stopping import Stop
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Intake
from seedbed_protos.rows import Rows

# Bounds on one forward pass, which one message may exceed by itself.
_MAX_BATCH_ROWS = 8_192
_MAX_BATCH_BYTES = 8 << 20
# A CNN's pass over 8 rows costs about a third more a row than one over this many.
_EFFICIENT_ROWS = 32
# How long a round waits for rows that are still being stepped.
_STRAGGLER_SECONDS = 1.0


@dataclass(eq=False)
class Group:
    slots: np.ndarray  # of its lanes
    request: Request | None = None
    # Resolves to the actions, or to None once the run is stopping.
    answer: asyncio.Future[np.ndarray | None] = field(default_factory=asyncio.Future)
    missed_round: bool = False


class Dispatcher:
    """Belongs to the event loop, except for `wake_from_thread`."""

    def __init__(
        self,
        server: Server,
        feed: Intake,
        counters: Counters,
        stop: Stop,
        row_bytes: int,
        after_batch: Callable[[int, float], None],
        train: Callable[[], bool],
    ) -> None:
        self._server, self._feed, self._counters, self._stop = server, feed, counters, stop
        self._max_rows = max(1, min(_MAX_BATCH_ROWS, _MAX_BATCH_BYTES // row_bytes))
        self._after_batch = after_batch  # is told its rows and seconds
        self._train = train  # says whether it took this turn of the loop
        self._loop = asyncio.get_running_loop()
        self._groups: set[Group] = set()
        self._waiting: deque[Group] = deque()
        self._is_scheduled = self._is_held = False
        self._round_deadline: float | None = None

    def join(self, envs: int, place: tuple[int, int]) -> Group:
        """`place` is the actor's number and the group's, which only lockstep needs."""
        group = Group(self._server.join(envs))
        self._groups.add(group)
        self._counters.lanes += len(group.slots)
        return group

    def leave(self, group: Group) -> None:
        self._groups.remove(group)
        if group.request is not None:
            self._waiting.remove(group)
        if not self._stop.reason:
            self._counters.lanes -= len(group.slots)
            self._server.leave(group.slots)
        self.wake()

    def submit(self, group: Group, rows: Rows) -> asyncio.Future[np.ndarray | None]:
        group.request, group.answer = Request(group.slots[rows.lanes], rows), asyncio.Future()
        group.missed_round = False
        self._waiting.append(group)
        self.wake()
        return group.answer

    def wake(self) -> None:
        # Deferred, so that all the messages of this turn of the loop share one batch.
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._dispatch)

    def wake_from_thread(self) -> None:
        if self._is_held and self._feed.room() > 0:
            self._loop.call_soon_threadsafe(self.wake)

    def _dispatch(self) -> None:
        self._is_scheduled = False
        if not self._stop.reason:
            try:
                self._counters.stages.enter(self._serve_if_allowed())
            except Exception as error:
                self._stop.fail(error)
        while self._stop.reason and self._waiting:
            _answer(self._waiting.popleft(), None)

    def _serve_if_allowed(self) -> str:
        """Returns the stage that serving now waits for."""
        feed = self._feed
        if feed.round_is_full() and not self._close_round():
            return "actors"
        if self._train():
            self.wake()
            return "actors"
        # Set before looking, so that room made just after the look still wakes us.
        self._is_held = True
        room = feed.room()
        if room <= 0 or self._can_wait_for_more():
            return "training"
        self._is_held = False
        if self._waiting:
            self._serve(min(room, self._max_rows))
            self.wake()
        return "actors"

    def _can_wait_for_more(self) -> bool:
        """While the trainer is behind, fewer and larger batches leave it more of the machine."""
        if not 0 < len(self._waiting) < min(len(self._groups), _EFFICIENT_ROWS):
            return False
        rows = sum(len(group.request.slots) for group in self._waiting if group.request)
        return rows < _EFFICIENT_ROWS and self._feed.trainer_is_behind()

    def _serve(self, max_rows: int) -> None:
        self._counters.stages.enter("inference")
        started = time.monotonic()
        self._counters.first_step_time = self._counters.first_step_time or started
        requests, rows = [], 0
        for group in self._waiting:
            if rows >= max_rows:
                break
            assert group.request is not None
            requests.append(group.request)
            rows += len(group.request.slots)
        for actions in self._server.serve(requests):
            _answer(self._waiting.popleft(), actions)
        self._after_batch(rows, time.monotonic() - started)

    def _close_round(self) -> bool:
        stepping = [group for group in self._groups if not group.request and not group.missed_round]
        if stepping:
            if self._round_deadline is None:
                self._round_deadline = time.monotonic() + _STRAGGLER_SECONDS
                self._loop.call_later(_STRAGGLER_SECONDS * 1.05, self.wake)
            if time.monotonic() < self._round_deadline:
                return False
            for group in stepping:
                group.missed_round = True  # no later round waits for it, until it is heard from
        self._round_deadline = None
        self._server.end_round([group.request for group in self._waiting if group.request])
        self._feed.close_round()
        return True


def _answer(group: Group, actions: np.ndarray | None) -> None:
    group.request = None
    if not group.answer.cancelled():
        group.answer.set_result(actions)
