"""What lets a GPU replay the built-in agents' work from CUDA graphs."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from torch import Tensor, nn

from seedbed_learner.agents.interface import Agent
from seedbed_learner.agents.target import Target
from seedbed_learner.networks.encoder import Encoder
from seedbed_learner.networks.q_head import Stream

Result = TypeVar("Result")
Scheduled = float | Tensor  # a number, which reaches a captured function as float32 []


class Runner(Protocol):
    def run(self, function: Callable[..., Result], *arguments: Any) -> Result: ...

    def upload(self, tensor: Tensor) -> Tensor:
        """A CPU tensor on the device, with no wait."""


class _Direct:
    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor


class BuiltInAgent(Agent):
    """`act`, and each function that `update` gives to `runner.run`, may be captured.

    Their Python then runs only before the first step. So whatever changes must reach them as an
    argument, they must change tensors only in place, and they must not read a tensor's values.
    """

    runner: Runner = _Direct()

    def acting_schedule(self, steps: int) -> float:
        """What a captured `act` finds in `Acting.schedule`."""
        return 0.0

    def look_ahead(self, batch: Any) -> Any:
        """The batch, with any part of its update done that can run beside the update before it."""
        return batch

    def batch_widths(self, lanes: int) -> list[int]:
        """Batch sizes whose updates, with every row valid, meet all the shapes that a run will."""
        return [self.config.batch_size]

    def use_bfloat16(self) -> None:
        """For the encoder and the heads' hidden layers. Memory and outputs stay float32."""
        parts = [part.network if isinstance(part, Target) else part for part in vars(self).values()]
        for module in nn.ModuleList(p for p in parts if isinstance(p, nn.Module)).modules():
            if isinstance(module, Encoder | Stream):
                module.is_bfloat16 = True
