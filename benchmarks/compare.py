"""Runs Seedbed and a peer in turn on a workload, and prints their medians and the ratio."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parent / ".peers" / "sb3" / "bin" / "python"
WARMUP_SECONDS = 6

# Stable-Baselines3 at its fastest: native vector environments, and a malloc that keeps its memory.
PEER_ARGUMENTS = {"w1": ["--threads", "2", "--vec", "native"]}
PEER_VARIABLES = {"MALLOC_TRIM_THRESHOLD_": "2000000000", "MALLOC_MMAP_THRESHOLD_": "2000000000"}


def run_peer(workload: str, seconds: float, seed: int) -> dict[str, float]:
    command = [PEER_PYTHON, HERE / "sb3.py", workload, *PEER_ARGUMENTS[workload]]
    command += [f"--seconds={seconds}", f"--warmup={WARMUP_SECONDS}", f"--seed={seed}"]
    result = json.loads(_output(command, os.environ | PEER_VARIABLES).splitlines()[-1])
    return {"steps/s": result["steps_per_s"]}


def run_seedbed(workload: str, seconds: float, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "seedbed", "train", f"--config={HERE / workload}.toml"]
        command += [f"--seconds={WARMUP_SECONDS + seconds}", f"--seed={seed}", f"--out={folder}"]
        _output([*command, "--device=cpu"], dict(os.environ))
        lines = [
            json.loads(line) for line in Path(folder, "progress.jsonl").read_text().splitlines()
        ]
    first, last = next(line for line in lines if line["seconds"] >= WARMUP_SECONDS), lines[-1]
    steps = last["steps"] - first["steps"]
    figures = {
        "steps/s": steps / (last["seconds"] - first["seconds"]),
        "samples/step": (last["samples"] - first["samples"]) / steps,
    }
    if last["replay_size"]:
        figures["replay bytes/step"] = last["replay_bytes"] / last["replay_size"]
    return figures


def _output(command: list, variables: dict[str, str]) -> str:
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=PEER_ARGUMENTS, default=PEER_ARGUMENTS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=40, help="the timed window of each turn")
    args = parser.parse_args()
    sides = {"Stable-Baselines3, tuned": run_peer, "Seedbed": run_seedbed}
    for workload in args.workloads:
        turns: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
        for turn in range(args.turns):
            for side, run in sides.items():
                turns[side].append(run(workload, args.seconds, turn))
                print(workload, side, turns[side][-1], file=sys.stderr)
        for side, results in turns.items():
            for figure in results[0]:
                values = [result[figure] for result in results]
                spread = f"{min(values):,.2f} to {max(values):,.2f}"
                median = statistics.median(values)
                print(f"{workload}  {side:<26}{figure:<19}{median:>12,.2f}  ({spread})")
        peer, ours = (
            statistics.median(result["steps/s"] for result in turns[side]) for side in sides
        )
        print(f"{workload}  ratio of medians: {ours / peer:.2f}")


if __name__ == "__main__":
    main()
