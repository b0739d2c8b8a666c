"""What a dashboard shows of the present, and no log keeps: actors, faults and warnings so far."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from seedbed_learner.system.stopping import Stop
from seedbed_learner.telemetry.actor_table import ActorRow
from seedbed_learner.telemetry.counters import Counters

STATUS = ".status.json"
_SECONDS = 1.0


class Status:
    """Renewed once a second by a thread of its own, so that a long save is not taken for death.

    The file is overwritten in place, which spares a shared disk a new file every second. So a
    reader may find it half written, and must then keep what it had.
    """

    def __init__(
        self, counters: Counters, stop: Stop, warnings: Callable[[], Mapping[str, str]]
    ) -> None:
        self._counters, self._stop, self._warnings = counters, stop, warnings
        self._closed = threading.Event()
        self._lock = threading.Lock()  # guards the rest
        self._file: BinaryIO | None = None
        self._has_begun = False
        self._actors: list[ActorRow] = []
        self._work, self._worked_at = (0, 0), time.monotonic()
        self.latest: dict[str, Any] = {}  # replaced whole, so any thread may read it
        self._renew()

    def start(self) -> None:
        self._stop.start_thread("status", self._run)

    def write_in(self, folder: Path) -> None:
        """From now on. Call it once the run has taken a step."""
        with self._lock:
            self._close_file()
            self._has_begun = True
            with suppress(OSError):  # no run should end for the dashboard's sake
                (folder / STATUS).unlink(missing_ok=True)
                self._file = (folder / STATUS).open("xb", buffering=0)
        self._renew()

    def close(self) -> None:
        self._closed.set()
        self._renew()
        with self._lock:
            self._close_file()

    def _run(self) -> None:
        while not self._closed.wait(_SECONDS):
            self._renew()

    def _renew(self) -> None:
        with self._lock:
            self.latest = self._read()
            if self._file:
                with suppress(OSError):  # the logs will meet the same disk, and report it
                    self._file.seek(0)
                    self._file.write(json.dumps(self.latest).encode())
                    self._file.truncate()

    def _read(self) -> dict[str, Any]:
        counters, stop, now = self._counters, self._stop, time.monotonic()
        if (work := (counters.steps, counters.updates)) != self._work:
            self._work, self._worked_at = work, now
        if not (stop.reason and self._actors):  # an ended run keeps those that took part
            self._actors = counters.actor_table.measure()
        return {
            "restarts": counters.restarts,
            "has_begun": self._has_begun,
            "has_ended": self._closed.is_set(),
            "stop_reason": stop.reason,
            "error": f"{type(stop.error).__name__}: {stop.error}" if stop.error else None,
            "seconds": round(counters.seconds, 1),
            "idle_seconds": round(now - self._worked_at, 1),
            "faults": counters.faults(),
            "last_failure": counters.last_failure,
            "warnings": list(self._warnings().values()),
            "actors": self._actors,
        }

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None
