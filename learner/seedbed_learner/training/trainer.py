"""One update at a time, the same way for every agent."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager

from torch import Tensor

from seedbed_learner.agents.built_in import BuiltInAgent
from seedbed_learner.agents.interface import Agent, Rounds, Update
from seedbed_learner.serving.weights import WeightMailbox
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.training.feeds import Drawn, Feed
from seedbed_protos.settings import SettingError


class Trainer:
    """Makes updates. One thread at a time drives it: a Pacer's choice, or a team's."""

    # On a CPU the trainer's thread is the longest chain of work, and this shortens it.
    _looks_ahead = True

    def __init__(
        self,
        agent: Agent,
        feed: Feed,
        weights: WeightMailbox,
        counters: Counters,
        prefetcher: Executor | None,
    ) -> None:
        self.feed = feed
        self._agent, self._weights, self._counters = agent, weights, counters
        self._prefetcher = prefetcher
        self._publish_interval = agent.config.publish_interval
        if self._publish_interval != 1 and isinstance(agent.data(agent.config), Rounds):
            raise SettingError(
                "--agent.publish-interval does not apply to an agent that trains in rounds."
            )
        self._drawn: Drawn | None = None
        self._prefetched: Future[Drawn | None] | None = None
        self._updating = threading.Lock()
        # Locks are not fair. Whoever holds this one stops the trainer from taking the other again.
        self._turnstile = threading.Lock()
        self.is_sound = True  # False if an update has failed, perhaps halfway

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._turnstile, self._updating:
            yield

    def take_batch(self) -> bool:
        """Whether there is a batch for `update`, now or from before."""
        feed, steps = self.feed, self._counters.steps
        if self._prefetched and not self._drawn:
            self._drawn, self._prefetched = self._prefetched.result(), None
        # A draw fails only by losing a shard, so this ends.
        while not self._drawn and feed.can_draw():
            self._drawn = feed.draw(steps)
        if self._prefetcher and not self._prefetched and feed.can_draw():
            self._prefetched = self._prefetcher.submit(self._prefetch, steps)
        return self._drawn is not None

    def update(self, steps: int, before_publishing: Callable[[], None] = lambda: None) -> None:
        drawn, self._drawn = self._drawn, None
        assert drawn is not None
        with self._turnstile:
            pass
        with self._updating:
            self.is_sound = False
            update = self._agent.update(drawn.batch, steps)
            loss = update.metrics.get("loss", 0.0)
            self._require_finite(
                loss if isinstance(loss, float | int) else loss.item(), self._counters.updates + 1
            )
            priorities = self._checked_priorities(update, drawn)
            before_publishing()
            self.is_sound = True
            self._count(update, drawn)
            if self._counters.updates % self._publish_interval == 0:
                self._weights.publish(self._counters.updates)
        self.feed.trained(drawn, None if priorities is None else priorities.cpu().numpy())

    def _prefetch(self, steps: int) -> Drawn | None:
        drawn, agent = self.feed.draw(steps), self._agent
        if drawn and self._looks_ahead and isinstance(agent, BuiltInAgent):
            drawn.batch = agent.look_ahead(drawn.batch)
        return drawn

    def _require_finite(self, loss: float, update_number: int) -> None:
        if not math.isfinite(loss):
            self._counters.non_finite_losses += 1
            raise FloatingPointError(
                f"the loss is {loss} at update {update_number}; "
                "a lower --agent.learning-rate or smaller rewards may help"
            )

    def _checked_priorities(self, update: Update, drawn: Drawn) -> Tensor | None:
        if update.priorities is None:
            return None
        if update.priorities.shape != drawn.batch.weight.shape:
            raise ValueError(
                f"{type(self._agent).__name__}.update returned priorities of shape "
                f"{tuple(update.priorities.shape)}; {tuple(drawn.batch.weight.shape)} was expected"
            )
        return update.priorities.detach().float()

    def _count(self, update: Update, drawn: Drawn) -> None:
        counters = self._counters
        acted_with = self._weights.version if drawn.version is None else drawn.version
        counters.policy_lag = float(counters.updates - acted_with)
        counters.updates += 1
        counters.samples += drawn.samples * update.passes
        counters.agent_metrics = counters.agent_metrics | update.metrics
