"""Fixes the samples trained on per step acted, whatever the hardware."""

# Room for acting to run ahead, so that it overlaps training.
_SLACK_BATCHES = 4


class RateLimiter:
    """The trainer owes a batch before actions are held, so the two never wait for each other."""

    def __init__(self, samples_per_step: float, batch_samples: int) -> None:
        self._ratio, self._batch_samples = samples_per_step, batch_samples
        # Each count has one writer, so neither needs a lock.
        self.steps = 0.0  # acted while the replay could be sampled
        self.samples = 0

    @property
    def debt(self) -> float:
        return self._ratio * self.steps - self.samples

    @property
    def owes_batch(self) -> bool:
        return self.debt >= self._batch_samples

    @property
    def is_behind(self) -> bool:
        """The trainer owes the batch that it is on, and another."""
        return self.debt >= 2 * self._batch_samples

    @property
    def holds_actions(self) -> bool:
        return self.debt > _SLACK_BATCHES * self._batch_samples
