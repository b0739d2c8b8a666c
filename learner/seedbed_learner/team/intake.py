"""Stands between a team member's serving and its feed."""

from collections import deque

from seedbed_learner.training.feeds import UNLIMITED, Feed, Intake, RoundFeed
from seedbed_learner.unrolls import Columns, count, join

_OUTBOX_BATCHES = 4


class TeamIntake(Intake):
    """Unrolls wait here to be dealt evenly over all ranks, and flow is judged on the team's sums.

    So every rank has data and owes the same, however the actors are spread.
    """

    def __init__(self, feed: Feed, size: int, batch_size: int) -> None:
        self._feed, self._size = feed, size
        self._max_outbox = _OUTBOX_BATCHES * batch_size
        self._round_rows = batch_size * feed.layout.length if isinstance(feed, RoundFeed) else None
        self._outbox: deque[Columns] = deque()
        # Written by serving:
        self.own_steps = self.own_rows = self._added = 0
        self.is_round_closed = False
        # Written by the team's thread:
        self.other_rows = self._taken = 0
        self.is_paused = True
        self.all_can_train = False

    @property
    def is_empty(self) -> bool:
        return not self._outbox

    def room(self) -> int:
        if self.is_paused or self.is_round_closed or self._added - self._taken >= self._max_outbox:
            return 0
        if self._round_rows:
            return self._round_rows - self.own_rows - self.other_rows
        return self._feed.room() if self.all_can_train else UNLIMITED

    def acted(self, steps: float, rows: int) -> None:
        self.own_steps += int(steps)
        self.own_rows += rows
        self.owe_for(steps)

    def owe_for(self, steps: float) -> None:
        """For steps on any rank."""
        if self.all_can_train:
            self._feed.acted(steps / self._size, 0)

    def add(self, unrolls: Columns) -> None:
        self._added += count(unrolls)
        self._outbox.append(unrolls)

    def take(self) -> Columns:
        parts = [self._outbox.popleft() for _ in range(len(self._outbox))]
        self._taken += sum(map(count, parts))
        return join(parts) if parts else {}

    def round_is_full(self) -> bool:
        is_open = self._round_rows is not None and not self.is_round_closed
        return is_open and self.own_rows + self.other_rows >= (self._round_rows or 0)

    def close_round(self) -> None:
        self.is_round_closed = True

    def open_round(self) -> None:
        """Serving is held while a round is closed, so the team's thread may reset its counts."""
        self.own_rows = self.other_rows = 0
        self.is_round_closed = False
