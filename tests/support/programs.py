"""Finds the programs, other than Python's, that tests need."""

import os
import shutil
from pathlib import Path

import pytest

_INSTALLED_BY_CI = Path(__file__).parents[2] / ".peers" / "programs" / "bin"


def require_program(name):
    """Its path. Without it a test is skipped, except in CI, where that would hide the test."""
    if path := shutil.which(name, path=f"{_INSTALLED_BY_CI}{os.pathsep}{os.environ['PATH']}"):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{name} is not installed; on Debian, .ci/install-programs installs it")
