"""examples/optuna_search.py"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from launching import SUPPORT, summary


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_it_prunes_and_finds_settings_that_learn():
    example = SUPPORT.parents[1] / "examples" / "optuna_search.py"
    done = subprocess.run([sys.executable, example, "6"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"The best return is ([\d.]+)", done.stdout)[1]) > 200
    assert {summary(run)["stop_reason"] for run in Path("runs").iterdir()} == {"steps", "callback"}
