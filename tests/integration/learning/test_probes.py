"""Every agent learns tasks with known answers, through real actors.

An untrained greedy policy gets some of these right by chance, so each run has a fixed length, and
its last training episodes must be right too. The runs are in lockstep, so timing cannot fail one.
"""

import pytest

import seedbed
from cases import slow
from dials import fitted
from seedbed_learner.agents.registry import BUILT_IN

SMALL = {"hidden": [32], "learning_rate": 5e-3, "unroll_length": 8}
Q_AGENT = {"batch_size": 64, "target_interval": 5, "epsilon_steps": 3_000, "epsilon_end": 0.01}
AGENTS = {
    "dqn": Q_AGENT,
    "rainbow": Q_AGENT | {"value_min": 0, "value_max": 12, "epsilon_start": 1},
    "btr": Q_AGENT,
    "r2d2": {"batch_size": 16, "target_interval": 5, "lstm_size": 32, "burn_in": 2},
    "vtrace": {"batch_size": 8, "learning_rate": 1e-2},
    "ppo": {"batch_size": 64, "epochs": 2},
    "sac": {"batch_size": 64, "target_rate": 0.2},
}


def train_on(train, agent, task, steps, **settings):
    replay = {} if agent in ("vtrace", "ppo") else {"min_size": 500, "samples_per_step": 2}
    table = {"name": agent} | SMALL | AGENTS[agent] | settings
    if agent == "vtrace":  # at a constant rate this high, a solved policy can fall apart again
        table["anneal_steps"] = steps
    return train(
        table, fitted(agent, task), steps=steps, envs=64, replay=replay, deterministic=True
    )


def greedy_returns(run, module="tasks", episodes=20):
    policy = seedbed.load(run.path, allow_modules=[module, "dials"])
    env, returns = policy.make_env(), []
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        reward, total, is_over = 0.0, 0.0, False
        while not is_over:
            observation, reward, *ending, _ = env.step(policy.act(observation, reward))
            total, is_over = total + reward, any(ending)
        returns.append(total)
    return returns


@pytest.mark.parametrize("agent", BUILT_IN)
def test_a_time_limit_bootstraps(train, late_return, agent):
    # An agent that takes the limit for an ending prefers the 3 that it gets for leaving.
    run = train_on(train, agent, "tasks:TimeLimit", 8_000, discount=0.9)
    assert set(greedy_returns(run)) == {1.0}
    assert late_return(run) < 1.3


@pytest.mark.parametrize("agent", [slow(each) if each == "sac" else each for each in BUILT_IN])
def test_a_delayed_reward_beats_a_smaller_one_now(train, late_return, agent):
    run = train_on(train, agent, "tasks:DelayedReward", 12_000)
    assert set(greedy_returns(run)) == {1.0}
    assert late_return(run) > 0.85


@pytest.mark.parametrize("agent", ["r2d2", slow("vtrace"), slow("ppo")])
def test_an_lstm_remembers_a_cue(train, late_return, agent):
    # With less entropy, ppo can settle on one answer before its memory holds the cue.
    exploration = {"entropy_cost": 0.1} if agent == "ppo" else {}
    run = train_on(train, agent, "tasks:Cue", 20_000, lstm_size=32, **exploration)
    assert set(greedy_returns(run)) == {1.0}
    assert late_return(run) > 0.85


def test_a_loaded_policy_reads_the_reward_that_it_is_given(train):
    run = train_on(train, "r2d2", "learning_envs:HiddenArm", 12_000)
    policy = seedbed.load(run.path)
    for reward in (0.0, 1.0):
        policy.reset()
        first = policy.act(0, reward=0.0)
        assert (policy.act(1, reward=reward) == first) == bool(reward)
    with pytest.raises(ValueError, match="pass reward="):
        policy.act(0)
