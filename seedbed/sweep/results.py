"""Ranks a sweep's trials, and gives the result as JSON, as a table and as a config file."""

import shlex
import statistics
from pathlib import Path
from typing import Any

import tomli_w

from seedbed.evaluation.scoring import mean_interval
from seedbed.settings.layers import parse_toml
from seedbed.sweep.record import BEST, Trial
from seedbed.sweep.space import as_layer, described, shown
from seedbed.sweep.stages import Job
from seedbed_learner.storage.files import replace_text
from seedbed_learner.storage.run_folder import CONFIG

CUT_SHORT = (
    "A stage ended before any training episode did. Each stage begins new ones, so the agent may "
    "never have seen their later steps. Raise --steps, or lower --stages or --envs."
)


def ranked(trials: list[Trial]) -> list[Trial]:
    """Best first. Scores compare only at equal steps; of equals, the one that learnt sooner."""

    def merit(trial: Trial) -> tuple[float, ...]:
        if trial.score is None:
            return ()
        earlier = [score for score in trial.scores if score is not None]
        return len(trial.scores), trial.score, statistics.fmean(earlier)

    return sorted(trials, key=merit, reverse=True)


def warnings_about(trials: list[Trial]) -> list[str]:
    scored = [trial.scores for trial in trials if trial.score is not None]
    is_tie = len(scored) > 1 and len({score for scores in scored for score in scores}) == 1
    tie = "All trials scored the same, so the best is arbitrary."
    return [CUT_SHORT] * any(trial.is_cut_short for trial in trials) + [tie] * is_tie


def write_best_config(best: Trial, job: Job) -> None:
    config = parse_toml(job.out / best.name / CONFIG) | {"steps": job.ends[-1]}
    if "start_from" in job.flags:
        config["start_from"] = job.flags["start_from"]
    replace_text(job.out / BEST, tomli_w.dumps(config))


def as_json(
    out: Path, job: Job, trials: list[Trial], best: Trial | None, repeats: list[Trial]
) -> dict[str, Any]:
    def entry(trial: Trial, ends: list[int] = job.ends) -> dict[str, Any]:
        return {
            "path": str(out / trial.name),
            "settings": as_layer(trial.settings),
            "score": trial.score,
            "steps": [0, *ends][len(trial.scores)],
            "status": trial.status,
            "problem": trial.problem or None,
        }

    result: dict[str, Any] = {"trials": [*map(entry, ranked(trials))], "best": None}
    if best:
        scores = _scores(repeats)
        lineage = [*best.ancestors, [len(best.scores), best.number, best.settings]]
        result["best"] = entry(best) | {
            "config": str(out / BEST),
            "schedule": [
                {"until": job.ends[stages - 1], "trial": number, "settings": as_layer(settings)}
                for stages, number, settings in lineage
            ],
            "fresh_score": statistics.fmean(scores) if scores else None,
            "fresh_interval": mean_interval(scores),
            "fresh_runs": [entry(run, job.ends[-1:]) | {"seed": run.seed} for run in repeats],
        }
    return result


def as_text(
    out: Path, job: Job, trials: list[Trial], best: Trial | None, repeats: list[Trial]
) -> str:
    if not trials:
        return "No trial has begun."
    rows = [["trial", "score", "steps", "status", *trials[0].settings]]
    rows += [
        [
            trial.name,
            _score(trial),
            f"{[0, *job.ends][len(trial.scores)]:,}",
            trial.status,
            *map(shown, trial.settings.values()),
        ]
        for trial in ranked(trials)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [f"{run.name}: {run.problem!a}" for run in (*trials, *repeats) if run.problem]
    if best:
        lines += ["", f"The best is {out / best.name}, with {described(best.settings)}."]
        if best.ancestors:
            lines.append("Its settings changed as it trained. Those are the last, and best.toml's.")
        if repeats:
            lines.append(_fresh_line(repeats))
        lines.append(f"To train it again: seedbed train --config {shlex.quote(str(out / BEST))}")
    return "\n".join(lines)


def _fresh_line(repeats: list[Trial]) -> str:
    each = ", ".join(_score(run) if run.score is not None else run.status for run in repeats)
    scores = _scores(repeats)
    mean = f" Their mean is {statistics.fmean(scores):,.2f}." if len(scores) > 1 else ""
    return f"On fresh seeds, that config scores {each}.{mean}"


def _scores(repeats: list[Trial]) -> list[float]:
    """None unless all have one, since a mean of the survivors would flatter."""
    scores = [run.score for run in repeats if run.score is not None]
    return scores if len(scores) == len(repeats) else []


def _score(trial: Trial) -> str:
    return "-" if trial.score is None else f"{trial.score:,.2f}"
