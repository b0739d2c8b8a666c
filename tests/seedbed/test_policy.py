"""A policy's batches, samples and outputs."""

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import iterate

import seedbed
from cases import slow
from dials import fitted
from in_process import Training
from seedbed.policy import Saved
from seedbed_learner.agents.registry import BUILT_IN

ECHO = "result_envs:Echo"


def load(folder):
    return seedbed.load(folder, allow_modules=["result_envs", "own_agent", "dials"])


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("r2d2", ECHO, {"stack": 2, "kwargs": {"observe": "mixed"}}),
        slow("ppo", ECHO, {"stack": 3, "max_episode_steps": 7}),
        slow("ppo", ECHO, {"kwargs": {"act": "grid"}}),
        slow("vtrace", ECHO, {"kwargs": {"observe": "category", "act": "box"}}),
    ],
)
def test_a_batch_acts_as_one_policy_for_each_environment_does(untrained, agent, env, settings):
    folder = untrained(agent, env, {"lstm_size": 8}, **settings)
    policy, singles = load(folder), [load(folder) for _ in range(3)]
    envs = SyncVectorEnv([policy.make_env] * 3)
    observations, info = envs.reset(seed=0)
    rewards, (first, ended), seen = np.zeros(3), np.zeros((2, 3), bool), []
    for _ in range(45):
        masks = info.get("action_mask")
        actions = policy.act_batch(observations, rewards, masks, first)
        assert envs.action_space.contains(actions)
        for row, observation in enumerate(iterate(envs.observation_space, observations)):
            if first[row]:
                singles[row].reset()
            mask = None if masks is None else masks[row]
            single = singles[row].act(observation, rewards[row], mask)
            np.testing.assert_allclose(actions[row], single, atol=1e-4)
        seen.append((actions, first.any()))
        observations, rewards, terminated, truncated, info = envs.step(actions)
        first, ended = ended, terminated | truncated
    assert len(np.unique([actions for actions, _ in seen])) > 1
    assert any(restarted for _, restarted in seen)


def test_a_batch_that_does_not_fit_is_refused(untrained):
    policy = load(untrained("r2d2", ECHO))
    observations, rewards, masks = np.zeros((2, 3)), np.zeros(2), np.eye(4)[[3, 1]]
    assert policy.act_batch(list(observations), rewards, list(masks)).tolist() == [3, 1]
    for arguments, message in [
        ((observations, None, masks), "pass rewards="),
        ((observations, rewards), "pass masks="),
        ((observations, rewards, masks[:1]), "2 observations, but 1 masks"),
        ((observations, rewards, masks, True), r"first needs the shape \(2,\)"),
        ((observations[0], rewards, masks), r"has shape \(\), not \(3,\)"),
        ((observations[:1], rewards[:1], masks[:1]), "remembers 2 environments"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.act_batch(*arguments)
    with pytest.warns(UserWarning, match="Pass first="):
        policy.act_batch(observations, rewards, masks)
    policy.reset()
    assert policy.act_batch(observations[:1], [0], np.zeros((1, 4)))[0] in range(4)


@pytest.mark.parametrize("agent", [each for each in BUILT_IN if each != "sac"])
def test_outputs_explain_the_action_and_move_no_state(untrained, agent):
    folder = untrained(agent, ECHO, {"lstm_size": 8} if agent == "ppo" else {}, stack=2)
    policy, twin = load(folder), load(folder)
    name = "probabilities" if agent in ("ppo", "vtrace") else "q"
    mask = np.array([1, 0, 1, 1])
    for observation in np.random.default_rng(0).uniform(-1, 1, (10, 3)):
        policy.outputs(-observation, 5.0, mask)
        outputs, expected = (each.outputs(observation, 1.0, mask) for each in (policy, twin))
        np.testing.assert_equal(outputs, expected)
        assert {key: each.shape for key, each in outputs.items()} == {name: (4,), "value": ()}
        assert outputs[name][1] == {"q": -np.inf, "probabilities": 0}[name]
        actions = {each.act(observation, 1.0, mask) for each in (policy, twin)}
        assert actions == {outputs[name].argmax()}


def test_samples_follow_the_probabilities(untrained):
    policy = load(untrained("ppo", ECHO, kwargs={"act": "grid"}))
    observations = np.full((4_000, 3), 0.1)
    torch.manual_seed(0)
    actions = policy.act_batch(observations, greedy=False).reshape(-1, 4) - [0, 1, -2, 0]
    counts = [np.bincount(actions[:, at], minlength=n) for at, n in enumerate([2, 3, 4, 2])]
    probabilities = policy.outputs(observations[0])["probabilities"]
    assert np.concatenate(counts) / 4_000 == pytest.approx(probabilities, abs=0.03)
    assert len({policy.act(observations[0], greedy=False).tobytes() for _ in range(20)}) > 1
    assert len({policy.act(observations[0]).tobytes() for _ in range(20)}) == 1


def test_a_mean_and_a_deviation_are_in_the_units_of_the_action(untrained):
    policy = load(untrained("ppo", ECHO, kwargs={"act": "box"}))
    observations = np.full((4_000, 3), 0.1)
    outputs = policy.outputs(observations[0])
    assert outputs["std"] == pytest.approx([2, 1], rel=0.05)  # the first is from 0 to 4
    torch.manual_seed(0)
    actions = policy.act_batch(observations, greedy=False)
    assert np.median(actions, 0) == pytest.approx(outputs["mean"], abs=0.15)
    assert policy.act(observations[0]) == pytest.approx(outputs["mean"])


def test_a_squashed_policy_shows_its_greedy_action_and_the_spread_of_its_samples(untrained):
    policy = load(untrained("sac", "dials:Lamps"))
    observations = np.full((4_000, 4), 0.1)
    outputs = policy.outputs(observations[0])
    torch.manual_seed(0)
    low, middle, high = np.percentile(policy.act_batch(observations, greedy=False), [16, 50, 84])
    assert outputs["mean"] == pytest.approx([middle], abs=0.2)
    assert outputs["std"] == pytest.approx([(high - low) / 2], rel=0.05)
    assert policy.act(observations[0]) == pytest.approx(outputs["mean"])
    assert outputs["value"].shape == ()


@pytest.mark.parametrize("agent", ["ppo", *(slow(each) for each in BUILT_IN if each != "ppo")])
def test_a_value_is_in_the_units_of_the_rewards(untrained, agent):
    env = fitted(agent, "result_envs:Wage")
    folder = untrained(agent, env)
    training = Training(agent, env).train(4_000 if agent == "sac" else 16_000)
    saved = Saved(folder, "latest", ())
    saved.agent.network.load_state_dict(training.agent.network.state_dict())
    values = [seedbed.Policy(saved).outputs(wage, 0.0)["value"] for wage in (0, 1)]
    assert values == pytest.approx([1_000, 3_000], abs=200)


def test_an_agent_without_outputs_says_how_to_get_them(untrained):
    with pytest.raises(seedbed.SettingError, match="ActorCritic has no outputs"):
        load(untrained("own_agent:ActorCritic", "CartPole-v1")).outputs(np.zeros(4))


def test_a_batch_takes_masks_by_row_or_by_component(untrained):
    policy = load(untrained("ppo", ECHO))
    masks, observations = np.eye(4, dtype=bool)[[2, 0, 3]], np.zeros((3, 3))
    for given in (tuple(masks), (masks,)):  # the first as from envs.call("action_masks")
        assert policy.act_batch(observations, masks=given).tolist() == [2, 0, 3]


def test_a_batch_finds_a_mask_in_its_observations(untrained):
    policy = load(untrained("dqn", "result_envs:Forbidden"))
    masks = np.eye(3, dtype=np.int8)[[2, 0, 1]]
    singles = [{"time": 0, "action_mask": mask} for mask in masks]
    assert policy.act_batch({"time": np.zeros(3, int), "action_mask": masks}).tolist() == [2, 0, 1]
    assert policy.act_batch(singles[:2]).tolist() == [
        2,
        0,
    ]  # it remembers nothing, so any N will do
