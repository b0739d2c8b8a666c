"""Running statistics. They are buffers, so they are published and saved with the weights."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from seedbed_learner.cuda.modes import is_static
from seedbed_learner.networks.roles import ByRole
from seedbed_protos.spec import Field

_OBSERVATION_LIMIT = 10.0  # in standard deviations
_PIXEL_DEVIATION_FLOOR = 0.02  # five grey levels: a pixel that never changes has no deviation
_IMAGES_PER_OBSERVED = 32  # the moments of a whole batch would cost a third of a small update
OUTLIER_DEVIATIONS = 100.0
_LARGEST_FIRST_CHANGE = 1e8  # of a number that has never varied, and so has no deviation
# A vector is ordinary if no deviation is above 10 and no mean beyond 2 and three deviations.
_LARGEST_DEVIATION, _LARGEST_OFFSET, _ORDINARY_LIMIT = 10.0, 2.0, 100.0
# At first, one number must also vary by 0.1. Each that varies must reach 0.03, and vary by 1e-3.
_LEAST_VARIATION, _SMALLEST_SIZE, _SMALLEST_DEVIATION = 0.1, 0.03, 1e-3


def counted_moments(values: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """The variance and mean [*shape] of those values [..., *shape] where bool [...] is True."""
    values = values.flatten(0, counted.dim() - 1)
    counted = counted.reshape(-1, *[1] * (values.dim() - 1))
    number = counted.sum().clamp(min=1)
    mean = values.where(counted, 0.0).sum(0) / number
    return (values - mean).where(counted, 0.0).square().sum(0) / number, mean


def bulk(values: Tensor, counted: Tensor | None, rare_share: float) -> tuple[Tensor, Tensor]:
    """The lowest and highest [*shape] of values [..., *shape], without `rare_share` at each end.

    Only those count where bool [...] is True, or all [N]. If none does, both are infinite.
    """
    if counted is None:
        counted = values.new_ones(len(values), dtype=torch.bool)
    values = values.flatten(0, counted.dim() - 1)
    counted = counted.reshape(-1, *[1] * (values.dim() - 1))
    ordered = values.where(counted, math.inf).sort(0).values
    last = (counted.sum() - 1).clamp(min=0)
    rare = torch.minimum((last * rare_share).ceil().long(), last // 2)
    low, high = ordered.index_select(0, torch.stack([rare, last - rare]))
    return low, high


class RunningMoments(nn.Module):
    """The mean and deviation of everything that `observe` has seen; 0 and 1 before that.

    An outlier lies far from that mean and far from the bulk of its own batch, and counts as the
    edge of that bulk. If more than `rare_share` of a batch has moved, the move is real.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...] = (), rare_share: float = 1 / 32) -> None:
        super().__init__()
        self._rare_share = rare_share
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("deviation", torch.ones(shape))

    def observe(self, values: Tensor) -> None:
        """Add float32 [N, *shape], N > 0."""
        values = self._without_outliers(values, None)
        if values.dim() > 3:  # on a few large images, `var_mean` is much slower
            mean = values.mean(0)
            variance = (values - mean).square_().mean(0)
        else:
            variance, mean = torch.var_mean(values, 0, correction=0)
        self._merge(variance, mean, len(values) / self.count.add_(len(values)))

    def observe_where(self, values: Tensor, counted: Tensor) -> None:
        """Add those of [..., *shape] where bool [...] is True."""
        if is_static():
            values, number = self._without_outliers(values.float(), counted), counted.sum()
            share = number / self.count.add_(number).clamp(min=1)
            self._merge(*counted_moments(values, counted), share)
        elif len(rows := values[counted]):
            self.observe(rows.float())

    def _without_outliers(self, values: Tensor, counted: Tensor | None) -> Tensor:
        if not self._rare_share:
            return values
        deviations = self.normalise(values).abs_()
        if not is_static() and deviations.max().item() <= OUTLIER_DEVIATIONS:
            return values
        low, high = bulk(values, counted, self._rare_share)
        has_varied = (high > low) | (self.variance * self.count > 0)
        reach = (OUTLIER_DEVIATIONS * (high - low)).where(has_varied, _LARGEST_FIRST_CHANGE)
        nearest = values.clamp(low, high)
        is_outlier = (deviations > OUTLIER_DEVIATIONS) & ((values - nearest).abs() > reach)
        return nearest.where(is_outlier, values)

    def _merge(self, variance: Tensor, mean: Tensor, share: Tensor) -> None:
        """The parallel formula of Chan et al."""
        between = (mean - self.mean).square() * share * (1 - share)
        self.variance.lerp_(variance, share).add_(between)
        self.mean.lerp_(mean, share)
        torch.sqrt(self.variance + 1e-8, out=self.deviation)

    def normalise(self, values: Tensor) -> Tensor:
        """Less the mean, over the deviation."""
        return (values - self.mean) / self.deviation

    def restore(self, normalised: Tensor) -> Tensor:
        """The inverse of `normalise`."""
        return torch.addcmul(self.mean, normalised, self.deviation)

    def for_network(self, values: Tensor) -> Tensor:
        return self.normalise(values).clamp_(-_OBSERVATION_LIMIT, _OBSERVATION_LIMIT)


class UnusualMoments(RunningMoments):
    """Leaves a vector of ordinary size as it is, and standardises any other from then on.

    The sizes of an ordinary vector's numbers are information: with all made equal, btr's noise
    finds no way to swing Acrobot up.
    """

    is_unusual: Tensor  # 0 or 1
    is_judged: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("is_unusual", torch.zeros(()))
        self.register_buffer("is_judged", torch.zeros(()))

    def for_network(self, values: Tensor) -> Tensor:
        ordinary = values.clamp(-_ORDINARY_LIMIT, _ORDINARY_LIMIT)
        return super().for_network(values).where(self.is_unusual > 0, ordinary)

    def _merge(self, variance: Tensor, mean: Tensor, share: Tensor) -> None:
        super()._merge(variance, mean, share)
        size, deviation = self.mean.abs(), self.deviation
        is_large = (deviation > _LARGEST_DEVIATION) | (size > _LARGEST_OFFSET + 3 * deviation)
        # Only the first variation is judged for being small, as a rare flag later would be.
        varies = self.variance > (1e-6 * size).square()
        is_tiny = varies & ((size + deviation < _SMALLEST_SIZE) | (deviation < _SMALLEST_DEVIATION))
        is_small = is_tiny.any() | (varies.any() & (deviation.amax() < _LEAST_VARIATION))
        self.is_unusual.masked_fill_(is_large.any() | (is_small & (self.is_judged == 0)), 1)
        self.is_judged.masked_fill_(varies.any(), 1)


class PixelNormaliser(nn.Module):
    """Standardises each pixel of float32 [B, C, H, W], by statistics from the passes that train.

    A still background becomes zero, and a small thing that moves over it stands out.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        channels, height, width = shape
        # In the images' order in memory. Pixels are bounded, so none is an outlier.
        self.moments = RunningMoments((height, width, channels), rare_share=0)

    def forward(self, images: Tensor) -> Tensor:
        pixels, moments = images.permute(0, 2, 3, 1), self.moments
        if self.training and torch.is_grad_enabled():
            moments.observe(pixels[::_IMAGES_PER_OBSERVED])
        standard = (pixels - moments.mean).div_(moments.deviation + _PIXEL_DEVIATION_FLOOR)
        return standard.clamp_(-_OBSERVATION_LIMIT, _OBSERVATION_LIMIT).permute(0, 3, 1, 2)


class ObservationNormaliser(nn.Module):
    """Standardises vectors of numbers. Images, bits and categories have a scale already.

    `fields` is `spec.stacked_fields`. With `only_unusual`, a vector of ordinary size stays as it
    is. Keep it inside the agent's `network`, so that its statistics reach inference.
    """

    def __init__(self, fields: Sequence[Field], only_unusual: bool = False) -> None:
        super().__init__()
        kind = UnusualMoments if only_unusual else RunningMoments
        chosen = [f for f in fields if not (f.is_image or f.categories or f.dtype == "bool")]
        self.names = [field.name for field in chosen]
        self.moments = nn.ModuleList(kind(field.shape) for field in chosen)
        # Where only some roles see a vector, the zeros of the others must not count.
        self._is_seen = None
        if any(field.roles for field in chosen):
            roles = range(fields[-1].categories[0])
            self._is_seen = ByRole([[role in field.roles for field in chosen] for role in roles])

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """With its vectors standardised, and clipped to 10 deviations."""
        normalised = dict(observation)
        for name, moments, is_seen in self._by_name(observation):
            values = moments.for_network(observation[name].float())
            normalised[name] = values if is_seen is None else values * is_seen.unsqueeze(-1)
        return normalised

    def observe(self, observation: dict[str, Tensor], counted: Tensor | None = None) -> None:
        """Add all rows [B], or those where `counted`, with the same leading axes, is True."""
        for name, moments, is_seen in self._by_name(observation):
            if is_seen is not None:
                is_counted = is_seen if counted is None else is_seen & counted
                moments.observe_where(observation[name], is_counted)
            elif counted is not None:
                moments.observe_where(observation[name], counted)
            elif len(rows := observation[name]):
                moments.observe(rows.float())

    def _by_name(
        self, observation: dict[str, Tensor]
    ) -> list[tuple[str, RunningMoments, Tensor | None]]:
        """The last is bool [...]: the rows whose role sees the vector, or None for all."""
        seen: Sequence[Tensor | None] = [None] * len(self.names)
        if self._is_seen is not None:
            seen = self._is_seen.forward(observation).unbind(-1)
        moments = cast(Sequence[RunningMoments], self.moments)
        return list(zip(self.names, moments, seen, strict=True))


def build_normaliser(
    fields: Sequence[Field], normalise: bool, rescale: bool
) -> ObservationNormaliser | None:
    """`normalise` standardises every vector, and `rescale` those of an unusual size."""
    if not (normalise or rescale):
        return None
    return ObservationNormaliser(fields, only_unusual=not normalise)
