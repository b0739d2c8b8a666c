"""Goal environments as users write and wrap them."""

import re
from contextlib import closing

import numpy as np
import pytest

from goal_bench import GoalBench
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.groups.checks import EnvError
from seedbed_actor.envs.registry import make_group
from seedbed_protos.goals import Hindsight
from seedbed_protos.settings import SettingError


@pytest.mark.parametrize(
    ("wrappers", "reward_of"),
    [
        (["float32_observations"], lambda reward: reward),
        (["DeclaredBonus", "doubled_rewards"], lambda reward: 2 * (reward + 1)),
    ],
)
def test_other_goals_earn_what_the_wrappers_would_pay(wrappers, reward_of):
    bench = GoalBench(wrappers=wrappers, n_step=2, batch_size=100).play(20)
    assert any(goal for _, _, goal in bench.check(bench.buffer.sample(0).batch, reward_of))
    assert not bench.counters.warnings


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("halved_observations", "A wrapper changes the goals of goal_envs:Ring"),
        ("Bonus", "must be a gymnasium.RewardWrapper, or have its own compute_reward"),
        ("NeverEnds", "terminated=False, but .* compute_terminated True"),
    ],
)
def test_a_wrapper_that_the_methods_know_nothing_of_is_refused(wrapper, message):
    with pytest.raises(SettingError, match=message):
        GoalBench(wrappers=[wrapper]).play(50)


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("goal_envs:WithoutRewardMethod", "compute_reward(achieved_goal, desired_goal, info)"),
        ("CartPole-v1", "CartPole-v1 has the fields observation"),
        ("ALE/Pong-v5", "needs a compute_reward, which ALE/Pong-v5 lacks"),
        ("classic/tictactoe-v3", "has several players"),
    ],
)
def test_an_environment_without_the_interface_is_refused(env_id, message):
    with pytest.raises(SettingError, match=re.escape(message)):
        make_group(EnvConfig(env_id), 1, hindsight=Hindsight(8, 1))


def test_a_reward_that_is_no_number_names_the_environment():
    with pytest.raises(EnvError, match=r"environment \d: with another goal, the reward is a NaN"):
        GoalBench(env="NaNForOtherGoals").play(20)


def test_an_achieved_goal_is_encoded_as_a_desired_one():
    group = make_group(EnvConfig("goal_envs:Counter"), 1, hindsight=Hindsight(8, 1))
    group.reset(0)
    *_, last = (group.step(np.zeros(1, int)) for _ in range(3))
    achieved, chosen, reward, _ = last.goals[0]
    assert achieved.tolist() == [[5], [6], [7]]
    assert (reward[..., 0] == (chosen == np.arange(3)[:, None])).all()


def test_a_goal_may_move_during_an_episode():
    bench = GoalBench(env="MovesItsGoal", ends_at_goal=False, pit_chance=0, replay={"hindsight": 1})
    assert all(goal for _, _, goal in bench.play(40).check(bench.buffer.sample(0).batch))


@pytest.mark.parametrize(
    ("env", "ends_at_goal", "warning"),
    [
        ("EndsWithoutSaying", True, "seems to end at its goal"),
        ("IgnoresItsArguments", False, "must use the goals that it is given"),
    ],
)
def test_methods_that_spoil_hindsight_are_warned_of(env, ends_at_goal, warning):
    bench = GoalBench(env=env, ends_at_goal=ends_at_goal, pit_chance=0).play(80, groups=(8,))
    assert [warning in each for each in bench.counters.warnings.values()] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "at_goal"), [("PointMaze_UMaze-v3", 1), ("FetchReach", 0)])
def test_gymnasium_robotics_works_by_name(env_id, at_goal):
    config = EnvConfig(env_id, max_episode_steps=40)
    with closing(make_group(config, 1, hindsight=Hindsight(8, 1))) as group:
        group.reset(0)
        for _ in range(40):
            rows = group.step(np.ones((1, *group.spec.actions.shape), np.float32))
    assert {"success", "is_success"} & rows.episodes.info.keys()
    assert set(rows.goals[0].reward.flat) == {at_goal, at_goal - 1}
    assert (rows.goals[0].reward[-1] == at_goal).all()
