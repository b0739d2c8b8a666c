"""DQN (Mnih et al., Nature 2015), with the loop that Rainbow and BTR build on."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from seedbed_learner.agents.adam import Adam
from seedbed_learner.agents.built_in import BuiltInAgent, Scheduled
from seedbed_learner.agents.config import QConfig, inherited
from seedbed_learner.agents.diagnostics import QDiagnostics
from seedbed_learner.agents.exploration import epsilon_greedy
from seedbed_learner.agents.interface import Acting, Decision, Update, WindowReplay
from seedbed_learner.agents.losses.q_learning import huber, q_learning_errors
from seedbed_learner.agents.losses.reductions import weighted_mean
from seedbed_learner.agents.scaling import Scaling
from seedbed_learner.agents.soap import Soap
from seedbed_learner.agents.target import TargetNetwork
from seedbed_learner.data.batches import Transitions
from seedbed_learner.networks.encoder import Encoder
from seedbed_learner.networks.masking import best_action, of_action, q_outputs
from seedbed_learner.networks.noisy import Noise
from seedbed_learner.networks.normalisers import build_normaliser
from seedbed_learner.networks.q_head import HeadOptions
from seedbed_learner.networks.q_networks import QNetwork
from seedbed_learner.networks.reward_scale import RewardScale
from seedbed_learner.networks.tiny import RandomShift
from seedbed_learner.networks.torsos import TorsoOptions
from seedbed_protos.settings import SettingError, setting
from seedbed_protos.spec import EnvSpec

_RARE_WINDOWS = 1 / 8  # one reward lies in several windows, and a batch may repeat each


@dataclass(frozen=True)
class DQNConfig(QConfig):
    batch_size: int = inherited(QConfig, "batch_size", 64)
    epsilon_start: float = setting(
        1.0, "The chance of a random action at first.", at_least=0, at_most=1
    )
    epsilon_end: float = setting(
        0.01, "The chance of a random action in the end.", at_least=0, at_most=1
    )
    epsilon_delay: int = setting(0, "Steps before epsilon begins to fall.", at_least=0)
    epsilon_steps: int = setting(
        10_000, "Steps that epsilon's fall takes; if exponential, its time constant.", at_least=1
    )
    epsilon_decay: Literal["linear", "exponential"] = setting("linear", "How epsilon falls.")
    random_shift: float = setting(
        0.0,
        "The share of training images that the tiny or pooled torso moves by up to a pixel each "
        "way. It falls with the learning rate.",
        at_least=0,
        at_most=1,
    )
    optimiser: Literal["adam", "soap"] = setting(
        "adam", "soap is Adam in each layer's eigenbasis, at a higher cost an update."
    )
    gap_cost: float = setting(
        0.0,
        "Advantage learning: a target loses this share of its action's gap to the best one.",
        at_least=0,
        at_most=0.99,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random_shift and self.torso not in ("tiny", "pooled"):
            raise SettingError(
                f"--agent.random-shift needs --agent.torso tiny or pooled, not {self.torso}. "
                "Use --agent.random-shift 0."
            )

    def epsilon(self, steps: int) -> float:
        progress = max(steps - self.epsilon_delay, 0) / self.epsilon_steps
        left = max(1 - progress, 0) if self.epsilon_decay == "linear" else math.exp(-progress)
        start, end = self.epsilon_range()
        return end + (start - end) * left

    def epsilon_range(self) -> tuple[float, float]:
        return self.epsilon_start, self.epsilon_end

    def torso_options(self) -> TorsoOptions:
        return TorsoOptions(
            self.torso, shifted_share=self.random_shift, normalise_images=self.rescale_observations
        )

    def head_options(self) -> HeadOptions:
        """The last hidden layer belongs to the head, where each stream has its own."""
        return HeadOptions(self.hidden[-1], self.dueling)


class Losses(NamedTuple):
    """What `DQN.losses` returns.

    - `losses`: float32 [B], before importance weights.
    - `priorities`: float32 [B], for the replay.
    - `next_q`: float32 [B, A], the target network's values, for the log.
    - `clipped`: float32 [], the share of the targets beyond a fixed range of values, for the log.
    """

    losses: Tensor
    priorities: Tensor
    next_q: Tensor
    clipped: Tensor | None = None


@dataclass
class _WithTargets(Transitions):
    target_output: Tensor


class DQN(BuiltInAgent):
    """DQN (Mnih et al., Nature 2015), with double, dueling and n-step targets.

    `self.network(observation)` and `self.target.network(observation)` give Q-values [B, A].
    """

    Config: ClassVar[type[DQNConfig]] = DQNConfig
    config: DQNConfig
    network: QNetwork

    def __init__(self, config: DQNConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(config, spec, device)
        encoder = Encoder(
            spec.stacked_fields,
            config.torso_options(),
            config.hidden[:-1],
            normaliser=build_normaliser(
                spec.stacked_fields, config.normalise_observations, config.rescale_observations
            ),
        )
        network = self.build_network(encoder)
        if config.normalise_rewards:
            network.reward_scale = RewardScale(config.n_step, _RARE_WINDOWS)
        self.network = network.to(device)
        self.scaling = Scaling(network)
        self.target: TargetNetwork[Any] = TargetNetwork(
            self.network, config.target_interval, config.target_rate
        )
        self._shifts = [part for part in encoder.modules() if isinstance(part, RandomShift)]
        self.optimiser = (Soap if config.optimiser == "soap" else Adam)(
            self.network.parameters(), config.adam_epsilon, config.max_gradient_norm
        )

    @classmethod
    def data(cls, config: DQNConfig) -> WindowReplay:
        return WindowReplay(config.n_step, config.reward_clip)

    def describe(self) -> str:
        return self.network.description

    def build_network(self, encoder: Encoder) -> QNetwork:
        return QNetwork(encoder, self.spec.actions.size, self.config.head_options())

    def act(self, network: QNetwork, acting: Acting) -> Decision:
        q = network(acting.inputs.observation, Noise.NONE if acting.greedy else Noise.PER_ROW)
        epsilon = 0.0 if acting.greedy else acting.schedule
        if epsilon is None:
            epsilon = self.config.epsilon(acting.steps)
        return Decision(epsilon_greedy(q, acting.inputs.mask, epsilon))

    def outputs(self, network: QNetwork, acting: Acting) -> dict[str, Tensor]:
        q, units = network(acting.inputs.observation), network.reward_scale
        return q_outputs(q if units is None else units.restore(q), acting.inputs.mask)

    def acting_schedule(self, steps: int) -> float:
        return self.config.epsilon(steps)

    def precompute_targets(self, batch: Transitions) -> Transitions:
        if not self.target.is_unchanged_by_next_update:
            return batch
        return _WithTargets(**vars(batch), target_output=self.target_output(batch))

    def update(self, batch: Transitions, steps: int) -> Update:
        if self.scaling.is_due(self.target, steps):
            self.scaling.observe_replayed(
                self.runner, self.target, batch.observation, batch.reward, batch.discount
            )
        diagnosis = self._diagnose(batch) if self.config.diagnoses(self.target.updates) else None
        annealing = self.config.annealing(steps)
        learning_rate = self.config.learning_rate * annealing
        for shift in self._shifts:
            shift.share.fill_(self.config.random_shift * annealing)
        update = self.runner.run(self._train_step, batch, learning_rate)
        if isinstance(self.optimiser, Soap):
            self.optimiser.refresh(self.target.updates)
        self.target.after_update()
        metrics = update.metrics | {"epsilon": self.config.epsilon(steps)}
        if diagnosis:
            metrics.update(diagnosis.finish())
        if (normaliser := self.network.encoder.normaliser) is not None and normaliser.names:
            self.runner.run(normaliser.observe, batch.observation)
        return Update(metrics, update.priorities)

    def _train_step(self, batch: Transitions, learning_rate: Scheduled) -> Update:
        """One gradient step."""
        reward, units = batch.reward, self.network.reward_scale
        if units is not None:
            batch = replace(batch, reward=units.normalise(reward, batch.discount))
        losses, priorities, next_q, clipped = self.losses(batch)
        loss = weighted_mean(losses, batch.weight)
        self.optimiser.minimise(loss, learning_rate)
        mean_q = next_q.mean() if units is None else units.restore(next_q.mean())
        metrics: dict[str, Tensor | float] = {"loss": loss.detach(), "mean_q": mean_q}
        if clipped is not None:
            metrics["clipped_targets"] = clipped
        return Update(metrics, self.scaling.priorities(priorities.detach(), reward))

    @torch.no_grad()
    def target_output(self, batch: Transitions) -> Tensor:
        """What the target network says of the next observations."""
        if isinstance(batch, _WithTargets):
            return batch.target_output
        return self.run_target(batch.next_observation)

    def run_target(self, observation: dict[str, Tensor]) -> Tensor:
        """-> values [B, A]"""
        return self.target.network(observation, Noise.PER_BATCH)

    def losses(self, batch: Transitions) -> Losses:
        """Each window's loss and priority. `batch.reward` is in the units of the Q-values."""
        with torch.no_grad():
            next_q = self.target_output(batch)
            next_action = self.next_action(batch, next_q)
        q = self.network(batch.observation, Noise.PER_BATCH)
        reward = self._less_gap_cost(batch, q)
        errors = q_learning_errors(q, batch.action, reward, batch.discount, next_q, next_action)
        return Losses(huber(errors), errors.detach().abs(), next_q)

    @torch.no_grad()
    def _less_gap_cost(self, batch: Transitions, q: Tensor) -> Tensor:
        """The rewards [B] of advantage learning (Bellemare et al., arXiv 1512.04860)."""
        if not self.config.gap_cost:
            return batch.reward
        gap = of_action(q, best_action(q, batch.mask)) - of_action(q, batch.action)
        return batch.reward - self.config.gap_cost * gap

    def next_action(self, batch: Transitions, target_q: Tensor) -> Tensor:
        """Int64 [B]: the legal action to bootstrap from, given the target's values [B, A]."""
        if self.config.double_q:
            online_q = self.network(batch.next_observation, Noise.PER_BATCH)
            return best_action(online_q, batch.next_mask)
        return best_action(target_q, batch.next_mask)

    def _diagnose(self, batch: Transitions) -> QDiagnostics:
        # On the next observations: the update aims at the others, which would overstate churn.
        scale = 1.0 if (units := self.network.reward_scale) is None else units.scale
        return QDiagnostics(
            self.network,
            lambda: self.network(batch.next_observation, Noise.NONE) * scale,
            batch.next_mask,
            counted=torch.ones_like(batch.reward, dtype=torch.bool),
        )
