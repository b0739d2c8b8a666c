"""Python objects as the environment, the agent and the torso."""

import functools
import importlib.util
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from torch import nn

import seedbed
from launching import SUPPORT, summary
from seedbed.objects import may_stand_for, with_named_objects
from seedbed.settings.layers import merged
from seedbed.settings.starting_policy import inherited_settings
from seedbed_actor.envs.building import SecondCopyError
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.registry import make_group
from seedbed_actor.pool import ActorError
from seedbed_actor.probe import Probe

slow = pytest.mark.slow


def run_script(case, **settings):
    words = [SUPPORT / "object_script.py", case, json.dumps(settings, default=str)]
    ended = subprocess.run([sys.executable, "-P", *words], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def name_of(env):
    return with_named_objects({"env": {"id": env}})["env"]["id"]


def test_local_objects_train_and_leave_only_their_names(out):
    reward = 5.0

    class Torso(nn.Linear):
        def __init__(self, shape):
            super().__init__(shape[0], 7)

    def scaled(env):
        return gymnasium.wrappers.TransformReward(env, lambda _: reward)

    env = {"id": lambda: gymnasium.make("CartPole-v1", max_episode_steps=2), "wrappers": [scaled]}
    run = seedbed.train({"name": "dqn", "torso": Torso}, env, steps=200, envs=4, out=out)
    assert run.summary["mean_return"] == run.summary["eval_return"] == 10
    assert 'id = "<python>:make_env"' in (out / "config.toml").read_text()
    sent = name_of(env["id"]).pickled.encode()[:40]
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert not any(sign in file.read_bytes() for sign in (b"cloudpickle", sent)), file

    policy = seedbed.load(out)
    played = policy.make_env()
    assert played.step(policy.act(played.reset(seed=0)[0]))[1] == reward
    with pytest.raises(seedbed.SettingError, match="define Torso in a module and pass --allow"):
        seedbed.load(out.rename("moved"))


def test_a_lambda_does_not_inherit_the_arguments_of_another():
    env = {"id": "<python>:make_env", "kwargs": {"size": 4}, "max_episode_steps": "none"}
    stored = {"agent": {"name": "dqn"}, "env": env, "eval": {}, "envs": 4, "steps": 10}
    policy, other = SimpleNamespace(settings=stored), {"id": name_of(lambda size=9: None)}
    with pytest.raises(seedbed.SettingError, match=r"Give env\.kwargs too"):
        inherited_settings(policy, {"env": other}, ())
    given = {"env": other | {"kwargs": {}}}
    assert merged(inherited_settings(policy, given, ()), given)["env"]["kwargs"] == {}


def test_instances_are_refused_with_what_to_pass():
    with pytest.raises(seedbed.SettingError, match=r"function.*lambda: gymnasium.make\('CartPole"):
        seedbed.train("dqn", gymnasium.make("CartPole-v1"))
    with pytest.raises(seedbed.SettingError, match="pass Linear itself"):
        seedbed.train({"name": "dqn", "torso": nn.Linear(1, 1)}, "CartPole-v1")
    with pytest.raises(seedbed.SettingError, match="an id, a class or a function, not 3"):
        seedbed.train("dqn", 3)
    lock = threading.Lock()
    with pytest.raises(seedbed.SettingError, match=r"cannot be sent to other processes.*lock"):
        seedbed.start("dqn", lambda: lock)


def test_no_two_copies_are_one_instance():
    env = gymnasium.make("CartPole-v1")
    config = EnvConfig(name_of(lambda: gymnasium.wrappers.TimeLimit(env, 50)))
    with pytest.raises(SecondCopyError, match="returns the same environment each time"):
        make_group(config, 2)
    training = make_group(config, 1)
    with pytest.raises(SecondCopyError):
        make_group(config, 1)
    training.close()
    make_group(config, 1).close()


@slow
def test_a_function_that_returns_one_instance_trains_only_as_one_copy(out):
    env = gymnasium.make("CartPole-v1")
    with pytest.raises((ActorError, seedbed.SettingError), match="not `lambda: env`"):
        seedbed.train("dqn", lambda: env, steps=100, envs=2, actors=1, out=out)
    run = seedbed.train("dqn", lambda: env, steps=100, envs=1, out=out.with_name("one"))
    assert run.summary["steps"] >= 100
    assert any("There is no evaluation" in warning for warning in run.summary["warnings"])


def test_names(monkeypatch):
    from gymnasium.envs.classic_control import CartPoleEnv

    assert name_of(CartPoleEnv) == "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    assert name_of(functools.partial(CartPoleEnv)) == "<python>:make_env"
    assert name_of("CartPole-v1") == "CartPole-v1"
    entry_point = gymnasium.spec("CartPole-v1").entry_point
    short = gymnasium.envs.registration.EnvSpec("Short-v0", entry_point)
    monkeypatch.setitem(gymnasium.registry, "Short-v0", short)
    assert name_of("Short-v0") == "<python>:Short-v0"
    assert name_of("Short").value is short
    assert with_named_objects({"agent": {"name": seedbed.agents.PPO}})["agent"]["name"] == "ppo"

    assert may_stand_for("mine:Maze", "<python>:Maze")
    assert may_stand_for("<python>:Maze", "<python>:make_env")
    assert not may_stand_for("<python>:Cave", "<python>:Maze")
    assert not may_stand_for("CartPole-v1", "<python>:Maze")


@slow
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v0"])  # Gymnasium has, and has dropped
def test_a_function_finds_a_standard_id_as_its_program_registered_it(env_id, monkeypatch):
    anew = gymnasium.envs.registration.EnvSpec(env_id, gymnasium.spec("Acrobot-v1").entry_point)
    monkeypatch.setitem(gymnasium.registry, env_id, anew)
    with Probe(EnvConfig(name_of(lambda: gymnasium.make(env_id)))) as probe:
        assert probe.result().actions.choices == (3,)


@slow
@pytest.mark.parametrize("limit", [500, 1_000])
def test_a_standard_id_with_other_arguments_is_warned_of(limit, monkeypatch):
    monkeypatch.setattr(gymnasium.spec("CartPole-v1"), "max_episode_steps", limit)
    with Probe(EnvConfig(name_of("CartPole-v1"))) as probe:
        probe.result()
    assert ("changed_standard" in probe.warnings) == (limit != 500)


@slow
def test_a_module_that_no_other_process_can_import_goes_whole(tmp_path, monkeypatch):
    file = tmp_path / "elsewhere" / "file.py"
    file.parent.mkdir()
    file.write_text("import gymnasium\ndef make(): return gymnasium.make('Acrobot-v1')")
    spec = importlib.util.spec_from_file_location("loaded_by_path", file)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    with Probe(EnvConfig(name_of(module.make))) as probe:
        assert probe.result().actions.size == 3


@slow
@pytest.mark.parametrize(
    ("case", "name", "reward"), [("lambda", "make_env", 2), ("id", "Pays-v0", 3)]
)
def test_a_scripts_environment_is_needed_only_to_play_it(case, name, reward, out, start):
    run_script(case, out=out)
    assert summary(out)["mean_return"] == summary(out)["eval_return"] == reward
    policy = seedbed.load(out)
    assert policy.act(np.zeros(2, np.float32)) in (0, 1)
    with pytest.raises(seedbed.SettingError, match=f"{name} in a module"):
        policy.make_env()
    for command in ("eval", "resume"):
        assert f"{name} in a module and pass --allow-module" in start(command, out).wait(2)

    run_script(case, out=out, resume=True, steps=400)
    assert (summary(out)["restarts"], summary(out)["eval_return"]) == (1, reward)
    if case == "id":
        assert "Mean return 3.00" in start("eval", out, "--allow-module=object_script").wait()
    start("resume", out, "--steps=600", "--env.id=object_script:Pays").wait()
    assert (summary(out)["restarts"], summary(out)["eval_return"]) == (2, 1)


@slow
@pytest.mark.parametrize("learners", [1, 2])
def test_a_scripts_classes_are_found_again_in_an_allowed_module(out, start, learners):
    run_script("classes", out=out, learners=learners, actors=learners)
    assert summary(out)["agent/mark"] == 1
    assert "define Marked in a module" in start("eval", out).wait(2)
    allowed = "--allow-module=object_script"
    assert "Mean return 1.00" in start("eval", out, allowed).wait()
    start("resume", out, "--steps=600", allowed).wait()
    assert summary(out)["steps"] >= 600
    start(
        "train", "--start-from", out, "--steps=100", "--out", out.with_name("new"), allowed
    ).wait()


@slow
def test_an_actor_of_another_program_is_told_why_it_cannot_join(out, start, free_address):
    job = seedbed.start(
        "dqn", lambda: gymnasium.make("CartPole-v1"), steps=10**9, out=out, listen=free_address
    )
    try:
        assert "is a Python object" in start("actor", "--learner", free_address).wait(2)
    finally:
        job.stop()
        job.wait()
