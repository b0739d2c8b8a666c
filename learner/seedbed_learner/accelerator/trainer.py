"""Updates that the host does not wait for."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from seedbed_learner.accelerator.backend import Backend
from seedbed_learner.accelerator.feed import DeviceReplayFeed
from seedbed_learner.accelerator.graphs import Graphs
from seedbed_learner.accelerator.transfers import Download
from seedbed_learner.agents.interface import Agent, Update
from seedbed_learner.networks.modes import static
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Drawn, Feed, ReplayFeed, RoundFeed
from seedbed_learner.training.trainer import Trainer

_METRIC = "metric/"


@dataclass
class _Launched:
    number: int
    drawn: Drawn
    update: Update
    results: Download


class DeviceTrainer(Trainer):
    """An update's loss, metrics and priorities are read once the next one has been launched.

    So the device always has work queued, and the host is never more than one update ahead.
    """

    _looks_ahead = False

    def __init__(
        self,
        agent: Agent,
        feed: Feed,
        weights: WeightMailbox,
        counters: Counters,
        prefetcher: Executor | None,
        backend: Backend,
    ) -> None:
        super().__init__(agent, feed, weights, counters, prefetcher)
        self._backend = backend
        self._mode = static if isinstance(getattr(agent, "runner", None), Graphs) else nullcontext
        self._downloads = [Download(backend), Download(backend)]
        self._launched: _Launched | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Also checks the last update, so that nothing unchecked is saved."""
        with super().paused():
            if self.is_sound:
                self.is_sound = False
                self._settle()
                self.is_sound = True
            yield

    def update(self, steps: int, before_publishing: Callable[[], None] = lambda: None) -> None:
        feed, drawn, self._drawn = self.feed, self._drawn, None
        assert drawn is not None
        with self._turnstile:
            pass
        with self._updating, self._backend.on("training"):
            self.is_sound = False
            launched = self._launch(drawn, steps, before_publishing)
            self._settle()
            self._launched = launched
            if isinstance(feed, RoundFeed):  # the next round must be played by these weights
                self._settle()
            feed.trained(drawn, None)
            if not (feed.owes_update() and (self._prefetched or feed.can_draw())):
                self._settle()  # there is nothing to launch, and a bad loss should not go unseen
            self.is_sound = True

    def _launch(self, drawn: Drawn, steps: int, before_publishing: Callable[[], None]) -> _Launched:
        with self._mode():
            update = self._agent.update(drawn.batch, steps)
        wanted = {
            _METRIC + name: value.detach().float()
            for name, value in update.metrics.items()
            if isinstance(value, Tensor)
        }
        if (priorities := self._checked_priorities(update, drawn)) is not None:
            wanted["priorities"] = priorities
            if isinstance(self.feed, DeviceReplayFeed) and drawn.receipt:
                self.feed.device_replay.reprioritise(drawn.receipt, priorities)
        before_publishing()
        counted = drawn
        if drawn.receipt and "samples" in drawn.receipt:
            wanted["samples"], counted = drawn.receipt["samples"], replace(drawn, samples=0)
        self._count(Update({}, passes=update.passes), counted)
        number = self._counters.updates
        if number % self._publish_interval == 0:
            self._weights.publish(number)
        results = self._downloads[number % 2]
        results.start(wanted)  # after the weights: once it has arrived, they are published
        return _Launched(number, drawn, update, results)

    def _settle(self) -> None:
        launched, self._launched = self._launched, None
        if launched is None:
            return
        drawn, results, counters = launched.drawn, launched.results.finish(), self._counters
        metrics = {
            name: results[_METRIC + name].item() if isinstance(value, Tensor) else value
            for name, value in launched.update.metrics.items()
        }
        self._require_finite(metrics.get("loss", 0.0), launched.number)
        counters.agent_metrics = counters.agent_metrics | metrics
        priorities, samples = results.get("priorities"), drawn.samples
        if "samples" in results:
            samples = int(results["samples"])
            counters.samples += samples * launched.update.passes
        if isinstance(self.feed, ReplayFeed):
            if priorities is not None and not np.isfinite(priorities).all():
                raise FloatingPointError("the agent gave a priority that is not finite")
            correction = replace(drawn, samples=samples - drawn.samples)
            self.feed.trained(correction, None if drawn.receipt else priorities)
