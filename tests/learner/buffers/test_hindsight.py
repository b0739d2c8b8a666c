"""Windows under other goals, against a slow walk through their episodes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goal_bench import GoalBench
from seedbed_learner.agents.dqn import DQN, DQNConfig
from seedbed_learner.buffers.factory import make_buffer
from seedbed_learner.storage.replay_archive import ReplayArchive
from seedbed_protos.goals import MAX_GOAL_STEPS


def swapped_share(found):
    return np.mean([goal > 0 for _, _, goal in found])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**16),
    st.integers(1, 3),
    st.integers(1, 12),
    st.integers(1, 5),
    st.sampled_from([0, 2]),
    st.booleans(),
    st.integers(1, 2),
)
def test_windows_are_those_of_their_goal(seed, stack, length, n_step, clip, ends_at_goal, shards):
    bench = GoalBench(
        seed,
        stack=stack,
        length=length,
        n_step=n_step,
        clip=clip,
        ends_at_goal=ends_at_goal,
        replay={"shards": shards, "combined": True},
        batch_size=300,
    )
    bench.play(20).play(15)  # whose lanes take the slots of the first ones
    found = bench.check(bench.buffer.sample(0).batch)
    real = {(number, time) for number, own in bench.episodes.items() for time in range(len(own))}
    assert {(episode, time) for episode, time, _ in found} == real
    assert bench.buffer.replay.size == len(real)
    assert swapped_share(found) > 0.4


@pytest.mark.parametrize("share", [0.3, 1])
def test_the_share_is_kept_and_goals_are_even_over_the_future(share):
    bench = GoalBench(ends_at_goal=False, pit_chance=0, limit=5, replay={"hindsight": share})
    bench.play(60, groups=(8,))
    batches = [bench.buffer.sample(0).batch for _ in range(20)]
    times = np.concatenate([batch.observation["observation"][:, 2] for batch in batches])
    goals = np.concatenate([batch.observation["desired_goal"][:, 2] for batch in batches])
    assert np.mean(goals > 0) == pytest.approx(share, abs=0.02)
    for time in range(5):
        own = goals[(times == time) & (goals > 0)].astype(int)
        expected = np.r_[np.zeros(time + 1), np.full(5 - time, 1 / (5 - time))]
        np.testing.assert_allclose(np.bincount(own) / len(own), expected, atol=0.06)


@pytest.mark.slow
def test_an_endless_episode_is_relabelled_in_parts():
    bench = GoalBench(
        ends_at_goal=False, pit_chance=0, limit=0, n_step=3, length=7, batch_size=1_500
    )
    bench.play(MAX_GOAL_STEPS + 20, groups=(1,), leaves=False)
    assert bench.buffer.replay.size == MAX_GOAL_STEPS // 7 * 7
    bench._server.flush()
    found = bench.check(bench.buffer.sample(0).batch, part=MAX_GOAL_STEPS)
    assert max(goal - time for _, time, goal in found) > MAX_GOAL_STEPS / 2
    assert {goal for _, time, goal in found if time >= MAX_GOAL_STEPS} == {0}


def test_a_step_has_one_priority_whatever_its_goal():
    bench = GoalBench(replay={"priority_exponent": 1, "importance_exponent": 1}).play(20)
    sampled = bench.buffer.sample(0)
    is_first = sampled.batch.observation["observation"][:, 2].numpy() == 0
    bench.buffer.replay.update_priorities(sampled.keys, np.where(is_first, 4.0, 1.0))
    batch = bench.buffer.sample(0).batch
    counts = Counter((episode, time) for episode, time, _ in bench.check(batch))
    firsts, others = (
        [n for (_, time), n in counts.items() if (time == 0) == is_so] for is_so in (1, 0)
    )
    assert np.mean(firsts) / np.mean(others) == pytest.approx(4, rel=0.1)
    np.testing.assert_allclose(
        batch.weight, np.where(batch.observation["observation"][:, 2], 1, 0.25)
    )


def test_inputs_and_rewards_are_scaled_as_they_are_under_the_new_goals():
    bench = GoalBench(batch_size=100).play(20)
    config = DQNConfig(n_step=1, normalise_observations=True, normalise_rewards=True)
    agent, batch = DQN(config, bench.agent.spec, bench.agent.device), bench.buffer.sample(0).batch
    agent.update(batch, 1)
    goals = agent.network.encoder.normaliser(batch.observation)["desired_goal"]
    # Two of the three numbers are always 0 in a real goal.
    np.testing.assert_allclose(goals.std(0, correction=0), 1, atol=1e-3)
    assert agent.network.reward_scale.sums[1].item() == pytest.approx(batch.reward.sum().item())


def test_only_real_steps_are_counted():
    benches = [GoalBench(replay={"hindsight": share}).play(30) for share in (0, 0.8)]
    assert len({(each.counters.steps, each.buffer.replay.size) for each in benches}) == 1
    assert [each.buffer.sample(0).samples for each in benches] == [500, 500]


@pytest.mark.parametrize(("before", "after"), [(0.8, 0.5), (0.8, 0), (0, 0.8)])
def test_a_saved_replay_loads_with_any_share(before, after, tmp_path):
    bench = GoalBench(n_step=2, replay={"hindsight": before}).play(40)
    saved = bench.buffer
    ReplayArchive(tmp_path, saved.layout, saved.replay.exponent).save(saved.replay.shards)
    buffer = make_buffer(bench.agent, replace(bench.replay, hindsight=after), bench.backend)
    for piece in ReplayArchive(tmp_path, buffer.layout, buffer.replay.exponent).load():
        buffer.restore(piece)
    assert buffer.replay.size == saved.replay.size
    found = bench.check(buffer.sample(0).batch)
    assert swapped_share(found) == pytest.approx(after if before else 0, abs=0.1)
