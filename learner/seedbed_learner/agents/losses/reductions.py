"""Shape checks and means, shared by the losses."""

import torch
from torch import Tensor


def require_same_shape(first: Tensor, *others: Tensor) -> None:
    """[B] against [B, 1] would broadcast to [B, B], and train without complaint."""
    shape = first.shape
    for other in others:
        if other.shape != shape:
            raise ValueError(f"expected equal shapes, got {list(shape)} and {list(other.shape)}")


def weighted_mean(losses: Tensor, weight: Tensor) -> Tensor:
    """The batch mean of losses [B] times importance weights [B]."""
    require_same_shape(losses, weight)
    return (losses * weight).mean()


def valid_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean over the entries that are `valid`: all of them if it is None, 0 if none is."""
    if valid is None:
        return values.mean()
    require_same_shape(values, valid)
    return torch.where(valid, values, 0.0).sum() / valid.sum().clamp(min=1)
