"""The `tiny` torso: three small convolutions, and what lets them learn in few updates."""

from collections.abc import Sequence

from torch import Tensor, nn

from seedbed_learner.networks.convolutions import TINY, plain_stack
from seedbed_learner.networks.normalisers import PixelNormaliser

_COMMON_DAMPING = 0.8


class ChangeConv2d(nn.Conv2d):
    """Sees what its input channels have in common at a fifth of its size.

    In a stack of frames that is whatever stands still, such as a score, which would otherwise
    outweigh the few pixels that move. Damping the weights does the same as damping the input.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight - _COMMON_DAMPING * self.weight.mean(1, keepdim=True)
        return self._conv_forward(input, weight, self.bias)


def tiny_stack(shape: Sequence[int]) -> nn.Sequential:
    first, *others = TINY
    return nn.Sequential(
        PixelNormaliser(shape),
        ChangeConv2d(shape[0], *first),
        nn.ReLU(inplace=True),
        *plain_stack(first[0], others),
    )
