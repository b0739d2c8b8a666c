"""Rank 0 sends each new actor to the rank that has the fewest."""

import time
from collections.abc import Callable

from seedbed_protos import actor_pb2 as pb

# An actor that has not shown up at its rank by then no longer counts there.
_ARRIVAL_SECONDS = 10.0


class Doorman:
    def __init__(self, addresses: list[str], actors: Callable[[], list[list[str]]]) -> None:
        self._addresses = addresses  # by rank
        self._actors = actors  # by rank, as last reported; empty until the team has started
        self._sent: dict[str, tuple[int, float]] = {}

    def redirect(self, actor_id: str) -> pb.End | None:
        """None if the actor stays here."""
        if not (rank := self._rank_for(actor_id)):
            return None
        # The others can take actors only once they have learnt the spaces from rank 0.
        return pb.End(
            outcome=pb.OUTCOME_RETRY, redirect=self._addresses[rank] if self._actors() else ""
        )

    def _rank_for(self, actor_id: str) -> int:
        """All the groups of an actor go to the same rank."""
        now = time.monotonic()
        self._sent = {
            actor: sent for actor, sent in self._sent.items() if now - sent[1] < _ARRIVAL_SECONDS
        }
        ranks = {actor: rank for actor, (rank, _) in self._sent.items()}
        ranks |= {actor: rank for rank, actors in enumerate(self._actors()) for actor in actors}
        if actor_id not in ranks:
            loads = [list(ranks.values()).count(rank) for rank in range(len(self._addresses))]
            ranks[actor_id] = loads.index(min(loads))
            self._sent[actor_id] = ranks[actor_id], now
        return ranks[actor_id]
