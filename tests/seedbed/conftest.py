import json
import shutil

import pytest
import torch

import seedbed
from browsers import open_window
from cases import slow
from launching import SUPPORT
from seedbed.cli import main
from seedbed.settings.layers import merged
from seedbed.settings.presets import choose_preset, load_preset
from seedbed.settings.resolve import to_settings
from seedbed.settings.values import build
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.registry import make_group
from seedbed_learner.agents.registry import build_agent
from seedbed_learner.storage.checkpoints import SavedPolicy, write_checked


@pytest.fixture
def command(capsys):
    """`seedbed WORDS` in this process. Gives its JSON, or else all that it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        actual = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return json.loads(printed.out) if "--json" in words and not status else "".join(printed)

    return run


@pytest.fixture(scope="session")
def balanced(tmp_path_factory):
    """A run that has solved CartPole."""
    out = tmp_path_factory.mktemp("balanced")
    return seedbed.train(
        "ppo",
        "CartPole-v1",
        out=out,
        deterministic=True,
        actors=1,
        eval={"episodes": 8, "interval": 20_000},
    ).path


@pytest.fixture
def untrained(tmp_path, monkeypatch):
    """Writes a policy folder whose weights are random, and large enough to vary its actions."""
    monkeypatch.syspath_prepend(SUPPORT.parents[1] / "examples")

    def write(name, env, agent=None, **env_settings):
        given = {"agent": {"name": name, **(agent or {})}, "env": {"id": env, **env_settings}}
        group = make_group(build(EnvConfig, given["env"], "env"), 1)
        group.close()
        preset = load_preset(name, choose_preset(name, env, group.spec))
        settings = to_settings(merged(preset, given), given)
        torch.manual_seed(0)
        network = build_agent(name, settings.agent, group.spec, torch.device("cpu")).network
        for parameter in network.parameters():
            scale = (2 / parameter[0].numel()) ** 0.5 if parameter.dim() > 1 else 0.01
            parameter.data.normal_(0, scale)
        policy = SavedPolicy(settings.to_tree(), group.spec, network.state_dict(), 0, None)
        shutil.rmtree(tmp_path / "policy", ignore_errors=True)
        write_checked(tmp_path / "policy", policy.to_files(), tmp_path / "partial")
        return tmp_path / "policy"

    return write


@pytest.fixture
def color_scheme():
    """The browser's. A test asks for "dark" by parametrizing this name."""
    return "light"


@pytest.fixture
def page_faults():
    """The errors and foreign requests of the browser's pages. Any left at the end fail the test."""
    faults = []
    yield faults
    assert faults == []


@pytest.fixture(params=["chromium", slow("firefox")])
def browser(request, color_scheme, page_faults):
    """A headless window. It is not shared, since asyncio cannot run while Playwright is open."""
    with open_window(request.param, color_scheme, page_faults) as window:
        yield window
