"""Evaluation during training: greedy episodes on frozen weights, one round at a time."""

import asyncio
from collections.abc import Callable

from seedbed_learner.config import EvalConfig
from seedbed_learner.serving.policy import LanePolicy
from seedbed_learner.serving.weights import (
    WeightMailbox,
    overwrite,
    snapshot,
    tensors_of,
)
from seedbed_learner.telemetry.scores import Scored


class Evaluator:
    """Belongs to the event loop. One stream plays a round; if it is lost, another starts over."""

    def __init__(
        self,
        policy: LanePolicy,
        weights: WeightMailbox,
        config: EvalConfig,
        steps: int,
        on_score: Callable[[Scored], None],
    ) -> None:
        """`policy` is greedy, and has a network of its own."""
        self.policy = policy
        self._weights, self._interval, self._on_score = weights, config.interval, on_score
        self._round_steps = steps  # when the latest round began
        self.is_open = False

    def open_if_due(self, steps: int) -> bool:
        if self.is_open or steps // self._interval == self._round_steps // self._interval:
            return False
        self._weights.collect()
        overwrite(tensors_of(self.policy.network), tensors_of(self._weights.network))
        self.is_open, self._round_steps = True, steps
        return True

    def finish(self, returns: list[float]) -> None:
        self.is_open = False
        mean_return = sum(returns) / len(returns)
        self._on_score(Scored(snapshot(self.policy.network), mean_return, self._round_steps))


class Turns:
    """Parks the streams that offer to evaluate, and wakes one for each round."""

    def __init__(self) -> None:
        self._rounds = asyncio.Semaphore(0)
        self._is_over = False

    def offer(self) -> None:
        self._rounds.release()

    def end(self) -> None:
        self._is_over = True
        self._rounds.release()

    async def take(self) -> bool:
        """Wait for a round. False if the run has ended."""
        await self._rounds.acquire()
        if self._is_over:
            self._rounds.release()
        return not self._is_over
