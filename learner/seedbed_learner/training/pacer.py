"""Decides which thread trains, and when."""

import threading
import time
from collections import deque
from collections.abc import Callable

import torch

from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.thread_tuner import ThreadTuner
from seedbed_learner.training.trainer import Trainer

_CHEAP_UPDATE_SECONDS = 0.015
# With this many, even a small network spends its time in kernels, which run without the GIL.
_MANY_SAMPLES = 2_048


class Pacer:
    """Runs a lone learner's trainer: in turn with serving at first, then beside it if that pays.

    A small network's update is nearly all Python. Beside serving, each of its hundreds of torch
    calls would hand the GIL over and back, which costs more than the two could ever overlap.
    """

    def __init__(self, trainer: Trainer, counters: Counters, *, beside: bool | None) -> None:
        """`beside` fixes the choice; None leaves it to the cost of the updates."""
        self._trainer, self._feed, self._counters = trainer, trainer.feed, counters
        self._may_move = beside is None
        self._turn_seconds: deque[float] = deque(maxlen=8)
        self._has_own_thread = threading.Event()
        if beside:
            self._has_own_thread.set()
        self._stopping = self._pays_debt = False

    def take_turn(self) -> bool:
        """Called by serving: make one update on its thread, if one is owed and they are cheap."""
        if self._has_own_thread.is_set() or not (
            self._feed.owes_update() and self._feed.can_draw()
        ):
            return False
        self._counters.stages.enter("training")
        started, samples = time.thread_time(), self._counters.samples
        self._update_if_owed(on_room=lambda: None)
        self._turn_seconds.append(time.thread_time() - started)
        # The first is always slow, and one slow one among quick ones is only noise.
        is_costly = len(self._turn_seconds) > 1 and min(self._turn_seconds) > _CHEAP_UPDATE_SECONDS
        is_wide = self._counters.samples - samples >= _MANY_SAMPLES
        if (is_costly or is_wide) and self._may_move:
            self._has_own_thread.set()
        return True

    def run(self, on_room: Callable[[], None]) -> None:
        """The trainer's own thread, until `stop`. `on_room` is told when actions may flow.

        Updates may use as many of torch's threads as the caller has been given.
        """
        self._has_own_thread.wait()
        most = torch.get_num_threads()
        tuner = ThreadTuner(1 if self._turn_seconds else most, most)
        while not self._stopping:
            if tuner.threads != torch.get_num_threads():
                torch.set_num_threads(tuner.threads)
            if (seconds := self._update_if_owed(on_room)) is not None:
                tuner.record(seconds)
            else:
                self._feed.work.wait()
                self._feed.work.clear()
        while self._pays_debt and self._update_if_owed(on_room) is not None:
            pass

    def stop(self, pay_debt: bool) -> None:
        """Call it once serving has stopped."""
        self._pays_debt, self._stopping = pay_debt, True
        self._has_own_thread.set()
        self._feed.work.set()

    def _update_if_owed(self, on_room: Callable[[], None]) -> float | None:
        """The seconds that the update took, if there was one."""
        is_owed = self._feed.owes_update() and self._trainer.take_batch()
        on_room()
        if not is_owed:
            return None
        started = time.perf_counter()
        self._trainer.update(self._counters.steps)
        seconds = time.perf_counter() - started
        on_room()
        return seconds
