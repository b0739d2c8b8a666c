"""The `tiny` torso: three small convolutions, and what lets them learn from few steps."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seedbed_learner.networks.convolutions import TINY, plain_stack
from seedbed_learner.networks.normalisers import PixelNormaliser

_COMMON_DAMPING = 0.8


class RandomShift(nn.Module):
    """Moves a `share` of images [B, C, H, W] by -1, 0 or 1 pixels each way, in passes that train.

    It is meant to keep returns from being learned by heart (Kostrikov et al., arXiv 2004.13649).
    Zeros move in at the edge.
    """

    share: Tensor

    def __init__(self, share: float) -> None:
        super().__init__()
        self.is_used = share > 0
        # A tensor, so that a schedule can change it under a CUDA graph.
        self.register_buffer("share", torch.tensor(float(share)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if not (self.is_used and self.training and torch.is_grad_enabled()):
            return images
        count, channels, height, width = images.shape
        device = images.device
        is_moved = torch.rand(count, device=device) < self.share
        top, left = torch.randint(3, (2, count), device=device).where(is_moved, 1)
        padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        # Whole lines are copied at once, from a view of the one that starts at each pixel.
        lines = padded.flatten().unfold(0, width * channels, channels)
        tops = torch.arange(count, device=device) * (height + 2) + top
        starts = (tops[:, None] + torch.arange(height, device=device)) * (width + 2) + left[:, None]
        crops = lines.index_select(0, starts.flatten())
        return crops.view(count, height, width, channels).permute(0, 3, 1, 2)


class ChangeConv2d(nn.Conv2d):
    """Sees what its input channels have in common at a fifth of its size.

    In a stack of frames that is whatever stands still, such as a score, which would otherwise
    outweigh the few pixels that move. Damping the weights does the same as damping the input.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight - _COMMON_DAMPING * self.weight.mean(1, keepdim=True)
        return self._conv_forward(input, weight, self.bias)


def tiny_stack(shape: Sequence[int], shifted_share: float) -> nn.Sequential:
    first, *others = TINY
    layers = [ChangeConv2d(shape[0], *first), nn.ReLU(inplace=True), *plain_stack(first[0], others)]
    # Stored weights go by these names. The shift is second, or a moved background would stand out.
    named: dict[str, nn.Module] = {"0": PixelNormaliser(shape), "shift": RandomShift(shifted_share)}
    named |= {str(number): layer for number, layer in enumerate(layers, 1)}
    return nn.Sequential(OrderedDict(named))
