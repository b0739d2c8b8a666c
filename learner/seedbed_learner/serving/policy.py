"""Inference over lanes that each remember their episode."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from seedbed_learner.agents.interface import Acting, Agent
from seedbed_learner.batches import Inputs
from seedbed_learner.serving.slots import SlotPool, grown, spread
from seedbed_learner.unpacking import action_tensor, to_tensor
from seedbed_protos.rows import FIRST, Rows


@dataclass
class Acted:
    """The actions for N rows, with what the policy knew when it chose them."""

    action: np.ndarray
    extras: dict[str, np.ndarray]
    age: np.ndarray  # int [N]: earlier rows of the episode
    reward: np.ndarray  # float32 [N], zero on first rows
    previous_action: np.ndarray
    state: np.ndarray  # float32 [N, state_size], before the row
    next_state: np.ndarray | None


class LanePolicy:
    """An agent's `act` on given weights, with each lane's frame stack and recurrent state."""

    def __init__(self, agent: Agent, network: nn.Module, greedy: bool) -> None:
        self.network = network
        self._agent, self._spec, self._greedy = agent, agent.spec, greedy
        spec = agent.spec
        self.slots = SlotPool(spec.seats)
        self._age = np.zeros(0, np.int64)  # of the lane's next row
        self._spread = np.zeros(0, np.float32)
        self._action = np.zeros((0, *spec.actions.shape), spec.actions.dtype)
        self._state = np.zeros((0, agent.state_size), np.float32)
        # A ring per lane, in which the row of age a lies at a % stack.
        self._frames = {
            field.name: np.zeros((0, spec.stack, *field.shape), field.dtype)
            for field in (spec.fields if spec.stack > 1 else ())
        }

    def join(self, envs: int) -> np.ndarray:
        slots = self.slots.take(envs)
        size = self.slots.capacity
        if size > len(self._age):
            self._age, self._action = grown(self._age, size), grown(self._action, size)
            self._state = grown(self._state, size)
            self._frames = {name: grown(ring, size) for name, ring in self._frames.items()}
            self._spread = spread(np.arange(size) // self._spec.seats)
        return slots

    def act(self, slots: np.ndarray, rows: Rows, steps: int = 0) -> Acted:
        acted = self.consider(slots, rows, steps)
        self._age[slots] = acted.age + 1
        self._action[slots] = acted.action
        if acted.next_state is not None:
            self._state[slots] = acted.next_state
        return acted

    @torch.no_grad()
    def consider(self, slots: np.ndarray, rows: Rows, steps: int) -> Acted:
        """Like `act`, but the lanes do not move on: the same rows may be given again."""
        device = self._agent.device
        first = rows.kind == FIRST
        reward = rows.reward
        if first.any():
            self._forget(slots[first])
            reward = np.where(first, np.float32(0), reward)
        age, previous_action, state = self._age[slots], self._action[slots], self._state[slots]
        inputs = Inputs(
            {
                name: to_tensor(stack, device)
                for name, stack in self._stacks(slots, rows, age).items()
            },
            None if rows.mask is None else to_tensor(rows.mask, device),
            action_tensor(previous_action, device),
            to_tensor(reward, device),
            to_tensor(first, device),
        )
        spreads = to_tensor(self._spread[slots], device)
        acting = Acting(inputs, to_tensor(state, device), self._greedy, steps, spreads)
        decision = self._agent.act(self.network, acting)
        return Acted(
            self._checked(decision.action.cpu().numpy(), len(slots)),
            {name: extra.cpu().numpy() for name, extra in decision.extras.items()},
            age,
            reward,
            previous_action,
            state,
            None if decision.state is None else decision.state.cpu().numpy(),
        )

    def _forget(self, slots: np.ndarray) -> None:
        for memory in (self._age, self._action, self._state, *self._frames.values()):
            memory[slots] = 0

    def _stacks(self, slots: np.ndarray, rows: Rows, age: np.ndarray) -> dict[str, np.ndarray]:
        stack = self._spec.stack
        if stack == 1:
            return rows.observation
        oldest_first = slots[:, None] * stack + (age[:, None] + np.arange(1, stack + 1)) % stack
        stacks = {}
        for name, rings in self._frames.items():
            frames = rings.reshape(-1, *rings.shape[2:])
            frames[oldest_first[:, -1]] = rows.observation[name]
            stacks[name] = frames.take(oldest_first, axis=0).reshape(
                len(slots), -1, *frames.shape[2:]
            )
        return stacks

    def _checked(self, action: np.ndarray, rows: int) -> np.ndarray:
        actions = self._spec.actions
        if action.shape != (rows, *actions.shape):
            raise ValueError(
                f"{type(self._agent).__name__}.act returned actions of shape {action.shape}; "
                f"{(rows, *actions.shape)} was expected"
            )
        return action.astype(actions.dtype)
