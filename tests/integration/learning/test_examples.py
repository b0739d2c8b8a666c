"""The examples learn, with the commands that their docstrings give."""

import ast
import math
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cases import slow
from launching import summary

EXAMPLES = Path(__file__).parents[3] / "examples"


def documented_command(example, index):
    text = ast.get_docstring(ast.parse((EXAMPLES / example).read_text()))
    return [shlex.split(line) for line in text.splitlines() if "seedbed train" in line][index]


def run_example(words, folder, out):
    done = subprocess.run(
        [sys.executable, "-P", "-m", *words, f"--out={out}"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return summary(out)


@pytest.mark.parametrize(
    ("example", "index", "folder", "target"),
    [
        # An untrained greedy policy lasts 10 steps of CartPole, or with luck about 100.
        slow("own_torso.py", 0, EXAMPLES, 300),
        slow("own_agent.py", 0, EXAMPLES, 300),
        slow("own_loss.py", 0, EXAMPLES.parent, 475),
        slow("pqn.py", 0, EXAMPLES.parent, 475),
        ("own_env.py", 0, EXAMPLES.parent, 1),
        slow("own_env.py", 1, EXAMPLES.parent, 1),
        slow("bit_flip.py", 0, EXAMPLES.parent, -4.5),
    ],
    ids=["torso", "agent", "loss", "pqn", "function", "registered", "hindsight"],
)
def test_an_example_learns(tmp_path, example, index, folder, target):
    words = [*documented_command(example, index), f"--target-return={target}", "--seconds=120"]
    assert run_example(words, folder, tmp_path)["stop_reason"] == "target_return"


@pytest.mark.slow
def test_the_doom_example_trains_the_impala_network_and_leaves_no_litter(tmp_path, out):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    command = re.search("seedbed train .*", (EXAMPLES / "vizdoom.toml").read_text())[0]
    small = "--envs 2 --steps 100 --agent.batch-size 1 --agent.unroll-length 8"
    result = run_example(shlex.split(f"{command} {small}"), tmp_path, out)
    assert result["updates"] >= 3
    assert math.isfinite(result["agent/loss"])
    assert result["frames"] == 4 * result["steps"]
    assert 'torso = "impala"' in (out / "config.toml").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"examples", "run"}


@pytest.mark.slow
def test_the_text_game_is_won(tmp_path, out, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    words = [*documented_command("text_world.py", 0), "--deterministic"]
    assert run_example(words, EXAMPLES.parent, out)["stop_reason"] == "target_return"
