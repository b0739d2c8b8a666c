"""Learns an environment's spec in a subprocess, so that the caller never imports it."""

import contextlib
import os
from dataclasses import asdict
from typing import Any

from seedbed_actor.child import ActorError, Child, serve
from seedbed_actor.envs.config import EnvConfig
from seedbed_protos.spec import EnvSpec

__all__ = ["ActorError", "Probe"]


class Probe:
    """Starts at once, so that the caller can import torch meanwhile."""

    def __init__(self, config: EnvConfig) -> None:
        self._child = Child(f"Building {config.id}", "seedbed_actor.probe", asdict(config))

    def result(self) -> EnvSpec:
        """Wait for the spec. Raises SettingError or ActorError."""
        self._child.wait(None)
        return EnvSpec.from_json(self._child.result())

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _probe(**settings: Any) -> dict[str, Any]:
    from seedbed_actor.envs.registry import make_group

    os.dup2(2, 1)  # The caller's stdout may be meant for a program.
    with contextlib.closing(make_group(EnvConfig.from_json(settings), 1)) as group:
        return group.spec.to_json()


if __name__ == "__main__":
    serve(_probe)
