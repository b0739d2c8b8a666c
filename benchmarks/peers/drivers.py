"""Runs each peer's driver on a workload, with the fastest settings that we found for it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT

HERE = Path(__file__).parent
# A malloc that keeps freed memory, as Seedbed's does.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": "2000000000", "MALLOC_MMAP_THRESHOLD_": "2000000000"}
# Ray would otherwise look for its own address on the network.
_LOOPBACK_ONLY = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && "$@"', "-")


@dataclass(frozen=True)
class Peer:
    title: str
    driver: str
    arguments: dict[str, str]  # by workload
    wrapper: tuple[str, ...] = ()


# By the name of each one's environment in .peers.
PEERS = {
    "sb3": Peer(
        "Stable-Baselines3",
        "sb3.py",
        {
            "w1": "--threads 2 --vec native",
            "w2": "--threads 2 --vec native",
            "w3": "",
            "w4": "--envs 1024 --batch 4096 --vec native",
            "w5": "--threads 2",
        },
    ),
    "sbx": Peer("SBX", "sbx_run.py", {"w5": ""}),
    "sample-factory": Peer(
        "Sample Factory", "sample_factory_run.py", {"w2": "", "w3": "", "w4": ""}
    ),
    "rllib": Peer(
        "RLlib",
        "rllib.py",
        {"w1": "--runners 0 --threads 2", "w2": "", "w4": "--envs 64 --rollout 64 --batch 4096"},
        _LOOPBACK_ONLY,
    ),
    "rl-games": Peer(
        "rl-games",
        "rl_games_run.py",
        {
            "w2": "--threads 2 --envs 32",
            "w3": "--envs 8",
            "w4": "--threads 2 --envs 4096 --batch 4096",
        },
    ),
    "torchrl": Peer(
        "TorchRL",
        "torchrl_run.py",
        {
            "w1": "--threads 2 --batch 32",
            "w2": "--threads 2 --envs 32",
            "w3": "--envs 8",
            "w4": "--threads 2 --envs 4096 --batch 4096",
        },
    ),
}


def run_peer(name: str, workload: str, seconds: float, warmup: float, seed: int) -> float:
    """Steady steps/s or, on W3, the seconds from launch; infinite if it was never solved."""
    peer = PEERS[name]
    command = [*peer.wrapper, ROOT / ".peers" / name / "bin" / "python", HERE / peer.driver]
    command += [workload, *peer.arguments[workload].split()]
    command += [f"--seconds={seconds}", f"--warmup={warmup}", f"--seed={seed}"]
    variables = os.environ | (_MALLOC if workload in ("w1", "w2", "w5") else {})
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{ended.stderr}")
    result = json.loads([line for line in ended.stdout.splitlines() if line.startswith("{")][-1])
    if workload == "w3":
        return result["wall_s"] if result["solved"] else float("inf")
    return result["steps_per_s"]
