"""The runs that a page shows, and the answers to its two questions: how they stand, and points."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seedbed.dashboard.watched_run import WatchedRun
from seedbed.records.differences import differences, short_labels
from seedbed_learner.telemetry.status import Status

MAX_SHOWN = 10  # runs that are laid over each other; the page has a colour for each
_BEAT_SECONDS = 1.5
# Of each beat, for scanning long logs. In a learner's process that holds up inference.
_SCAN_SECONDS, _OWN_SCAN_SECONDS = 1.0, 0.0075
_SEARCH_SHARE = 0.02  # of a core, at most, goes on looking at runs that are not shown
_FAREWELL_SECONDS = 2.0


class Board:
    """Any thread may ask. It works only while a page asks."""

    def __init__(
        self,
        find: Callable[[], Iterable[Path]],
        place: str = "",
        overlays: bool = False,
        own: Status | None = None,
    ) -> None:
        """`place` is where `find` looks. With `overlays`, a page opens on all the runs at once.

        A run that serves its own page gives its status as `own`.
        """
        self._find, self._place, self._overlays, self._own = find, place, overlays, own
        self._closing, self._sent_last_points = threading.Event(), threading.Event()
        self._lock = threading.Lock()  # guards the rest
        self._runs: dict[str, WatchedRun] = {}  # by id
        self._labels: dict[str, str] = {}
        self._search_at = self._asked_at = -math.inf
        self._has_told_end = False

    def state(self, ids: Sequence[str]) -> dict[str, Any]:
        """Every run in outline, those of `ids` in detail, and the actors of the first of them."""
        with self._lock:
            self._asked_at = time.monotonic()
            self._search_if_due()
            shown = self._refreshed(ids)
            self._has_told_end = any(run.state in ("ended", "failed") for run in shown)
            return {
                "is_own": self._own is not None,
                "place": self._place,
                "overlays": self._overlays,
                "runs": [
                    run.outline() | {"label": self._labels[run.id]} for run in self._runs.values()
                ],
                "shown": {run.id: run.details() for run in shown},
                "actors": shown[0].actors if shown else None,
                # No other setting leaves this process: an environment's arguments may be secret.
                "differences": differences([run.settings for run in shown]),
            }

    def series(
        self, ids: Sequence[str], keys: Sequence[str], axis: str, low: float, high: float
    ) -> dict[str, dict[str, list[list[float]]]]:
        """x and y, by run and key. With no `keys`, all of them."""
        answer = {}
        with self._lock:
            for run in self._refreshed(ids):
                with suppress(OSError):  # the next state tells what became of it
                    found = run.log.series(keys or run.log.keys, axis, low, high)
                    answer[run.id] = {key: points.tolist() for key, points in found.items()}
            if self._has_told_end:
                self._sent_last_points.set()
        return answer

    def wait(self, ids: Sequence[str]) -> None:
        """For a beat, or until `close`. It scans those runs' logs meanwhile."""
        started = time.monotonic()
        scan_until = started + (_OWN_SCAN_SECONDS if self._own else _SCAN_SECONDS)
        for run in filter(None, map(self._runs.get, ids[:MAX_SHOWN])):
            while time.monotonic() < scan_until and self._scan(run):
                time.sleep(0)  # locks are not fair
        self._closing.wait(started + _BEAT_SECONDS - time.monotonic())
        if self._has_told_end and self._closing.is_set():  # or the page would ask nonstop
            time.sleep(_BEAT_SECONDS)

    def close(self) -> None:
        """For a run's own page: waits until an open one knows of the end, and has its points."""
        self._closing.set()
        if time.monotonic() < self._asked_at + _BEAT_SECONDS + _FAREWELL_SECONDS:
            self._sent_last_points.wait(_FAREWELL_SECONDS)

    def _scan(self, run: WatchedRun) -> bool:
        with self._lock, suppress(OSError):
            return run.log.scan()
        return False

    def _refreshed(self, ids: Sequence[str]) -> list[WatchedRun]:
        runs = [self._runs[each] for each in dict.fromkeys(ids) if each in self._runs][:MAX_SHOWN]
        for run in runs:
            run.refresh(self._own.latest if self._own else None)
        return runs

    def _search_if_due(self) -> None:
        if time.monotonic() < self._search_at:
            return
        started = time.thread_time()
        known = {run.path: run for run in self._runs.values()}
        runs = [known.get(path) or WatchedRun(path) for path in self._find()]
        for run in runs:
            run.refresh(self._own.latest if self._own else None)
        if [run.path for run in runs] != list(known):
            labels = short_labels([Path(os.path.abspath(run.path)) for run in runs])
            self._labels = {run.id: label for run, label in zip(runs, labels, strict=True)}
            self._runs = {run.id: run for run in runs}
        elif not self._own:  # the first reading of a run costs far more than a look
            self._search_at = time.monotonic() + (time.thread_time() - started) / _SEARCH_SHARE
