"""The one training loop."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager

import numpy as np

from seedbed_learner.agents.interface import Agent, Rounds, Update
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Drawn, Feed
from seedbed_learner.unrolls import Layout

_CHEAP_UPDATE_SECONDS = 0.015


class Trainer:
    """It starts out taking turns with serving, and moves to its own thread if that pays.

    A small network's update is nearly all Python. Beside serving, each of its hundreds of torch
    calls would hand the GIL over and back, which costs more than the two could ever overlap.
    """

    def __init__(
        self,
        agent: Agent,
        layout: Layout,
        feed: Feed,
        weights: WeightMailbox,
        counters: Counters,
        prefetcher: Executor | None,
    ) -> None:
        self._agent, self._layout, self._feed = agent, layout, feed
        self._weights, self._counters, self._prefetcher = weights, counters, prefetcher
        in_rounds = isinstance(agent.data(agent.config), Rounds)
        self._publish_interval = 1 if in_rounds else agent.config.publish_interval
        self._prefetched: Future[Drawn] | None = None
        self._updating = threading.Lock()
        # Locks are not fair. Whoever holds this one stops the trainer from taking the other again.
        self._turnstile = threading.Lock()
        self._turn_seconds: deque[float] = deque(maxlen=8)
        self._has_own_thread = threading.Event()
        if prefetcher:
            self._has_own_thread.set()
        self._stopping = self._pays_debt = False
        self.is_sound = True  # False if an update has failed, perhaps halfway

    def take_turn(self) -> bool:
        """Called by serving: make one update on its thread, if one is owed and they are cheap."""
        if self._has_own_thread.is_set() or not self._has_work():
            return False
        self._counters.stages.enter("training")
        started = time.thread_time()
        self._step(on_room=lambda: None)
        self._turn_seconds.append(time.thread_time() - started)
        # The first is always slow, and one slow one among quick ones is only noise.
        if len(self._turn_seconds) > 1 and min(self._turn_seconds) > _CHEAP_UPDATE_SECONDS:
            self._has_own_thread.set()
        return True

    def run(self, on_room: Callable[[], None]) -> None:
        """The trainer's own thread, until `stop`. `on_room` is told when actions may flow."""
        self._has_own_thread.wait()
        while not self._stopping or (self._pays_debt and self._has_work()):
            if self._has_work():
                self._step(on_room)
            else:
                self._feed.work.wait()
                self._feed.work.clear()

    def stop(self, pay_debt: bool) -> None:
        """Call it once serving has stopped."""
        self._pays_debt, self._stopping = pay_debt, True
        self._has_own_thread.set()
        self._feed.work.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._turnstile, self._updating:
            yield

    def _has_work(self) -> bool:
        return self._feed.owes_update() and (self._prefetched is not None or self._feed.can_draw())

    def _step(self, on_room: Callable[[], None]) -> None:
        feed, counters = self._feed, self._counters
        drawn = self._prefetched.result() if self._prefetched else feed.draw(counters.steps)
        self._prefetched = None
        if self._prefetcher and feed.can_draw():
            self._prefetched = self._prefetcher.submit(feed.draw, counters.steps)
        on_room()
        with self._turnstile:
            pass
        with self._updating:
            self.is_sound = False
            update = self._agent.update(drawn.batch, counters.steps)
            priorities = self._checked_priorities(update, drawn)
            self.is_sound = True
            self._count(update, drawn)
            if counters.updates % self._publish_interval == 0:
                self._weights.publish(counters.updates)
        feed.trained(drawn, priorities)
        on_room()

    def _checked_priorities(self, update: Update, drawn: Drawn) -> np.ndarray | None:
        loss = update.metrics.get("loss", 0.0)
        if not math.isfinite(loss := loss if isinstance(loss, float | int) else loss.item()):
            self._counters.non_finite_losses += 1
            raise FloatingPointError(
                f"the loss is {loss} at update {self._counters.updates + 1}; "
                "a lower --agent.learning-rate or smaller rewards may help"
            )
        if update.priorities is None:
            return None
        if update.priorities.shape != drawn.batch.weight.shape:
            raise ValueError(
                f"{type(self._agent).__name__}.update returned priorities of shape "
                f"{tuple(update.priorities.shape)}; {tuple(drawn.batch.weight.shape)} was expected"
            )
        return update.priorities.detach().float().cpu().numpy()

    def _count(self, update: Update, drawn: Drawn) -> None:
        counters = self._counters
        acted_with = self._weights.version
        if "version" in drawn.source:
            is_step = self._layout.owned_steps(drawn.source["kind"])
            acted_with = drawn.source["version"][:, self._layout.prefix : -1].mean(where=is_step)
        counters.policy_lag = float(counters.updates - acted_with)
        counters.updates += 1
        counters.samples += drawn.samples * update.passes
        counters.agent_metrics = counters.agent_metrics | update.metrics
