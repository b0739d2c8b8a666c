"""Hindsight replay (Andrychowicz et al., arXiv 1707.01495): what actor and learner agree on."""

from typing import NamedTuple

import numpy as np

from seedbed_protos import actor_pb2 as pb
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import EnvSpec, Field

# The keys of an observation, in Gymnasium-Robotics' goal interface.
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GOALS_PER_STEP = 8
# Steps wait for their goals, so a longer episode is relabelled in parts of this many.
MAX_GOAL_STEPS = 1_000
# By kind: what only an actor can see, and the learner tells the user.
WARNINGS = {
    "unsaid_ending": "The environment seems to end at its goal, but no compute_terminated("
    "achieved_goal, desired_goal, info) says so. Under --replay.hindsight, other goals then end no "
    "episode, which makes their values inexact.",
    "ignored_goals": "No other goal has changed a reward, so --replay.hindsight teaches nothing. "
    "The environment's compute_reward must use the goals that it is given, not its own.",
}


class Hindsight(NamedTuple):
    """What the learner asks of each step: K `goals`, each with the outcomes of n steps."""

    goals: int
    n_step: int


class Goals(NamedTuple):
    """Other goals for a lane's last T steps, all of one episode."""

    achieved: np.ndarray  # [T, ...]: by each step, as the field DESIRED, and packed once decoded
    chosen: np.ndarray  # int [T, K]: indices into `achieved`, none before the step's own
    reward: np.ndarray  # float32 [T, K, n]: of the step and the next n - 1, under that goal
    terminal: np.ndarray  # bool [T, K, n]: whether each of those ends the episode


def goal_field(spec: EnvSpec, env_id: str = "the environment") -> Field:
    """The field that hindsight replaces. Raises SettingError if there is none that it can."""
    fields = {field.name: field for field in spec.fields}
    if spec.seats > 1:
        problem = "several players"
    elif not fields.keys() >= {ACHIEVED, DESIRED}:
        problem = f"the fields {', '.join(fields)}"
    elif fields[ACHIEVED].shape != fields[DESIRED].shape:
        problem = f"goals of the shapes {fields[ACHIEVED].shape} and {fields[DESIRED].shape}"
    elif fields[DESIRED].codec == pb.CODEC_LZ4:
        problem = "images as goals, which --env.image-layout flat would make vectors"
    else:
        return fields[DESIRED]
    raise SettingError(
        f"--replay.hindsight needs one player, whose observation is a Dict with the vectors "
        f"{ACHIEVED!r} and {DESIRED!r}, but {env_id} has {problem}."
    )
