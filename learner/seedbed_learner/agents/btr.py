"""Beyond The Rainbow (Clark et al., arXiv 2411.03820): IQN and Munchausen on an IMPALA torso."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from seedbed_learner.agents.config import inherited
from seedbed_learner.agents.dqn import DQN, DQNConfig, Losses
from seedbed_learner.agents.losses.distributional import quantile_losses, row_of_action
from seedbed_learner.agents.losses.munchausen import munchausen_targets
from seedbed_learner.agents.losses.q_learning import huber
from seedbed_learner.agents.rainbow import NoisyDistributionalConfig
from seedbed_learner.data.batches import Transitions
from seedbed_learner.networks.encoder import Encoder
from seedbed_learner.networks.noisy import Noise
from seedbed_learner.networks.q_networks import QNetwork, QuantileQNetwork
from seedbed_learner.networks.torsos import TorsoOptions
from seedbed_protos.settings import SettingError, setting


@dataclass(frozen=True)
class BTRConfig(NoisyDistributionalConfig):
    double_q: bool = inherited(DQNConfig, "double_q", False)
    epsilon_off_steps: int | None = setting(
        None, "The step from which no action is random. Unset: never.", at_least=0
    )
    quantiles: int = setting(8, "Quantiles drawn for each observation.", at_least=1)
    munchausen: bool = setting(True, "Add the policy's log-probability to rewards and values.")
    munchausen_temperature: float = setting(0.03, "The temperature of that policy.", above=0)
    munchausen_scale: float = setting(
        0.9, "The weight of the log-probability in the reward.", at_least=0, at_most=1
    )
    torso_width: int = setting(2, "Multiplies the impala torso's channels.", at_least=1)
    spectral_norm: bool = setting(True, "Normalise the impala torso's residual convolutions.")
    pool_size: int = setting(
        6, "The side that the impala torso's output is max-pooled to; 0 turns that off.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.munchausen and self.double_q:
            raise SettingError(
                "--agent.double-q picks one next action, but --agent.munchausen averages over all "
                "of them. Turn one of the two off."
            )
        if self.munchausen and self.gap_cost:
            raise SettingError(
                "--agent.munchausen already takes an action's gap from its target, as "
                "--agent.gap-cost does. Turn one of the two off."
            )

    def epsilon(self, steps: int) -> float:
        is_off = self.epsilon_off_steps is not None and steps >= self.epsilon_off_steps
        return 0.0 if is_off else super().epsilon(steps)

    def torso_options(self) -> TorsoOptions:
        return replace(
            super().torso_options(),
            large_images="impala",
            width=self.torso_width,
            spectral_norm=self.spectral_norm,
            pool_size=self.pool_size,
        )


class BTR(DQN):
    """A `DQN` with noisy layers, IQN and Munchausen targets (Clark et al., arXiv 2411.03820)."""

    Config: ClassVar[type[BTRConfig]] = BTRConfig
    config: BTRConfig

    def build_network(self, encoder: Encoder) -> QNetwork:
        config = self.config
        if not config.distributional:
            return super().build_network(encoder)
        actions = self.spec.actions.size
        return QuantileQNetwork(encoder, actions, config.head_options(), config.quantiles)

    def run_target(self, observation: dict[str, Tensor]) -> Tensor:
        """-> returns [B, N, A]"""
        return _returns(self.target.network, observation)[0]

    def losses(self, batch: Transitions) -> Losses:
        returns, fractions = _returns(self.network, batch.observation)
        with torch.no_grad():
            next_returns = self.target_output(batch)
            next_q = next_returns.mean(1)
            if self.config.munchausen:
                targets = self._munchausen_targets(batch, returns.mean(1), next_returns)
            else:
                best = row_of_action(next_returns.mT, self.next_action(batch, next_q))
                reward = self._less_gap_cost(batch, returns.mean(1))
                targets = reward.unsqueeze(1) + batch.discount.unsqueeze(1) * best
        predictions = row_of_action(returns.mT, batch.action)
        if fractions is None:
            errors = (targets - predictions).squeeze(1)
            return Losses(huber(errors), errors.detach().abs(), next_q)
        return Losses(*quantile_losses(predictions, fractions, targets), next_q)

    def _munchausen_targets(self, batch: Transitions, q: Tensor, next_returns: Tensor) -> Tensor:
        return munchausen_targets(
            q,
            batch.mask,
            batch.action,
            batch.reward,
            batch.discount,
            next_returns,
            batch.next_mask,
            self.config.munchausen_temperature,
            self.config.munchausen_scale,
        )


def _returns(network: QNetwork, observation: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
    """Quantiles [B, N, A] with their fractions [B, N], or else plain values [B, 1, A]."""
    if isinstance(network, QuantileQNetwork):
        return network.quantiles(observation, Noise.PER_BATCH)
    return network(observation, Noise.PER_BATCH).unsqueeze(1), None
