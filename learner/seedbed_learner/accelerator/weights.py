"""Carries weights from the training stream to the serving stream."""

from dataclasses import dataclass

from torch import Tensor, nn

from seedbed_learner.accelerator.backend import Backend, Event
from seedbed_learner.serving.weights import WeightMailbox, overwrite, tensors_of

# Two updates may be in flight, and the third copy is then one that serving can take at once.
_COPIES = 3


@dataclass
class _Copy:
    tensors: list[Tensor]
    version: int
    written: Event
    read: Event


class StreamMailbox(WeightMailbox):
    """A lock orders only the launches, so events order the copies themselves."""

    def __init__(self, trained: nn.Module, version: int, backend: Backend) -> None:
        super().__init__(trained, version)
        self._backend = backend
        more = ([tensor.clone() for tensor in self._staged] for _ in range(_COPIES - 1))
        self._newest_first = [
            _Copy(tensors, version, backend.event(), backend.event())
            for tensors in (self._staged, *more)
        ]

    def publish(self, version: int) -> None:
        sources = tensors_of(self._trained)
        with self._lock, self._backend.on("training"):
            copy = self._newest_first.pop()
            copy.read.wait()
            overwrite(copy.tensors, sources)
            copy.written.record()
            copy.version = self._staged_version = version
            self._newest_first.insert(0, copy)

    def collect(self) -> None:
        """Takes the newest weights that are whole, so that acting never queues behind an update."""
        if self._staged_version == self.version:
            return
        with self._lock:
            for copy in self._newest_first:
                if copy.version > self.version and copy.written.query():
                    with self._backend.on("serving"):
                        overwrite(self._live, copy.tensors)
                        copy.read.record()
                    self.version = copy.version
                    return
