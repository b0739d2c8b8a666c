"""The start of every built-in network: a torso, then dense layers."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from seedbed_learner.cuda.modes import bfloat16
from seedbed_learner.networks.normalisers import ObservationNormaliser
from seedbed_learner.networks.torsos import (
    TorsoOptions,
    build_torso,
    check_torso_name,
    initialise_orthogonally,
)
from seedbed_protos.spec import Field


class Encoder(nn.Module):
    """Any observation as float32 features, of which there are `width`.

    Images go through convolutions, categories become one-hot, and the fields of a Dict or Tuple
    are joined. Dense layers follow.

    - `fields`: `spec.stacked_fields`.
    - `torso`: a name that `--agent.torso` takes.
    - `hidden`: the widths of the dense layers.
    - `activation`: what follows each of those, "relu" or "tanh".
    - `normaliser`: applied first. Its statistics move only when you call its `observe`.
    - `layer_norm`: normalise before every activation, but not inside "impala"'s residual blocks,
      "pooled" or a torso of your own.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        torso: str | TorsoOptions = "auto",
        hidden: Sequence[int] = (),
        activation: str = "relu",
        normaliser: ObservationNormaliser | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        options = TorsoOptions(torso) if isinstance(torso, str) else torso
        check_torso_name(options.name)
        if activation not in ("relu", "tanh"):
            raise ValueError(f'activation must be "relu" or "tanh", not {activation!r}')
        self.is_bfloat16 = False
        self.normaliser = normaliser
        self._first_field = fields[0]
        first = build_torso(fields, replace(options, layer_norm=layer_norm))
        dense = nn.Sequential()
        self.width = first.width
        for size in hidden:
            dense.append(nn.Linear(self.width, size))
            if layer_norm:
                dense.append(nn.LayerNorm(size))
            dense.append(nn.ReLU(inplace=True) if activation == "relu" else nn.Tanh())
            self.width = size
        if options.orthogonal:
            initialise_orthogonally(dense)
        self.layers = nn.Sequential(first, *dense)
        self.description = first.description
        if hidden:
            self.description += f" -> dense {', '.join(map(str, hidden))} ({activation})"

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        """Rows [B] to [B, width], or sequences [T, B] to [T, B, width]."""
        field = self._first_field
        if (values := observation[field.name]).dim() == len(field.shape) + 2:
            rows = {name: each.flatten(0, 1) for name, each in observation.items()}
            return self.forward(rows).unflatten(0, values.shape[:2])
        if self.normaliser is not None:
            observation = self.normaliser.forward(observation)
        if self.is_bfloat16:
            with bfloat16(values):
                return self.layers.forward(observation).float()
        return self.layers.forward(observation)
