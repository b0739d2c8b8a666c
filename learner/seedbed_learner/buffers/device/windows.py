"""N-step windows inside unrolls that are stored on the device."""

import torch
from torch import Tensor

from seedbed_learner.data.unrolls import (
    GOAL,
    GOAL_KIND,
    GOAL_REWARD,
    NEXT,
    OBSERVATION,
    PAD,
    Layout,
    Windows,
)
from seedbed_protos.goals import DESIRED
from seedbed_protos.rows import TERMINAL


def gather_windows(
    layout: Layout,
    windows: Windows,
    store: dict[str, Tensor],
    slots: Tensor,
    step: Tensor,
    goal: Tensor | None = None,
) -> dict[str, Tensor]:
    """The host's `gather_windows` for tensors [slots, rows, ...], with fixed shapes."""
    start, n_step, stack = step + layout.prefix, layout.lookahead, layout.spec.stack

    def rows(name: str, first: Tensor, length: int) -> Tensor:
        run = first.unsqueeze(1) + torch.arange(length, device=slots.device)
        return store[name][slots.unsqueeze(1), run]

    kind, cut, reward = (rows(name, start + 1, n_step) for name in ("kind", "cut", "reward"))
    if goal is not None:
        other = slots, step, goal.clamp(min=0)
        other_kind = store[GOAL_KIND][other]
        is_swapped = (goal >= 0) & (other_kind[:, 0] != PAD)
        kind = _swapped(is_swapped, other_kind, kind)
        reward = _swapped(is_swapped, store[GOAL_REWARD][other], reward)
    if windows.reward_clip:
        reward = reward.clamp(-windows.reward_clip, windows.reward_clip)
    stops = ((kind >= TERMINAL) | cut).long()
    inside = (kind != PAD) & (stops.cumsum(1) == stops)  # [B, n]: no earlier row has stopped it
    length = inside.sum(1)
    ended = (inside & ((kind == TERMINAL) | cut)).any(1)
    powers = windows.discount ** torch.arange(n_step + 1, dtype=torch.float64, device=slots.device)
    items = {
        "action": store["action"][slots, start],
        "reward": (reward * inside * powers[:-1]).sum(1).float(),
        "discount": (powers[length] * ~ended).float(),
    }
    for side, position in (("", start), (NEXT, start + length)):
        for name in ("age", "mask") if layout.spec.masked else ("age",):
            items[side + name] = store[name][slots, position]
        for field in layout.spec.fields:
            name = OBSERVATION + field.name
            items[side + name] = rows(name, position - (stack - 1), stack)
        if goal is not None:  # in every frame of the stack
            name = side + OBSERVATION + DESIRED
            items[name] = _swapped(is_swapped, store[GOAL][other].unsqueeze(1), items[name])
    return items


def _swapped(is_swapped: Tensor, other: Tensor, real: Tensor) -> Tensor:
    return other.where(is_swapped.view(-1, *[1] * (real.dim() - 1)), real)
