"""Torsos: from a whole observation to one vector of features, float32 [B, width]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from seedbed_learner.networks import convolutions, pooled
from seedbed_learner.networks.fields import FieldReader
from seedbed_learner.networks.patches import patch_features
from seedbed_learner.networks.tiny import tiny_stack
from seedbed_protos.settings import SettingError, did_you_mean
from seedbed_protos.spec import Field
from seedbed_protos.user_modules import import_object

TORSOS = ("auto", "mlp", "small", "board", "tiny", "pooled", "nature", "data-efficient", "impala")
# On a tic-tac-toe board a 3x3 filter has one position, so it would only be a narrow dense layer.
_SMALLEST_CONVOLVED_SIDE = 5
_FIXED_LAYERS = {
    "board": convolutions.BOARD,
    "tiny": convolutions.TINY,
    "nature": convolutions.NATURE,
    "data-efficient": convolutions.DATA_EFFICIENT,
}


@dataclass(frozen=True)
class TorsoOptions:
    name: str = "auto"  # one of TORSOS, or module:Class
    large_images: str = "nature"  # what "auto" gives to images that the Nature CNN fits
    orthogonal: bool = False  # the initialisation of plain convolutions and dense layers
    shifted_share: float = 0.0  # of the images that "tiny" or "pooled" trains on
    normalise_images: bool = False
    layer_norm: bool = False
    # These three shape "impala" alone.
    width: int = 1
    spectral_norm: bool = False
    pool_size: int = 0


def check_torso_name(name: str) -> None:
    if name not in TORSOS and ":" not in name:
        raise SettingError(
            f"There is no torso {name!r}.{did_you_mean(name, TORSOS, repr)} "
            f"--agent.torso takes {', '.join(TORSOS)} or module:Class."
        )


def initialise_orthogonally(module: nn.Module, gain: float = math.sqrt(2)) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)


class FieldTorso(nn.Module):
    """One field: an image goes through convolutions, and anything else stays as it is."""

    def __init__(self, field: Field, options: TorsoOptions) -> None:
        super().__init__()
        name = _choose(field, options)
        self.reader = FieldReader(field, name != "mlp", options.normalise_images)
        self.stack = None if name == "mlp" else _image_stack(field, name, options)
        if self.stack is None:
            self.width = math.prod(self.reader.shape)
            self.description = f"{self.width} {'one-hot ' if field.categories else ''}inputs"
        else:
            with torch.no_grad():
                self.width = self.stack(torch.zeros(1, *field.shape)).numel()
            self.description = f"{name} CNN on {'x'.join(map(str, field.shape))}"
        self._takes_patches = (
            name == "data-efficient"
            and self.reader.is_pixels
            and field.shape[0] == 4
            and not (options.layer_norm or options.normalise_images)
        )

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        if self._takes_patches and not torch.compiler.is_exporting():
            frames = observation[self.reader.name]
            if frames.is_cpu and frames.dtype == torch.uint8:
                return patch_features(cast(nn.Sequential, self.stack), frames)
        values = self.reader.forward(observation)
        if self.stack is not None:
            values = self.stack(values).movedim(1, -1)  # memory order: flattening is free
        return values if values.dim() == 2 else values.flatten(1)


class JoinedTorso(nn.Module):
    """Several fields, each with a torso of its own, side by side."""

    def __init__(self, fields: Sequence[Field], options: TorsoOptions) -> None:
        super().__init__()
        parts = [FieldTorso(field, options) for field in fields]
        self.parts = nn.ModuleList(parts)
        self.width = sum(part.width for part in parts)
        self.description = " + ".join(f"{part.reader.name}: {part.description}" for part in parts)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return torch.cat([part(observation) for part in self.parts], 1)


class UserTorso(nn.Module):
    """A user's `Class(shape)`, from float32 [B, *shape] to [B, any width].

    If the observation has several fields, the shape and the input are dicts by field name.
    """

    def __init__(self, fields: Sequence[Field], reference: str, normalise_images: bool) -> None:
        super().__init__()
        torso_class = import_object(reference)
        if not (isinstance(torso_class, type) and issubclass(torso_class, nn.Module)):
            raise SettingError(f"The torso {reference} must be a subclass of torch.nn.Module.")
        readers = [FieldReader(field, False, normalise_images) for field in fields]
        self.readers = nn.ModuleList(readers)
        shapes = {reader.name: reader.shape for reader in readers}
        self.module = torso_class(shapes if len(fields) > 1 else readers[0].shape)
        self.description = reference
        self.width = self._measure_width(fields)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        if len(self.readers) == 1:
            return self.module(self.readers[0](observation))
        return self.module({reader.name: reader(observation) for reader in self.readers})

    @torch.no_grad()
    def _measure_width(self, fields: Sequence[Field]) -> int:
        blank = {f.name: torch.zeros(2, *f.shape, dtype=getattr(torch, f.dtype)) for f in fields}
        features = self.eval()(blank)
        self.train()
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            found = list(features.shape) if isinstance(features, Tensor) else type(features)
            raise SettingError(
                f"The torso {self.description} must return a tensor of shape [batch, features]; "
                f"for a batch of 2 it returned {found}."
            )
        return features.shape[1]


def build_torso(
    fields: Sequence[Field], options: TorsoOptions
) -> FieldTorso | JoinedTorso | UserTorso:
    if ":" in options.name:
        return UserTorso(fields, options.name, options.normalise_images)
    if options.name not in ("auto", "mlp") and not any(field.is_image for field in fields):
        raise SettingError(
            f"The torso {options.name!r} needs an image, and this environment's observation has "
            "none. Use --agent.torso auto."
        )
    return FieldTorso(fields[0], options) if len(fields) == 1 else JoinedTorso(fields, options)


def _choose(field: Field, options: TorsoOptions) -> str:
    if not field.is_image:
        return "mlp"
    if options.name != "auto":
        return options.name
    side = min(field.shape[1:])
    if side >= convolutions.smallest_side(convolutions.NATURE):
        return options.large_images
    return "small" if side >= _SMALLEST_CONVOLVED_SIDE else "mlp"


def _image_stack(field: Field, name: str, options: TorsoOptions) -> nn.Module:
    channels, height, width = field.shape
    if name == "pooled":
        _require_side(field, name, pooled.SMALLEST_SIDE)
        stack = pooled.pooled_stack(field.shape, options.shifted_share)
    elif name == "impala":
        stack = convolutions.impala_stack(
            field.shape, options.width, options.spectral_norm, options.pool_size
        )
    else:
        layers = _FIXED_LAYERS.get(name) or convolutions.small_layers(height, width)
        _require_side(field, name, convolutions.smallest_side(layers))
        if name == "tiny":
            stack = tiny_stack(field.shape, options.shifted_share)
        else:
            stack = convolutions.plain_stack(channels, layers)
        if options.orthogonal:
            initialise_orthogonally(stack)
    if options.layer_norm:
        convolutions.add_layer_norms(stack)
    return stack.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _require_side(field: Field, name: str, side: int) -> None:
    _, height, width = field.shape
    if min(height, width) < side:
        raise SettingError(
            f"The torso {name!r} needs images of at least {side}x{side}, and {field.name!r} "
            f"is {height}x{width}. Use --agent.torso auto."
        )
