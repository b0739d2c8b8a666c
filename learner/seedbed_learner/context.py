"""What the parts of one learner process share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from seedbed_learner.config import Settings
from seedbed_learner.replay.remote import Locator
from seedbed_learner.serving.evaluator import Turns
from seedbed_learner.stopping import Stop
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.telemetry.scores import Scores

# Keep apart the uses of the run's seed.
WEIGHTS, REPLAY, TRAINING_STREAM, EVALUATION_STREAM = range(4)


@dataclass
class Context:
    settings: Settings
    counters: Counters
    scores: Scores
    actor_envs: list[int]  # of each actor that `train` starts; the first is any actor's default
    rank: int = 0
    shards: Sequence[Locator] = ()  # remote ones
    observe_batch: Callable[[int, float], None] = lambda rows, seconds: None
    stop: Stop = field(default_factory=Stop)
    turns: Turns = field(default_factory=Turns)

    def seed(self, *use: int) -> int:
        """Different for every use, rank and restart of a run."""
        key = (self.counters.restarts, self.rank, *use)
        sequence = np.random.SeedSequence(self.settings.run.seed, spawn_key=key)
        return int(sequence.generate_state(1, np.uint64)[0])
