"""The `pooled` torso: `tiny`'s inputs, and max pools that share what it learns between places."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seedbed_learner.networks.normalisers import PixelNormaliser
from seedbed_learner.networks.tiny import ChangeConv2d, RandomShift

SMALLEST_SIDE = 10
_CHANNELS = (16, 32, 48)
_PATTERNS, _CHANNELS_IN_PLACE, _WIDTH = 128, 4, 256


class HalvingPool(nn.Module):
    """A 2x2 max pool. Torch's always notes where each maximum lies, at several times the cost."""

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad or not images.is_cpu or torch.compiler.is_exporting():
            return F.max_pool2d(images, 2)
        rows = torch.maximum(images[:, :, :-1:2], images[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class Summary(nn.Module):
    """Float [B, C, H, W] to [B, features]: which patterns are anywhere, and a little of each place.

    A dense layer would have to learn "the ball is just left of the paddle" anew for every place.
    """

    places: Tensor

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.patterns = nn.Conv2d(channels + 4, _PATTERNS, 1)  # each may prefer some places
        self.in_place = nn.Linear(channels, _CHANNELS_IN_PLACE)
        self.features = _PATTERNS + _CHANNELS_IN_PLACE * height * width
        y, x = torch.meshgrid(
            torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij"
        )
        places = torch.stack([y, x, y * y, x * x], -1)  # [H, W, 4]
        self.register_buffer("places", places, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        cells = images.permute(0, 2, 3, 1)
        placed = torch.cat([cells, self.places.expand(cells.shape[0], -1, -1, -1)], 3)
        patterns = self.patterns(placed.permute(0, 3, 1, 2))
        anywhere = F.max_pool2d(patterns, self.places.shape[:2]).flatten(1).relu()
        return torch.cat([anywhere, self.in_place(cells).flatten(1)], 1)


def pooled_stack(shape: Sequence[int], shifted_share: float) -> nn.Sequential:
    """Float [B, *shape] to [B, width]."""
    channels, *sides = shape
    first, second, third = _CHANNELS
    summary = Summary(third, *((side - 2) // 8 for side in sides))
    layers: dict[str, nn.Module] = {
        "normaliser": PixelNormaliser(shape),
        "shift": RandomShift(shifted_share),
        "first": nn.Sequential(ChangeConv2d(channels, first, 4, 2), HalvingPool(), nn.ReLU()),
        "second": nn.Sequential(nn.Conv2d(first, second, 3, padding=1), HalvingPool(), nn.ReLU()),
        "third": nn.Sequential(nn.Conv2d(second, third, 3, padding=1), nn.ReLU(inplace=True)),
        "summary": summary,
        "dense": nn.Sequential(
            nn.Linear(summary.features, _WIDTH), nn.LayerNorm(_WIDTH), nn.ReLU()
        ),
    }
    return nn.Sequential(OrderedDict(layers))
