"""An environment with Gymnasium-Robotics' goal interface, whose steps get other goals too."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.encoding.space_codecs import BadRowError, stack_rows
from seedbed_actor.envs.groups.base import derive_seeds
from seedbed_actor.envs.groups.checks import EnvError, checked_rewards
from seedbed_actor.envs.groups.loop import EnvAdapter, LoopGroup, Turn
from seedbed_actor.envs.groups.wrappers import layers
from seedbed_actor.supervision import heartbeat
from seedbed_protos.goals import ACHIEVED, DESIRED, MAX_GOAL_STEPS, Goals, Hindsight, goal_field
from seedbed_protos.rows import FIRST, MID, TERMINAL, Rows
from seedbed_protos.settings import SettingError

# Rounding can put a step on the wrong side of a goal's edge, so a rare mismatch is forgiven.
_FORGIVEN, _STEPS_PER_FORGIVEN = 2, 100_000
_STEPS_TO_SEE_AN_EFFECT = 500


class _Step(NamedTuple):
    """What one step led to. Copies, since an environment may reuse its arrays."""

    achieved: Any
    desired: Any
    shown: tuple[Any, Any]  # both goals, outside all wrappers
    turn: Turn


class _GoalEnv:
    """One environment's `compute_reward` and `compute_terminated`, and its steps to relabel."""

    def __init__(self, env_id: str, env: Any) -> None:
        chain = list(layers(env))
        rewarding, ending = (_depth(chain, f"compute_{name}") for name in ("reward", "terminated"))
        if rewarding is None or not isinstance(env, gymnasium.Env):
            raise SettingError(
                f"--replay.hindsight needs a Gymnasium environment with the method "
                f"compute_reward(achieved_goal, desired_goal, info), which {env_id} lacks."
            )
        self._compute_reward = chain[rewarding].compute_reward
        self._compute_terminated = None if ending is None else chain[ending].compute_terminated
        self._reward_wrappers = [
            layer for layer in chain[:rewarding] if isinstance(layer, gymnasium.RewardWrapper)
        ]
        self._watch(chain[max(rewarding, ending or 0)])
        self.steps: list[_Step] = []
        self.first_goal: Any = None  # that was desired before `steps`

    def add(self, turn: Turn) -> None:
        info = {
            key: value.copy() if isinstance(value, np.ndarray | list | dict) else value
            for key, value in turn.info.items()
        }
        shown, kept = _goals_of(turn.observation), turn._replace(observation=None, info=info)
        self.steps.append(_Step(*self._inner_goals, shown, kept))

    def outcomes(self, asked: Sequence[tuple[_Step, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """For N steps, each under a goal: float64 [N] rewards, and bool [N] whether it ends there.

        The calls are single, as `step` makes them. Given a batch, many such methods do not fail
        but return one wrong number.
        """
        calls = [(step.achieved, goal, step.turn.info) for step, goal in asked]
        rewards = [self._compute_reward(*call) for call in calls]
        for wrapper in reversed(self._reward_wrappers):
            rewards = [wrapper.reward(reward) for reward in rewards]
        ends = np.zeros(len(calls), bool)
        if ending := self._compute_terminated:
            try:
                ends[:] = stack_rows("compute_terminated", [ending(*call) for call in calls], ())
            except NotImplementedError:  # as in the base class GoalEnv
                self._compute_terminated = None
        return checked_rewards(rewards), ends

    def _watch(self, layer: Any) -> None:
        """Notes the goals as that layer gives them, before any wrapper can change them."""
        step = layer.step

        def watched(action: Any) -> Any:
            result = step(action)
            self._inner_goals = _goals_of(result[0])
            return result

        layer.step = watched


class HindsightGroup(LoopGroup):
    """The row that ends an episode, or MAX_GOAL_STEPS of it, brings other goals for those steps."""

    def __init__(
        self, config: EnvConfig, adapters: Sequence[EnvAdapter], hindsight: Hindsight
    ) -> None:
        super().__init__(config, adapters)
        self._field, self._hindsight = goal_field(self.spec, config.id), hindsight
        self._codec = next(
            codec for codec, field in self._space_adapter.observation_codecs if field == self._field
        )
        self._goal_envs = [_GoalEnv(config.id, adapter.env) for adapter in adapters]
        self._relabelled = self._mismatches = 0
        self._has_had_effect = False
        self._warned_of: set[str] = set()

    def reset(self, seed: int) -> Rows:
        self._rng = np.random.default_rng(derive_seeds(seed, self.envs + 1)[-1])
        return super().reset(seed)

    def _rows(self, turns_by_env: list[list[Turn]]) -> Rows:
        rows = super()._rows(turns_by_env)
        for row, env in enumerate(rows.lanes.tolist()):
            own, (turn,) = self._goal_envs[env], turns_by_env[env]
            if rows.kind[row] == FIRST:
                own.steps, own.first_goal = [], _goals_of(turn.observation)[1]
                continue
            own.add(turn)
            if turn.kind != MID or len(own.steps) == MAX_GOAL_STEPS:
                with self._explained(env):
                    rows.goals[row] = self._relabel(own)
                own.steps, own.first_goal = [], own.steps[-1].desired
        if rows.episodes is not None:
            rows.episodes.warnings = tuple(self._warned_of)
        return rows

    @contextlib.contextmanager
    def _explained(self, env: int) -> Iterator[None]:
        heartbeat.set_env_index(env)
        try:
            yield
        except BadRowError as error:
            problem = BadRowError(0, f"with another goal, {error}", error.repeats)
            raise EnvError(self._id, env, problem) from None
        except Exception as error:
            error.add_note(
                "For --replay.hindsight, compute_reward and compute_terminated are called with one "
                "step's goals and info, not with a batch."
            )
            raise

    def _relabel(self, own: _GoalEnv) -> Goals:
        steps, (goals, n_step) = own.steps, self._hindsight
        self._require_same_goals(steps)
        real_reward, real_ends = self._checked_outcomes(own)
        ends_anyway = np.array([each.turn.kind == TERMINAL for each in steps]) & ~real_ends
        # A goal from each equal slice of the step's future, its own outcome included.
        number, index = len(steps), np.arange(len(steps))[:, None]
        shares = (self._rng.random((number, goals)) + np.arange(goals)) / goals
        chosen = np.minimum(index + (shares * (number - index)).astype(np.intp), number - 1)
        later = np.minimum(index + np.arange(n_step), number - 1)[:, None]  # [T, 1, n]
        pairs, pair = np.unique(later * number + chosen[..., None], return_inverse=True)
        step, goal = (part.tolist() for part in np.divmod(pairs, number))
        asked = [(steps[one], steps[other].achieved) for one, other in zip(step, goal, strict=True)]
        reward, ends = own.outcomes(asked)
        self._note_effect(bool(np.any((reward != real_reward[step]) | (ends != real_ends[step]))))
        shown = [each.shown[0] for each in steps]
        achieved = self._codec.encode(self._field, shown, self._field.dtype)
        return Goals(achieved, chosen, reward[pair], ends[pair] | ends_anyway[later])

    def _require_same_goals(self, steps: list[_Step]) -> None:
        inner = np.array([(step.achieved, step.desired) for step in steps])
        shown = np.array([step.shown for step in steps])
        if inner.shape != shown.shape or not ((inner == shown).all() or np.allclose(inner, shown)):
            raise SettingError(
                f"A wrapper changes the goals of {self._id}, so --replay.hindsight cannot use the "
                "methods inside it. Take it off, or give it a compute_reward and a "
                "compute_terminated for the goals that it shows."
            )

    def _checked_outcomes(self, own: _GoalEnv) -> tuple[np.ndarray, np.ndarray]:
        """`outcomes` under the real goals, which must be what the steps gave."""
        steps = own.steps
        real = checked_rewards([step.turn.reward for step in steps])
        is_terminal = np.array([step.turn.kind == TERMINAL for step in steps])
        reward, ends = own.outcomes([(step, step.desired) for step in steps])
        # A step that reaches its goal may already show the next one.
        if len(odd := np.flatnonzero(~np.isclose(reward, real, atol=1e-6))):
            before = [own.first_goal, *(step.desired for step in steps)]
            reward[odd], ends[odd] = own.outcomes([(steps[each], before[each]) for each in odd])
        wrong = np.flatnonzero(~np.isclose(reward, real, atol=1e-6) | (ends & ~is_terminal))
        self._relabelled += len(steps)
        self._mismatches += len(wrong)
        if self._mismatches > _FORGIVEN + self._relabelled // _STEPS_PER_FORGIVEN:
            first = wrong[0]
            raise SettingError(
                f"A step of {self._id} gave the reward {real[first]:g} and terminated="
                f"{is_terminal[first]}, but for its goal compute_reward gives {reward[first]:g} "
                f"and compute_terminated {ends[first]}. --replay.hindsight needs them to agree. "
                "Pass other terms to them in the info. A wrapper that changes rewards must be a "
                "gymnasium.RewardWrapper, or have its own compute_reward."
            )
        is_unexplained, last = is_terminal[-1] and not ends[-1], steps[-1]
        if is_unexplained and own.outcomes([(last, last.achieved)]) == (reward[-1], False):
            self._warned_of.add("unsaid_ending")
        return reward, ends

    def _note_effect(self, has_effect: bool) -> None:
        self._has_had_effect |= has_effect
        if not self._has_had_effect and self._relabelled >= _STEPS_TO_SEE_AN_EFFECT:
            self._warned_of.add("ignored_goals")


def _depth(chain: list[Any], method: str) -> int | None:
    """Of the outermost layer that has the method itself, and does not just pass it on."""
    owners = (inspect.getattr_static(layer, method, None) for layer in chain)
    return next((depth for depth, owned in enumerate(owners) if owned is not None), None)


def _goals_of(observation: Any) -> tuple[Any, Any]:
    return copy.copy(observation[ACHIEVED]), copy.copy(observation[DESIRED])
