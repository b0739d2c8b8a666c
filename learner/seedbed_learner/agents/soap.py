"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each layer's gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from seedbed_learner.agents.adam import Adam

_LONGEST_SIDE = 512  # a basis costs the cube of its side, so a longer one stays unrotated
_COVARIANCE_DECAY = 0.98
_COVARIANCE_INTERVAL, _BASIS_INTERVAL = 4, 100  # in steps
# The bases start as Adam's own, and need several refreshes to come near the eigenvectors.
_FIRST_STEPS, _FIRST_BASIS_INTERVAL = 200, 8


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view [outputs, inputs] in the order of memory, which suits either layout of a filter."""
    inputs = tensor.numel() // len(tensor)
    return tensor.as_strided((len(tensor), inputs), (inputs, 1))


class _Side:
    """The rows (`axis` 0) or the columns (1) of a matrix, and the basis that they are turned to."""

    def __init__(self, matrix: Tensor, axis: int) -> None:
        self.axis = axis
        self.basis = torch.eye(matrix.shape[axis], device=matrix.device)  # a vector in each column
        self.covariance = torch.zeros_like(self.basis)

    def rotated(self, matrix: Tensor) -> Tensor:
        return matrix @ self.basis if self.axis else self.basis.T @ matrix

    def restored(self, matrix: Tensor) -> Tensor:
        return matrix @ self.basis.T if self.axis else self.basis @ matrix

    def observe(self, gradient: Tensor) -> None:
        vectors = gradient if self.axis else gradient.T
        self.covariance.addmm_(vectors.T, vectors, beta=_COVARIANCE_DECAY)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """One power iteration. Adam's moments, which are kept in the basis, follow it."""
        size = self.covariance.diagonal().mean().clamp(min=1e-30)
        # With a little of the old basis, directions that no gradient has taken stay as they are.
        images = (self.covariance / size @ self.basis).add_(self.basis, alpha=1e-6)
        order = (images * self.basis).sum(0).argsort(descending=True, stable=True)
        plain_mean = self.restored(mean)
        self.basis.copy_(torch.linalg.qr(images.index_select(1, order)).Q)
        mean.copy_(self.rotated(plain_mean))
        square.copy_(square.index_select(self.axis, order))


class _Layer:
    def __init__(self, parameter: Tensor, mean: Tensor, square: Tensor) -> None:
        self.parameter = parameter
        self.mean, self.square = _as_matrix(mean), _as_matrix(square)
        self.gradient = torch.zeros_like(self.mean)  # the latest, unrotated
        self.step = torch.zeros_like(mean)  # rotated
        sides = enumerate(self.mean.shape)
        self.sides = [_Side(self.mean, axis) for axis, size in sides if size <= _LONGEST_SIDE]


class Soap(Adam):
    """Call `refresh` after each `minimise`. Biases and other vectors get Adam's own step.

    Adam scales each weight's step by itself, so it is slow where a layer's inputs move together,
    as neighbouring pixels and frames do. In these bases they are uncorrelated.
    """

    square_decay = 0.99  # a square is stale once its basis has turned

    def __init__(
        self, parameters: Iterable[Tensor], epsilon: float, max_gradient_norm: float
    ) -> None:
        super().__init__(parameters, epsilon, max_gradient_norm)
        self._layers: list[_Layer] = []
        self._moved = list(self.parameters)
        for index, parameter in enumerate(self.parameters):
            if parameter.dim() > 1:
                self._layers.append(_Layer(parameter, self.means[index], self.squares[index]))
                self._moved[index] = self._layers[-1].step

    @torch.no_grad()
    def refresh(self, steps: int) -> None:
        """The work that only some steps have, which no graph can hold. `steps` came before."""
        is_early = steps < _FIRST_STEPS
        if steps % _COVARIANCE_INTERVAL and not is_early:
            return
        turns = steps % (_FIRST_BASIS_INTERVAL if is_early else _BASIS_INTERVAL) == 0
        for layer in self._layers:
            for side in layer.sides:
                side.observe(layer.gradient)
            # The mean is turned in both bases, but each acts on its own axis alone.
            for side in layer.sides if turns else ():
                side.refresh(layer.mean, layer.square)

    @torch.no_grad()
    def _step(self, learning_rate: float | Tensor) -> None:
        reached = [(each, each.parameter.grad) for each in self._layers]
        gradients = {layer: _as_matrix(grad) for layer, grad in reached if grad is not None}
        for layer, gradient in gradients.items():
            rotated = layer.gradient.copy_(gradient)
            for side in layer.sides:
                rotated = side.rotated(rotated)
            gradient.copy_(rotated)  # which keeps its norm, for clipping
            layer.step.zero_()
        self._move(self._moved, learning_rate)
        for layer in gradients:
            step = _as_matrix(layer.step)
            for side in layer.sides:
                step = side.restored(step)
            _as_matrix(layer.parameter).add_(step)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sides": self._side_tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({key: state[key] for key in state.keys() - {"sides"}})
        if "sides" in state:  # Adam's state has none, and fits the bases as they start
            for own, values in zip(self._side_tensors(), state["sides"], strict=True):
                own.copy_(values)

    def _side_tensors(self) -> list[Tensor]:
        sides = [side for layer in self._layers for side in layer.sides]
        return [tensor for side in sides for tensor in (side.basis, side.covariance)]
