"""Runs Seedbed on a workload, and finds where its CPU time goes (Linux only)."""

import json
import tempfile
import time
import tomllib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import ROOT
from benchmarks.common import cpu_time, processes


@dataclass
class Turn:
    figure: float  # steady steps/s or, on W3, the seconds from launch to exit
    samples_per_step: float
    microseconds: dict[str, float] = field(default_factory=dict)  # of CPU, for one step, by part


def run_seedbed(workload: str, seconds: float, warmup: float, seed: int) -> Turn:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = [
            "train",
            f"--config={ROOT}/benchmarks/{workload}.toml",
            f"--seed={seed}",
            "--device=cpu",
        ]
        words += [f"--out={folder / 'run'}"]
        if workload == "w3":
            return _solve(words, folder, seconds)
        with processes.running(*words, "--seconds=1e6", log=folder / "learner.log") as learner:
            return _steady(workload, learner, folder, seconds, warmup)


def _solve(words: list[str], folder: Path, seconds: float) -> Turn:
    launched = time.monotonic()
    with processes.running(*words, f"--seconds={seconds}", log=folder / "learner.log") as learner:
        if learner.wait():
            processes.require_alive(learner, folder)
        taken = time.monotonic() - launched
    summary = json.loads((folder / "run" / "summary.json").read_text())
    is_solved = summary["stop_reason"] == "target_return"
    return Turn(taken if is_solved else float("inf"), summary["samples"] / summary["steps"])


def _steady(
    workload: str, learner: psutil.Process, folder: Path, seconds: float, warmup: float
) -> Turn:
    def measured_after(wait: float) -> tuple[dict, Counter]:
        time.sleep(max(0, wait - 0.5))  # the next line is half a second away, on average
        return processes.measure(learner, folder), cpu_time.cpu_seconds(learner)

    # The first group plays while the second still loads its ROMs, for longer than a warm-up.
    config = tomllib.loads((ROOT / "benchmarks" / f"{workload}.toml").read_text())
    while processes.measure(learner, folder)["lanes"] < config["envs"]:
        pass
    first, before = measured_after(warmup)
    last, after = measured_after(seconds)
    steps = last["steps"] - first["steps"]
    samples = last["samples"] - first["samples"]
    trained = samples / config.get("replay", {}).get("samples_per_step", 1)
    return Turn(
        # Steps that only lengthened the queue have not had their work done.
        min(steps, trained) / (last["seconds"] - first["seconds"]),
        samples / steps,
        {part: (after[part] - before[part]) / steps * 1e6 for part in after},
    )
