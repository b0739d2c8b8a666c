"""The feed of a replay that is on the device."""

from seedbed_learner.agents.interface import Agent
from seedbed_learner.batches import Transitions
from seedbed_learner.replay.device_replay import DeviceReplay
from seedbed_learner.training.feeds import Drawn, ReplayFeed
from seedbed_learner.unrolls import Layout


class DeviceReplayFeed(ReplayFeed):
    def __init__(
        self, agent: Agent, layout: Layout, replay: DeviceReplay, samples_per_step: float
    ) -> None:
        super().__init__(agent, layout, replay, samples_per_step)
        self.device_replay = replay

    def draw(self, steps: int) -> Drawn:
        """Unrolls count as full, until the trainer has read their receipt."""
        batch, receipt = self.device_replay.draw_batch(steps)
        length = 1 if isinstance(batch, Transitions) else self.layout.length
        return Drawn(batch, self._batch_size * length, source={}, receipt=receipt)
