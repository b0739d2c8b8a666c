"""Adam with gradient clipping, as one call of torch's fused kernel.

torch.optim.Adam would import torch's compiler at every start, and its Python is a large part of a
small network's update. docs/speed.md has the figures.
"""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from seedbed_learner.cuda.graphs import after_backward


class Adam:
    """Kingma and Ba, arXiv 1412.6980. A `max_gradient_norm` of 0 turns clipping off."""

    square_decay = 0.999

    def __init__(
        self, parameters: Iterable[Tensor], epsilon: float, max_gradient_norm: float
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.epsilon, self.max_gradient_norm = epsilon, max_gradient_norm
        # The kernel walks memory, so these keep each parameter's layout, as its gradient does.
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.count = torch.zeros((), device=self.parameters[0].device)

    def minimise(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        """One step down the gradient of `loss`."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        after_backward(self.parameters)
        self._step(learning_rate)

    @torch.no_grad()
    def _step(self, learning_rate: float | Tensor) -> None:
        self._move(self.parameters, learning_rate)

    def _move(self, moved: list[Tensor], learning_rate: float | Tensor) -> None:
        """Adds each parameter's step to its counterpart in `moved`."""
        reached = [
            (counterpart, parameter.grad, mean, square)
            for parameter, counterpart, mean, square in zip(
                self.parameters, moved, self.means, self.squares, strict=True
            )
            if parameter.grad is not None
        ]
        parameters, gradients, means, squares = zip(*reached, strict=True)
        excess = None
        if self.max_gradient_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            excess = norm.div_(self.max_gradient_norm).clamp_(min=1.0)
        torch._fused_adam_(
            parameters,
            gradients,
            means,
            squares,
            [],
            [self.count.add_(1)] * len(parameters),
            lr=cast(float, learning_rate),  # another overload takes float32 [] on the device
            beta1=0.9,
            beta2=self.square_decay,
            weight_decay=0.0,
            eps=self.epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,  # the kernel divides by it, which saves clipping its own pass
        )

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "means": list(self.means), "squares": list(self.squares)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "sides" in state:  # SOAP's moments are in other bases, so these start anew
            return
        saved = [state["count"], *state["means"], *state["squares"]]
        for own, values in zip([self.count, *self.means, *self.squares], saved, strict=True):
            own.copy_(values)
