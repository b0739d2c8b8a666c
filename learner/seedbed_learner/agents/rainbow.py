"""Rainbow (Hessel et al., arXiv 1710.02298): DQN with noisy layers and C51."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from seedbed_learner.agents.dqn import DQN, DQNConfig, Losses
from seedbed_learner.agents.losses.distributional import categorical_losses, clipped_share
from seedbed_learner.data.batches import Transitions
from seedbed_learner.networks.encoder import Encoder
from seedbed_learner.networks.noisy import Noise
from seedbed_learner.networks.q_head import HeadOptions
from seedbed_learner.networks.q_networks import CategoricalQNetwork, QNetwork
from seedbed_protos.settings import SettingError, setting

# While more of the targets are clipped, normalised rewards shrink by this factor an update.
_TOLERATED_CLIPPING, _SHRINKING = 0.05, 1.01


@dataclass(frozen=True)
class NoisyDistributionalConfig(DQNConfig):
    """The switches that Rainbow and BTR have in common."""

    distributional: bool = setting(True, "Learn the distribution of returns, not only its mean.")
    noisy: bool = setting(True, "Explore with learned noise on the weights of the head.")
    noise_scale: float = setting(0.5, "The initial size of that noise (sigma zero).", above=0)

    def head_options(self) -> HeadOptions:
        return replace(super().head_options(), noise_scale=self.noise_scale if self.noisy else 0.0)


@dataclass(frozen=True)
class RainbowConfig(NoisyDistributionalConfig):
    # Unset by default, so that switching the noise off leaves an agent that still explores.
    epsilon_start: float | None = setting(  # type: ignore[assignment]
        None,
        "The chance of a random action at first. Unset: epsilon-end with noisy layers, else 1.",
        at_least=0,
        at_most=1,
    )
    epsilon_end: float | None = setting(  # type: ignore[assignment]
        None,
        "The chance of a random action in the end. Unset: 0 with noisy layers, else 0.01.",
        at_least=0,
        at_most=1,
    )
    atoms: int = setting(51, "Evenly spaced returns that the distribution covers.", at_least=2)
    value_min: float = setting(
        -100.0,
        "The lowest atom. Lower returns count as this. Giving it turns normalise-rewards off.",
    )
    value_max: float = setting(
        100.0,
        "The highest atom. Higher returns count as this. Giving it turns normalise-rewards off.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_min >= self.value_max:
            raise SettingError(
                f"--agent.value-min ({self.value_min}) must be below --agent.value-max "
                f"({self.value_max})."
            )

    def epsilon_range(self) -> tuple[float, float]:
        start, end = self.epsilon_start, self.epsilon_end
        if end is None:
            end = 0.0 if self.noisy else 0.01
        if start is None:
            start = end if self.noisy else 1.0
        return start, end


class Rainbow(DQN):
    """A `DQN` with noisy layers and C51 (Hessel et al., arXiv 1710.02298)."""

    Config: ClassVar[type[RainbowConfig]] = RainbowConfig
    config: RainbowConfig

    def build_network(self, encoder: Encoder) -> QNetwork:
        config = self.config
        if not config.distributional:
            return super().build_network(encoder)
        support = torch.linspace(config.value_min, config.value_max, config.atoms)
        return CategoricalQNetwork(encoder, self.spec.actions.size, config.head_options(), support)

    def run_target(self, observation: dict[str, Tensor]) -> Tensor:
        """-> logits [B, A, atoms], if it is distributional"""
        if not self.config.distributional:
            return super().run_target(observation)
        return self.target.network.logits(observation, Noise.PER_BATCH)

    def losses(self, batch: Transitions) -> Losses:
        network = self.network
        if not isinstance(network, CategoricalQNetwork):
            return super().losses(batch)
        with torch.no_grad():
            next_logits = self.target_output(batch)
            next_q = network.expectation(next_logits)
            next_action = self.next_action(batch, next_q)
        logits = network.logits(batch.observation, Noise.PER_BATCH)
        reward = batch.reward
        if self.config.gap_cost:
            reward = self._less_gap_cost(batch, network.expectation(logits.detach()))
        losses = categorical_losses(
            network.support,
            logits,
            batch.action,
            reward,
            batch.discount,
            next_logits,
            next_action,
        )
        clipped = clipped_share(network.support, reward, batch.discount, next_logits, next_action)
        if (units := network.reward_scale) is not None:
            units.headroom.mul_(torch.where(clipped > _TOLERATED_CLIPPING, _SHRINKING, 1.0))
        return Losses(losses, losses, next_q, clipped)
