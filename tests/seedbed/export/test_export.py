"""Exported models against the policies that they came from."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces

import seedbed
from cases import slow
from launching import SUPPORT
from seedbed_actor.envs.building import adapt
from seedbed_actor.envs.config import EnvConfig
from seedbed_learner.agents.registry import BUILT_IN
from seedbed_protos.rows import MID

OBSERVATIONS = 1_000
MODULES = ("result_envs", "own_env", "own_agent", "own_torso")
DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
MEMORY = ["previous_action", "previous_reward", "state"]


class Model:
    """Plays as `Policy` does, with onnxruntime and NumPy alone."""

    def __init__(self, path, action_space):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        is_discrete = isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete)
        self.first_action = action_space.start if is_discrete else np.zeros(action_space.shape)
        self.seats, self.fed = {}, []

    def act(self, turn):
        given = self.seats.get(turn.seat) or {"previous_action": self.first_action}
        given["previous_reward"] = turn.reward if turn.seat in self.seats else 0
        holder = turn.info if "action_mask" in turn.info else turn.observation
        feed = {}
        for name, kind in self.inputs.items():
            if name.startswith("observation"):
                value = pick(turn.observation, name)
            else:
                value = (
                    holder["action_mask"]
                    if name == "mask"
                    else given.get(name, np.zeros(kind.shape[1:]))
                )
            feed[name] = np.array([value], DTYPES.get(kind.type, kind.type[7:-1]))
        action, *state = (output[0] for output in self.session.run(None, feed))
        self.seats[turn.seat] = {"previous_action": action, "state": state and state[0]}
        self.fed.append(feed)
        return action


def pick(observation, name):
    for key in name.split(".")[1:]:
        observation = observation[int(key) if key.isdecimal() else key]
    return observation["observation"] if isinstance(observation, dict) else observation


def compare(command, folder, least_actions=2):
    """Exports, plays both on the same real episodes, and returns the model's input names."""
    command("export", folder, "--out=model.onnx", f"--allow-module={','.join(MODULES)}")
    policy = seedbed.load(folder, allow_modules=MODULES)
    table = adapt(EnvConfig(), policy.make_env())
    model, turns, expected, actual = Model("model.onnx", table.action_space), [], [], []
    while len(expected) < OBSERVATIONS:
        if not turns:
            turns = table.start(len(expected))
            policy.reset()
            model.seats.clear()
        (turn,) = turns
        expected.append(
            policy.act(turn.observation, turn.reward, turn.info.get("action_mask"), turn.seat)
        )
        actual.append(model.act(turn))
        turns = [turn for turn in table.play(expected[-1:]) if turn.kind == MID]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert len(np.unique(expected, axis=0)) >= least_actions
    batch = {name: np.concatenate([feed[name] for feed in model.fed[:50]]) for name in model.inputs}
    np.testing.assert_allclose(model.session.run(["action"], batch)[0], expected[:50], atol=1e-4)
    return list(model.inputs)


@pytest.mark.parametrize("agent", [slow(agent) for agent in BUILT_IN])
def test_each_trained_agent_agrees(command, out, agent):
    env, steps = ("Pendulum-v1", 2_000) if agent == "sac" else ("CartPole-v1", 6_000)
    seedbed.train(agent, env, steps=steps, deterministic=True, actors=1, out=out)
    assert compare(command, out) == ["observation", *MEMORY * (agent == "r2d2")]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("agent", [slow(agent) for agent in BUILT_IN if agent != "sac"])
def test_each_agents_atari_network_agrees(command, untrained, agent):
    policy = untrained(agent, "ALE/Assault-v5", max_episode_steps=300)
    assert compare(command, policy, least_actions=1)[-1] == "state"


@pytest.mark.slow
def test_the_pooled_torso_agrees(command, untrained):
    policy = untrained("dqn", "ALE/Assault-v5", {"torso": "pooled"}, image_size=[42, 50])
    assert compare(command, policy, least_actions=1)[-1] == "state"


@pytest.mark.slow
def test_the_shipped_pong_policy_agrees_and_scores_on_a_bare_emulator(command):
    assert compare(command, SUPPORT.parents[1] / "policies" / "pong") == ["observation", "state"]
    model = onnxruntime.InferenceSession("model.onnx")
    arguments = json.loads(model.get_modelmeta().custom_metadata_map["seedbed.atari"])
    env, score = AtariVectorEnv(num_envs=1, **arguments), 0
    state = np.zeros((1, model.get_inputs()[1].shape[1]), np.float32)
    observation, _ = env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        action, state = model.run(None, {"observation": observation, "state": state})
        observation, [reward], [terminated], [truncated], _ = env.step(action)
        score += reward
    assert score >= 10


@pytest.mark.slow
def test_a_recurrent_masked_policy_agrees_in_every_seat(command, untrained):
    policy = untrained("r2d2", "seedbed/Hanabi-v0")
    assert compare(command, policy) == ["observation", "mask", *MEMORY]


@pytest.mark.parametrize(
    ("observe", "act", "settings"),
    [
        ("mixed", "grid", {"stack": 2}),
        slow("mixed", "masked", {"image_size": [7, 7]}),
        slow("category", "offset", {"stack": 3}),
        slow("vector", "box", {}),
    ],
)
def test_a_model_takes_and_gives_the_environments_own_spaces(
    command, untrained, observe, act, settings
):
    kwargs = {"observe": observe, "act": act}
    policy = untrained("ppo", "result_envs:Echo", {"lstm_size": 8}, kwargs=kwargs, **settings)
    assert compare(command, policy)[-3:] == MEMORY


@pytest.mark.slow
def test_a_squashed_policy_agrees_on_a_dict_with_an_image(command, untrained):
    policy = untrained("sac", "result_envs:Echo", kwargs={"observe": "mixed", "act": "bounded"})
    assert all(name.startswith("observation.") for name in compare(command, policy))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [("own_agent:ActorCritic", {}), ("dqn", {"torso": "own_torso:ResidualTorso"})],
)
def test_a_users_own_code_is_exported_only_if_allowed(command, untrained, agent, settings):
    policy = untrained(agent, "CartPole-v1", settings)
    assert "--allow-module own_" in command("export", policy, "--out=model.onnx", status=2)
    assert compare(command, policy, least_actions=1) == ["observation"]


@pytest.mark.parametrize(
    ("agent", "act", "names"),
    [
        ("dqn", "masked", "value,q"),
        *(slow(agent, "masked", "q,value") for agent in ("rainbow", "btr", "r2d2", "pqn:PQN")),
        slow("vtrace", "grid", "probabilities,value"),
        slow("ppo", "box", "std,mean,value"),
        slow("sac", "bounded", "std,mean,value"),
    ],
)
def test_a_model_gives_the_outputs_that_are_asked_for(command, untrained, agent, act, names):
    folder = untrained(agent, "result_envs:Echo", kwargs={"act": act}, stack=2)
    command("export", folder, "--out=model.onnx", f"--outputs={names}", "--allow-module=pqn")
    policy = seedbed.load(folder, allow_modules=[*MODULES, "pqn"])
    table = adapt(EnvConfig(), policy.make_env())
    model, (turn,), expected = Model("model.onnx", table.action_space), table.start(0), []
    outputs = [each.name for each in model.session.get_outputs()]
    assert outputs == ["action", "next_state", *names.split(",")]
    for _ in range(5):
        seen = turn.observation, turn.reward, turn.info.get("action_mask")
        expected.append(policy.outputs(*seen))
        model.act(turn)
        (turn,) = table.play([policy.act(*seen)])
    batch = {name: np.concatenate([feed[name] for feed in model.fed]) for name in model.inputs}
    for name, actual in zip(outputs[2:], model.session.run(outputs[2:], batch), strict=True):
        np.testing.assert_allclose(actual, [each[name] for each in expected], rtol=1e-3, atol=1e-4)


def test_an_output_that_a_policy_lacks_is_refused(command, untrained):
    folder = untrained("ppo", "CartPole-v1")
    printed = command("export", folder, "--out=model.onnx", "--outputs=q", status=2)
    assert "no output 'q'. --outputs takes probabilities, value." in printed
    assert "is for --out FILE.onnx" in command("export", folder, "--out=a", "--outputs=q", status=2)


def test_a_model_is_one_file_that_needs_no_seedbed(command, balanced, tmp_path):
    assert "observation float32 [batch, 4]" in command("export", balanced, "--out=a/model.onnx")
    (path,) = (tmp_path / "a").iterdir()
    assert b"seedbed_learner" not in path.read_bytes()  # as in a stack trace
    script = f"""
import sys
sys.modules.update(seedbed=None, torch=None)
import numpy, onnxruntime
model = onnxruntime.InferenceSession({str(path)!r})
tilted = numpy.float32([[0, 0, -0.1, -1], [0, 0, 0.1, 1]])
print(model.run(None, {{"observation": tilted}})[0].tolist())
print(model.get_modelmeta().custom_metadata_map["seedbed.env"])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert printed[0] == "[0, 1]"
    assert json.loads(printed[1])["id"] == "CartPole-v1"
