"""Carries weights from the trainer to inference."""

import copy
import threading

import torch
from torch import Tensor, nn


def frozen_copy(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).requires_grad_(False).eval()


def tensors_of(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]


@torch.no_grad()
def overwrite(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


class WeightMailbox:
    """A staging copy lies between the two, so neither ever waits out the other's batch."""

    def __init__(self, trained: nn.Module, version: int) -> None:
        self.network = frozen_copy(trained)  # inference's own
        self.version = version  # the number of updates behind it
        self._trained = trained
        self._live = tensors_of(self.network)
        self._staged = [tensor.clone() for tensor in self._live]
        self._staged_version = version
        self._lock = threading.Lock()  # guards the staging copy

    def publish(self, version: int) -> None:
        """Called by the trainer, between updates."""
        with self._lock:
            overwrite(self._staged, tensors_of(self._trained))
            self._staged_version = version

    def collect(self) -> None:
        """Called by serving, between batches."""
        if self._staged_version != self.version:
            with self._lock:
                overwrite(self._live, self._staged)
                self.version = self._staged_version
