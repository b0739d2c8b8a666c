"""The buffer of off-policy agents: a replay, and a limiter that fixes the replay ratio."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from seedbed_learner.agents.interface import Agent
from seedbed_learner.agents.layout import windows_of
from seedbed_learner.buffers.base import UNLIMITED, Buffer, Replay, SampledBatch
from seedbed_learner.buffers.shards import PRIORITIES
from seedbed_learner.data.unpacking import to_sequences
from seedbed_learner.data.unrolls import Columns, Layout
from seedbed_learner.system import compute
from seedbed_learner.system.wakeups import Wakeups

# With this many batches pending, the trainer is busy with one and has another to come.
_BEHIND_BATCHES = 2
# Beyond this many, actions are held. The slack lets acting overlap training.
_MAX_PENDING_BATCHES = 4
# With more inserts than this still to be made, inference waits for the oldest.
_MAX_QUEUED_INSERTS = 16


class ReplayBuffer(Buffer):
    """`pending = samples_per_step * steps - samples`, counted while the replay can be sampled.

    An update is due at one pending batch and actions are held only beyond four, so inference and
    the trainer can never wait for each other.
    """

    replay: Replay

    def __init__(
        self,
        agent: Agent,
        layout: Layout,
        replay: Replay,
        samples_per_step: float,
        wakeups: Wakeups,
        has_insert_thread: bool = False,
    ) -> None:
        super().__init__(layout, wakeups)
        self.replay, self._agent, self._samples_per_step = replay, agent, samples_per_step
        self._samples_windows = windows_of(agent) is not None
        item_steps = 1 if self._samples_windows else self.layout.length
        self._batch_samples: int = agent.config.batch_size * item_steps
        # Inference writes the steps and the trainer the samples, so neither needs a lock.
        self._steps, self._samples = 0.0, 0
        self._is_loading = False
        self._inserts: deque[Future[None]] = deque()
        self._inserter = None
        if has_insert_thread:  # on one core: its torch calls are small
            self._inserter = ThreadPoolExecutor(1, "insert", compute.use_threads, (0,))

    @property
    def is_loading(self) -> bool:
        return self._is_loading

    @property
    def accepts(self) -> bool:
        return not self._is_loading and self.replay.shards_present > 0

    def begin_loading(self) -> None:
        """Holds actions and updates while a saved replay comes in."""
        self._is_loading = True

    def end_loading(self) -> None:
        self._is_loading = False
        self.wakeups.wake_both()

    def room(self) -> int:
        if self._pending > _MAX_PENDING_BATCHES * self._batch_samples and self.can_sample():
            self._wake_trainer()
            return 0
        return UNLIMITED if self.accepts else 0

    def trainer_is_behind(self) -> bool:
        is_behind = self._pending >= _BEHIND_BATCHES * self._batch_samples and self.can_sample()
        if is_behind:
            self._wake_trainer()
        return is_behind

    def count_acted(self, steps: float, rows: int) -> None:
        if self.can_sample():
            self._steps += steps
            if self.update_is_due():
                self._wake_trainer()

    def add(self, unrolls: Columns) -> None:
        """An error of the insert thread is raised by a later call, or by `finish_inserts`."""
        if self._inserter is None:
            self._insert(unrolls)
            return
        inserts = self._inserts
        inserts.append(self._inserter.submit(self._insert, unrolls))
        while inserts and (inserts[0].done() or len(inserts) > _MAX_QUEUED_INSERTS):
            inserts.popleft().result()

    def finish_inserts(self) -> None:
        """Once inference has stopped: waits until the replay has all that was added."""
        while self._inserts:
            self._inserts.popleft().result()

    def close(self) -> None:
        if self._inserter:
            self._inserter.shutdown(cancel_futures=True)
        self.replay.close()

    def restore(self, unrolls: Columns) -> None:
        self.replay.restore(unrolls)

    def replay_usage(self) -> tuple[int, int]:
        return self.replay.size, self.replay.nbytes

    def can_sample(self) -> bool:
        return not self._is_loading and self.replay.is_ready

    def update_is_due(self) -> bool:
        return self._pending >= self._batch_samples

    def sample(self, steps: int) -> SampledBatch | None:
        return self.replay.sample(steps)

    def trained(self, samples: int) -> None:
        self._samples += samples

    def _insert(self, unrolls: Columns) -> None:
        priorities = None
        if not self._samples_windows and PRIORITIES not in unrolls:
            recorded = to_sequences(self.layout, unrolls, torch.device("cpu"), observations=False)
            with torch.no_grad():
                priorities = self._agent.first_priorities(recorded)
        self.replay.add(unrolls, None if priorities is None else priorities.numpy())

    @property
    def _pending(self) -> float:
        return self._samples_per_step * self._steps - self._samples

    def _wake_trainer(self) -> None:
        """Inference also calls it before holding: a shard's answer can make the replay ready."""
        if not self.wakeups.trainer.is_set():
            self.wakeups.trainer.set()
