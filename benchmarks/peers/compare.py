"""Runs Seedbed and its peers in turn on each workload, and prints medians, spreads and ratios."""

import argparse
import sys
from statistics import median

from benchmarks.common.figures import spread
from benchmarks.peers.drivers import PEERS, run_peer
from benchmarks.peers.workloads import Turn, run_seedbed

# Times as fast as the fastest peer, or as the one in RIVALS.
TARGETS = {"w1": 1.5, "w2": 1.35, "w3": 2.0, "w4": 3.0, "w5": 1.5}
RIVALS = {"w5": "sb3"}
WARMUP_SECONDS = 6
SOLVING_SECONDS = 90


def compare(workload: str, args: argparse.Namespace) -> None:
    is_solving = workload == "w3"
    seconds, turns = (SOLVING_SECONDS, args.seeds) if is_solving else (args.seconds, args.turns)
    peers: dict[str, list[float]] = {
        name: [] for name in args.peers if workload in PEERS[name].arguments
    }
    ours: list[Turn] = []

    def rival() -> str:
        if RIVALS.get(workload) in peers:
            return RIVALS[workload]
        return (min if is_solving else max)(peers, key=lambda name: median(peers[name]))

    for seed in range(turns):
        # Only the rival sets the ratio, so after one turn each the rest may sit out.
        for name in [rival()] if seed and not args.repeat_all else peers:
            peers[name].append(run_peer(name, workload, seconds, WARMUP_SECONDS, seed))
            print(workload, name, peers[name][-1], file=sys.stderr)
        ours.append(run_seedbed(workload, seconds, WARMUP_SECONDS, seed))
        print(workload, ours[-1], file=sys.stderr)

    own = [turn.figure for turn in ours]
    print(f"{workload}: {'seconds from launch' if is_solving else 'steps/s'}, median (range)")
    for title, figures in [*((PEERS[name].title, peers[name]) for name in peers), ("Seedbed", own)]:
        print(f"  {title:<20}{spread(figures, ',.1f')}; turns: {len(figures)}")
    ratio = (median(own) / median(peers[rival()])) ** (-1 if is_solving else 1)
    print(
        f"  {ratio:.2f} times as fast as {PEERS[rival()].title}; the target is {TARGETS[workload]}"
    )
    print(f"  samples per step: {median(turn.samples_per_step for turn in ours):.2f}")
    if parts := ours[0].microseconds:
        costs = {part: median(turn.microseconds.get(part, 0) for turn in ours) for part in parts}
        print("  µs of CPU a step:", ", ".join(f"{part} {us:,.2f}" for part, us in costs.items()))
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=5, help="the turns of w3")
    parser.add_argument("--seconds", type=float, default=40, help="the timed window of each turn")
    parser.add_argument("--repeat-all", action="store_true", help="not only the fastest peer")
    args = parser.parse_args()
    for workload in args.workloads:
        if not any(workload in PEERS[name].arguments for name in args.peers):
            parser.error(f"none of those peers runs {workload}")
    for workload in args.workloads:
        compare(workload, args)


if __name__ == "__main__":
    main()
