"""Starts actor processes, watches them and ends them."""

import time
from collections.abc import Sequence

from seedbed_actor.child import ActorError, Child

__all__ = ["ActorError", "ActorPool"]

# Time for actors to close their environments before they are killed.
_GRACE_SECONDS = 1.0


class ActorPool:
    """One process per entry of `envs`, with that many environments; 0 leaves it to the learner.

    With `quiet`, the actors do not say that they are waiting for the learner. With `numbered`,
    process i tells the learner that it is number i + 1. Without `restart`, any failure is final.
    """

    def __init__(
        self,
        learner: str,
        envs: Sequence[int],
        allow_modules: Sequence[str] = (),
        *,
        quiet: bool = False,
        numbered: bool = False,
        restart: bool = True,
    ) -> None:
        self._children: list[Child] = []
        try:
            for index, count in enumerate(envs):
                arguments = {
                    "learner": learner,
                    "envs": count,
                    "allow_modules": list(allow_modules),
                    "quiet": quiet or index > 0,  # They would all say the same.
                    "number": index + 1 if numbered else 0,
                }
                self._children.append(Child(f"Actor {index}", "seedbed_actor.process", arguments))
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in self._children]

    def check(self) -> bool:
        """Whether any is still running. Raises SettingError or ActorError if one has failed."""
        ended = [child for child in self._children if child.wait(0)]
        for child in ended:
            child.result()
        return len(ended) < len(self._children)

    def close(self) -> None:
        children, self._children = self._children, []
        try:
            for child in children:
                child.terminate()
            deadline = time.monotonic() + _GRACE_SECONDS
            for child in children:
                child.wait(max(0, deadline - time.monotonic()))
        finally:
            for child in children:
                child.close()

    def __enter__(self) -> "ActorPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
