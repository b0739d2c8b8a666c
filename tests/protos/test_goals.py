"""What the learner refuses of an actor's goals."""

import numpy as np
import pytest

from seedbed_protos.channel import ProtocolError
from seedbed_protos.goals import ACHIEVED, DESIRED, Goals, Hindsight, goal_field
from seedbed_protos.rows import FIRST, MID, TRUNCATED, RowDecoder, Rows, encode_rows
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

GOOD = Goals(np.array([[1], [2]]), np.array([[0], [1]]), np.ones((2, 1, 1)), np.ones((2, 1, 1)))


def spec_with(dtype="int32", shape=(1,), categories=(3,)):
    fields = tuple(Field(name, dtype, shape, categories) for name in (ACHIEVED, DESIRED))
    return EnvSpec(fields, ActionSpec((2,)))


def decode_two_steps(goals):
    spec = spec_with()
    decoder, seen = RowDecoder(spec, 1, hindsight=Hindsight(1, 1)), np.zeros((1, 1))
    for kind in (FIRST, MID, TRUNCATED):
        rows = Rows(np.zeros(1), np.array([kind]), np.zeros(1), {ACHIEVED: seen, DESIRED: seen})
        rows.goals = {0: goals} if goals and kind == TRUNCATED else {}
        decoded = decoder.decode(encode_rows(spec, rows))
    return decoded.goals


def test_goals_arrive_as_sent():
    np.testing.assert_equal(decode_two_steps(GOOD), {0: GOOD})


@pytest.mark.parametrize(
    ("goals", "message"),
    [
        (None, "goals came for 0 lanes, not for 1"),
        (GOOD._replace(chosen=np.array([[1], [0]])), "achieved by it or later"),
        (GOOD._replace(chosen=np.array([[2], [1]])), "achieved by it or later"),
        (GOOD._replace(chosen=np.array([[0], [1], [2]])), "chosen goals has 6 bytes"),
        (GOOD._replace(achieved=np.array([[1], [3]])), "outside its"),
        (GOOD._replace(reward=np.full((2, 1, 1), np.nan)), "NaN"),
    ],
)
def test_bad_goals_are_refused(goals, message):
    with pytest.raises(ProtocolError, match=message):
        decode_two_steps(goals)


def test_images_as_goals_are_refused_with_a_way_out():
    with pytest.raises(SettingError, match="image-layout flat"):
        goal_field(spec_with("uint8", (1, 36, 36), ()))
