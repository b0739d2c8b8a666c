"""The process group: messages between learners, and the mean of their gradients."""

import json
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

# Learners wait for each other only through one update or one checkpoint.
_TIMEOUT = timedelta(minutes=5)
_FAILED = -1
NEWS, GRADIENTS = range(2)


class TeamError(RuntimeError):
    """Another learner has failed, or is out of reach."""


def is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "MASTER_ADDR" in os.environ


class Collective:
    """Every learner must make the same calls in the same order, from one thread at a time."""

    def __init__(self, rank: int, size: int, rendezvous: str) -> None:
        self.rank, self.size = rank, size
        if rendezvous.startswith("file:"):  # all on this machine, so nothing listens beyond it
            os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        dist.init_process_group("gloo", rendezvous, _TIMEOUT, world_size=size, rank=rank)
        self._tensor_group: Any = None
        self._parameters: list[Tensor] = []
        self._is_mean_queued = False

    def exchange(self, messages: list[bytes], kind: int = NEWS) -> list[bytes]:
        """One message to each rank, for one from each."""
        headers = torch.tensor([[kind, len(message)] for message in messages])
        theirs = torch.empty_like(headers)
        try:
            dist.all_to_all_single(theirs, headers)
            kinds, sizes = theirs.T.tolist()
            data = torch.empty(sum(sizes), dtype=torch.uint8)
            sent = torch.from_numpy(np.frombuffer(bytearray(b"".join(messages)), np.uint8))
            dist.all_to_all_single(data, sent, sizes, [len(message) for message in messages])
        except RuntimeError as error:
            raise TeamError(f"lost another learner: {str(error).splitlines()[0]}") from error
        received = [part.numpy().tobytes() for part in data.split(sizes)]
        if _FAILED in kinds:
            rank = kinds.index(_FAILED)
            raise TeamError(f"learner {rank} failed: {received[rank].decode()}")
        if set(kinds) != {kind}:
            raise TeamError("with several learners, every update must call backward equally often")
        return received

    def share(self, value: Any) -> list[Any]:
        """Every rank's JSON value."""
        return [
            json.loads(message)
            for message in self.exchange([json.dumps(value).encode()] * self.size)
        ]

    def report_failure(self, error: BaseException) -> None:
        """Stands in for whichever exchange the others have reached, and gives them the cause."""
        with suppress(TeamError):
            self.exchange([f"{type(error).__name__}: {error}".encode()] * self.size, _FAILED)

    def average_gradients_of(self, parameters: Iterable[Tensor], device: torch.device) -> None:
        """From now on each backward pass ends by averaging, so agents need not know of the team."""
        if device.type == "cuda":
            self._tensor_group = dist.new_group(backend="nccl", timeout=_TIMEOUT)
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        for parameter in self._parameters:
            parameter.register_post_accumulate_grad_hook(self._queue_mean)

    @torch.no_grad()
    def copy_from_first(self, buffers: list[Tensor]) -> None:
        for dtype in sorted({buffer.dtype for buffer in buffers}, key=str):
            alike = [buffer for buffer in buffers if buffer.dtype == dtype]
            flat = _flat(alike)
            dist.broadcast(flat, 0, self._tensor_group)
            _scatter(flat, alike)

    def close(self) -> None:
        dist.destroy_process_group()

    def _queue_mean(self, _: Tensor) -> None:
        if not self._is_mean_queued:
            self._is_mean_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(self._take_mean)

    @torch.no_grad()
    def _take_mean(self) -> None:
        self._is_mean_queued = False
        reached = bytes(parameter.grad is not None for parameter in self._parameters)
        if set(self.exchange([reached] * self.size, GRADIENTS)) != {reached}:
            raise TeamError("with several learners, every loss must reach the same parameters")
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        flat = _flat(gradients)
        dist.all_reduce(flat, group=self._tensor_group)
        _scatter(flat.div_(self.size), gradients)


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _scatter(flat: Tensor, tensors: list[Tensor]) -> None:
    for tensor, part in zip(
        tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True
    ):
        tensor.copy_(part.view_as(tensor))
