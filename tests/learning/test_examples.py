"""The examples learn, with the commands that their docstrings give."""

import ast
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from launching import summary

EXAMPLES = Path(__file__).parents[2] / "examples"


def documented_command(example, index):
    text = ast.get_docstring(ast.parse((EXAMPLES / example).read_text()))
    return [shlex.split(line) for line in text.splitlines() if "seedbed train" in line][index]


@pytest.mark.parametrize(
    ("example", "index", "folder", "target"),
    [
        # An untrained greedy policy lasts 10 steps of CartPole, or with luck about 100.
        ("own_torso.py", 0, EXAMPLES, 300),
        ("own_agent.py", 0, EXAMPLES, 300),
        ("own_env.py", 0, EXAMPLES.parent, 1),
        pytest.param("own_env.py", 1, EXAMPLES.parent, 1, marks=pytest.mark.slow),
    ],
    ids=["torso", "agent", "function", "registered"],
)
def test_an_example_learns(tmp_path, example, index, folder, target):
    words = [*documented_command(example, index), f"--target-return={target}", "--seconds=120"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", *words, f"--out={tmp_path}"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert summary(tmp_path)["stop_reason"] == "target_return"
