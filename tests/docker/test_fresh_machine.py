"""The README's two commands, as an ordinary user of a Debian with only Python, make and git."""

import re
from pathlib import Path

import pytest

from docker_engine import call, docker
from docker_images import base_image, derive
from programs import require_program

ROOT = Path(__file__).parents[2]
CLONE = "/home/user/seedbed"
INSTALL = "apt-get update && apt-get install --yes --no-install-recommends"


class Machine:
    """A container with a fresh clone of the last commit."""

    def __init__(self, project, image, folder):
        self.container = project.start("fresh", image, "sleep", "infinity", network="bridge")
        call("git", "-C", ROOT, "bundle", "create", folder / "bundle", "HEAD")
        (folder / "bundle").chmod(0o644)
        docker("cp", folder / "bundle", f"{self.container}:/bundle")
        self.run(f"git clone /bundle {CLONE}", folder="/")

    def run(self, line, user="user", folder=CLONE, status=0):
        words = ["exec", f"--user={user}", f"--workdir={folder}", self.container, "nice", "sh"]
        result = call(require_program("docker"), *words, "-c", f"exec 2>&1; {line}", check=False)
        assert result.returncode == status, result.stdout[-30_000:]
        return result.stdout

    def received_megabytes(self):
        return int(self.run("cat /sys/class/net/eth0/statistics/rx_bytes")) / 1e6


@pytest.fixture(scope="module")
def without_venv():
    steps = f"RUN {INSTALL} python3 make git && useradd --create-home user"
    return derive("fresh-without-venv", base_image("debian"), steps)


@pytest.fixture
def machine(project, without_venv, tmp_path):
    return Machine(project, derive("fresh", without_venv, f"RUN {INSTALL} python3-venv"), tmp_path)


@pytest.mark.timeout(7_200)
def test_make_train_and_make_test_pass(machine):
    for target, expected in (
        ("train", r"Stopped \(target_return\)"),
        ("test", r"Qt 5 is not installed: .*: \.ci/install-programs\s+=+ \d+ passed, \d+ skipped"),
    ):
        before = machine.received_megabytes()
        output = machine.run(f"make {target}")
        print(output[-3_000:], f"make {target}: {machine.received_megabytes() - before:,.0f} MB in")
        print(machine.run("du --summarize --block-size=MB .venv"))
        assert re.search(expected, output, re.DOTALL)
    assert machine.run("git status --porcelain; ls -A ~/.local/state/seedbed 2>&- || true") == ""


def test_without_venv_its_package_is_named_and_the_next_try_works(project, without_venv, tmp_path):
    machine = Machine(project, without_venv, tmp_path)
    package = re.search(r"apt-get install (\S+)", machine.run("make train", status=2))[1]
    machine.run("test ! -e .venv")
    machine.run("python3 -m venv .venv", status=1)  # leaves half an environment
    machine.run(f"{INSTALL} {package}", user="root")
    machine.run("make .venv/bin/pip && .venv/bin/pip --version")


def test_the_one_command_installs_the_programs(machine):
    machine.run(f"{INSTALL} sudo && echo 'user ALL=NOPASSWD: ALL' > /etc/sudoers.d/user", "root")
    machine.run(".ci/install-programs --slow")
    machine.run(
        "PATH=$PATH:.peers/programs/bin && docker-compose config --quiet && promtool --version "
        "&& prometheus --version && chromium --version && clang-19 --version && opt-19 --version "
        "&& lli-19 --version && csmith --version && /sbin/ldconfig -p | grep libQt5Gui "
        "&& firefox-esr --version"
    )
    assert machine.run("find . ! -user user") == ""
