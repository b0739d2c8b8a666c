"""Replays the Dockerfile's steps into clean virtual environments, in place of building it."""

import os
import re
import shutil
import subprocess
import venv

import pytest

from compose_stack import ROOT
from launching import summary

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1_800)]


def steps_of(dockerfile, stage):
    """Its instructions, after those of the stage that it starts from."""
    pattern = rf"^FROM (\S+) AS {stage}\n(.*?)(?=^FROM|\Z)"
    parent, body = re.search(pattern, dockerfile, re.M | re.S).groups()
    earlier = [] if ":" in parent else steps_of(dockerfile, parent)
    return earlier + re.findall(r"^([A-Z]+) (.*)", body, re.M)


def copy(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        leave_out = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, destination, ignore=leave_out, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)


def build_context(folder):
    first, *allowed, last = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.M)
    assert (first, last) == ("*", "**/__pycache__")
    for name in (line.removeprefix("!") for line in allowed):
        copy(ROOT / name, folder / name)
    return folder


def replay(build, context, folder):
    """Returns the folder of the image's programs."""
    venv.create(folder / "venv", with_pip=True)
    scripts, work = folder / "venv" / "bin", folder / "work"
    work.mkdir()
    variables = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    for instruction, text in steps_of((ROOT / build["dockerfile"]).read_text(), build["target"]):
        if instruction == "ARG":
            name, _, default = text.partition("=")
            variables[name] = build["args"].get(name, default.strip('"'))
        elif instruction == "COPY":
            source, destination = text.split()
            assert destination == "./"
            copy(context / source, work / os.path.basename(source))
        elif instruction == "RUN" and not text.startswith("useradd"):
            assert text.startswith(("pip ", "python ")), "this step could change the machine"
            subprocess.run(["sh", "-c", text], cwd=work, env=variables, check=True)
        else:
            assert instruction in ("RUN", "ENV", "WORKDIR", "USER", "CMD")
    shutil.rmtree(work)  # what was installed must not lean on it
    return scripts


def installed(scripts):
    listing = subprocess.check_output([scripts / "pip", "list", "--format=freeze"], text=True)
    return {line.partition("==")[0].lower().replace("_", "-") for line in listing.split()}


def test_the_images_train_atari_and_the_actors_has_no_torch(stack, tmp_path):
    # With the GPU file's build arguments, torch comes from wherever pip is set up to look.
    stack.configure("gpu", flags="--steps 1000 --replay.min-size 500", actors=1, packages="six")
    context = build_context(tmp_path / "context")
    for name in ("actor", "learner"):
        stack.scripts[name] = replay(stack.services[name]["build"], context, tmp_path / name)
    assert installed(stack.scripts["actor"]) & {"six", "torch"} == {"six"}
    assert installed(stack.scripts["learner"]) >= {"six", "torch"}
    subprocess.run([stack.scripts["learner"] / "pip", "check"], check=True)

    learner = stack.start("learner")
    learner.address()
    assert stack.is_healthy("learner")
    stack.start("actor").wait()
    learner.wait()
    assert summary(stack.volume("runs") / "dqn/ALE/Pong-v5")["updates"] > 0
