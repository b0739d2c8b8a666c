"""The unroll, a fixed-length piece of one lane's trajectory, and the only unit of experience.

    | stack - 1 | burn_in |      length (owned)      | lookahead |
    |       prefix        |                          |

The prefix and the lookahead repeat rows that neighbouring unrolls own, so an unroll needs no other.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seedbed_protos.goals import Hindsight
from seedbed_protos.rows import TERMINAL, TRUNCATED
from seedbed_protos.spec import EnvSpec

# The kind of a row that never happened: before a lane's first row, or after its last.
PAD = TRUNCATED + 1

# Arrays by name, whose first axis counts unrolls or sampled items. Those of unrolls are:
#   kind, cut, reward, action    [N, rows, ...]
#   age                          uint8 [N, rows]: earlier rows of the episode, up to stack - 1
#   observation/NAME, mask       [N, rows, ...], packed as on the wire
#   previous_action, extras/NAME [N, rows, ...], for sequences only
#   version                      float64 [N]: the acting weights' update count, averaged over steps
#   state                        float32 [N, state_size], from before the first burn-in row
#   hindsight/goal               [N, length, K, ...]: other goals of each owned row, packed
#   hindsight/reward, /kind      [N, length, K, lookahead]: the next rows' under each of those
#                                goals. The kind is PAD if the row has none.
Columns = dict[str, np.ndarray]
OBSERVATION = "observation/"
EXTRAS = "extras/"
VERSION = "version"
GOAL, GOAL_REWARD, GOAL_KIND = "hindsight/goal", "hindsight/reward", "hindsight/kind"
NEXT = "next/"  # in a sampled window, before the names of its last row


@dataclass(frozen=True)
class Layout:
    spec: EnvSpec
    length: int
    burn_in: int = 0
    lookahead: int = 1
    state_size: int = 0
    goals: int = 0  # K, with hindsight

    def to_json(self) -> dict[str, Any]:
        tree = vars(self) | {"spec": self.spec.to_json()}
        if not self.goals:  # a shard of release 0.1.0 refuses the key
            del tree["goals"]
        return tree

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> "Layout":
        return replace(cls(**tree), spec=EnvSpec.from_json(tree["spec"]))

    @property
    def hindsight(self) -> Hindsight | None:
        return Hindsight(self.goals, self.lookahead) if self.goals else None

    @property
    def prefix(self) -> int:
        return self.spec.stack - 1 + self.burn_in

    @property
    def rows(self) -> int:
        return self.prefix + self.length + self.lookahead

    def owned_steps(self, kind: np.ndarray) -> np.ndarray:
        """kind [N, rows] -> bool [N, length]: the owned rows that can be trained on."""
        return steps_with_outcomes(kind[:, self.prefix : self.prefix + self.length + 1])


@dataclass(frozen=True)
class Windows:
    """How the rewards of an n-step window add up. Its n is the layout's lookahead."""

    discount: float
    reward_clip: float


def steps_with_outcomes(kind: np.ndarray) -> np.ndarray:
    """kind [N, R] -> bool [N, R - 1]"""
    return (kind[:, :-1] < TERMINAL) & (kind[:, 1:] != PAD)


def count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def select(columns: Columns, index: np.ndarray | slice) -> Columns:
    return {name: column[index] for name, column in columns.items()}


def take(columns: Columns, index: np.ndarray) -> Columns:
    """`select` for integers, and several times as fast on narrow columns."""
    return {name: column.take(index, axis=0) for name, column in columns.items()}


def join(parts: list[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def grown(array: np.ndarray, size: int, blank: object = 0) -> np.ndarray:
    """The array with its first axis lengthened to `size`."""
    if size <= len(array):
        return array
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    larger[len(array) :] = blank
    return larger
