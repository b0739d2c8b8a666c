"""Progress for a person: a live panel on a terminal, plain lines anywhere else."""

import datetime
import logging
import sys
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from seedbed_learner.config import RunConfig

_PLAIN_LINE_SECONDS = 5.0


class Display(logging.Handler):
    """While it is open, it also shows what the `seedbed` logger says, above the panel."""

    def __init__(self, run: RunConfig) -> None:
        super().__init__()
        self._run = run
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty(), soft_wrap=True)
        self._live = None
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        self._printed_at = -_PLAIN_LINE_SECONDS
        self._logger = logging.getLogger("seedbed")
        self._logger_was = self._logger.level, self._logger.propagate
        self._logger.setLevel(self._logger.level or logging.INFO)
        self._logger.propagate = False
        self._logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._print(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")

    def show(self, line: dict[str, Any], final: bool = False) -> None:
        cells = self._cells(line)
        if self._live:
            self._live.update(_panel(cells), refresh=True)
        elif final or line["seconds"] - self._printed_at >= _PLAIN_LINE_SECONDS:
            self._printed_at = line["seconds"]
            self._print(" | ".join(f"{name} {value}" for name, value in cells.items()))

    def close(self) -> None:
        self._logger.removeHandler(self)
        self._logger.setLevel(self._logger_was[0])
        self._logger.propagate = self._logger_was[1]
        if self._live:
            self._live.stop()
        super().close()

    def _print(self, message: str, style: str = "") -> None:
        if self._live:
            self._console.print(Text(message, style))
        else:
            # A reader that has gone away, such as `head`, must not end the run.
            with suppress(BrokenPipeError):
                print(message, file=sys.stderr, flush=True)

    def _cells(self, line: dict[str, Any]) -> dict[str, str]:
        return {
            "time": _clock(line["seconds"]),
            "left": _clock(self._seconds_left(line)),
            "steps": f"{line['steps']:,}",
            "steps/s": f"{line['steps_per_second']:,.0f}",
            "frames/s": f"{line['frames_per_second']:,.0f}",
            "updates": f"{line['updates']:,}",
            "return": _score(line["mean_return"]),
            "eval": _score(line["eval_return"]),
            "actors": str(line["actors"]),
            "bottleneck": line["bottleneck"],
        }

    def _seconds_left(self, line: dict[str, Any]) -> float | None:
        limits = []
        if self._run.seconds:
            limits.append(self._run.seconds - line["seconds"])
        if self._run.steps and line["steps_per_second"]:
            limits.append((self._run.steps - line["steps"]) / line["steps_per_second"])
        return max(0, min(limits)) if limits else None


def _panel(cells: dict[str, str]) -> Table:
    """Two lines of names over values, to fit 80 columns."""
    table = Table.grid(padding=(0, 3))
    names, half = list(cells), len(cells) // 2
    for row in (names[:half], names[half:]):
        table.add_row(*(Text(name.ljust(10), "dim") for name in row))
        table.add_row(*(Text(cells[name], "bold") for name in row))
    return table


def _clock(seconds: float | None) -> str:
    return "-" if seconds is None else str(datetime.timedelta(seconds=round(min(seconds, 1e10))))


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}" if abs(value) < 100 else f"{value:,.1f}"
