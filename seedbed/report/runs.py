"""Reads run folders, which may still be growing."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seedbed.records.logs import EpisodeBlocks, read_progress
from seedbed.report.curves import DIAGNOSTICS, Curve, curves_of, return_curve
from seedbed.settings.config_files import read_run_config
from seedbed.settings.layers import LIMITS, Layer
from seedbed_learner.storage.run_folder import (
    read_final_evaluation,
    read_launch,
    read_summary,
)
from seedbed_protos.settings import SettingError

_COLUMNS = ("steps", "seconds", "frames", "mean_return", "eval_return", "frames_per_second")


@dataclass
class RunRecord:
    """One run's settings, and as little of its logs as a report needs."""

    path: Path
    settings: Layer
    last: dict[str, float]  # the figures that its last progress line has
    curves: dict[str, Curve]
    stop_reason: str | None  # None while it runs, and after a crash
    started_from: str | None
    final_return: float | None
    warnings: list[str]

    @property
    def is_finished(self) -> bool:
        return self.stop_reason in LIMITS

    @property
    def score(self) -> tuple[float | None, str | None]:
        """The most reliable return that the run has, and the name of its source."""
        candidates = (
            (self.final_return, "evaluation"),
            (self.last.get("eval_return"), "eval_return"),
            (self.last.get("mean_return"), "mean_return"),
        )
        return next((pair for pair in candidates if pair[0] is not None), (None, None))


def read_run(path: Path) -> RunRecord:
    settings, summary = read_run_config(path), read_summary(path) or {}
    progress = read_progress(path / "progress.jsonl", (*_COLUMNS, *DIAGNOSTICS))
    last = {key: float(values[-1]) for key, values in progress.items() if len(values)}
    evaluation = read_final_evaluation(path)
    return RunRecord(
        path,
        settings,
        {key: value for key, value in last.items() if math.isfinite(value)},
        curves_of(progress, _return_curve(path / "episodes.csv")),
        summary.get("stop_reason"),
        read_launch(path).started_from,
        evaluation["mean_return"] if evaluation else None,
        _warnings(summary, path),
    )


def _return_curve(path: Path) -> Curve:
    if not path.exists():
        return return_curve([])
    with path.open("rb") as file:
        return return_curve(EpisodeBlocks(file))


def _warnings(summary: dict[str, Any], run: Path) -> list[str]:
    warnings = summary.get("warnings", [])
    if not isinstance(warnings, list) or not all(isinstance(each, str) for each in warnings):
        raise SettingError(f"The warnings in {run / 'summary.json'} are not a list of texts.")
    return warnings
