"""The settings that the built-in agents share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from seedbed_learner.agents.interface import AgentConfig
from seedbed_learner.networks.torsos import check_torso_name
from seedbed_protos.settings import SettingError, setting


def inherited(config: type[AgentConfig], name: str, default: Any) -> Any:
    """A setting of `config` with another default, and the same text and bounds."""
    return dataclasses.field(default=default, metadata=config.__dataclass_fields__[name].metadata)


@dataclass(frozen=True)
class BuiltInConfig(AgentConfig):
    torso: str = setting(
        "auto",
        "What reads the observation: auto, mlp, small, board, tiny, pooled, nature, "
        "data-efficient, impala or module:Class.",
    )
    hidden: tuple[int, ...] = setting((128, 128), "Widths of the dense layers after the torso.")
    reward_clip: float = setting(
        0.0, "Train on rewards clipped to plus or minus this; 0 leaves them raw.", at_least=0
    )
    # These are off unless a preset turns them on, since a stored config may not name them.
    normalise_rewards: bool = setting(
        False, "Learn values in units in which a reward is about 1. The best policy stays the same."
    )
    rescale_observations: bool = setting(
        False, "Stretch images to between 0 and 1, and standardise vectors of an unusual size."
    )
    adam_epsilon: float = setting(1e-8, "The constant in Adam's denominator.", above=0)
    max_gradient_norm: float = setting(
        10.0, "Longer gradients are scaled down to this norm; 0 turns that off.", at_least=0
    )
    anneal_steps: int | None = setting(
        None,
        "Steps over which the learning rate falls linearly to 0. Unset: it is constant.",
        at_least=1,
    )

    def __post_init__(self) -> None:
        check_torso_name(self.torso)
        if not self.hidden or min(self.hidden) < 1:
            raise SettingError(
                f"--agent.hidden needs one or more widths of at least 1, not {list(self.hidden)}."
            )

    def annealing(self, steps: int) -> float:
        """The share of the learning rate that is left."""
        return 1.0 if self.anneal_steps is None else max(1 - steps / self.anneal_steps, 0.0)


@dataclass(frozen=True)
class QConfig(BuiltInConfig):
    n_step: int = setting(3, "Rewards that a target sums before it bootstraps.", at_least=1)
    double_q: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(True, "Separate streams for the state's value and the advantages.")
    normalise_observations: bool = setting(False, "Standardise vectors by running statistics.")
    target_interval: int = setting(100, "Updates between moves of the target network.", at_least=1)
    target_rate: float = setting(
        1.0,
        "The online network's share in each move of the target; 1 is a hard copy.",
        above=0,
        at_most=1,
    )
    diagnostics_interval: int = setting(
        0,
        "Updates between measurements of the action gap, policy churn and dormant neurons; 0 turns "
        "them off.",
        at_least=0,
    )

    def diagnoses(self, updates: int) -> bool:
        return self.diagnostics_interval > 0 and updates % self.diagnostics_interval == 0
