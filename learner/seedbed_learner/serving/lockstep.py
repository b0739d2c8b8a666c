"""Dispatch for --deterministic."""

import sys
from collections import deque
from collections.abc import Callable

from seedbed_learner.serving.dispatcher import Dispatcher, Group
from seedbed_protos.channel import ProtocolError


class LockstepDispatcher(Dispatcher):
    """Serves every group at once and in a fixed order, so that timing decides nothing."""

    def expect(
        self, envs_by_place: dict[tuple[int, int], int], is_evaluating: Callable[[], bool]
    ) -> None:
        self._is_evaluating = is_evaluating
        self._absent = {}
        for place, envs in sorted(envs_by_place.items()):
            self._absent[place] = super().join(envs, place)
        self._order = list(self._absent.values())

    def join(self, envs: int, place: tuple[int, int]) -> Group:
        if place not in self._absent:
            raise ProtocolError("a deterministic run takes only the actors that it started")
        return self._absent.pop(place)

    def leave(self, group: Group) -> None:
        if not self._stop.reason:
            self._stop.fail(
                ConnectionError(
                    "an actor was lost, and a deterministic run cannot go on without it"
                )
            )
        super().leave(group)

    def _serve_if_allowed(self) -> str:
        if self._train():
            self.wake()
            return "actors"
        if self._is_evaluating() or len(self._waiting) < len(self._order):
            return "actors"
        self._waiting = deque(self._order)
        if self._feed.round_is_full():
            self._close_round()
        elif self._feed.room() <= 0:
            # Nothing is owed here, so a saved replay is loading; the engine wakes us after it.
            return "training"
        else:
            self._serve(sys.maxsize)
        self.wake()
        return "actors"
