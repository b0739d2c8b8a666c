"""The run's live figures. Each has one writing thread, and anyone may read it."""

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, Histogram

from seedbed_learner.telemetry.actor_table import ActorTable

logger = logging.getLogger("seedbed")

SAVED = ("steps", "updates", "samples", "episodes", "earlier_seconds")
STAGES = ("actors", "inference", "training", "front_ends")
# Of a core. A front end's event loop shares its GIL with gRPC's poller, and so never gets it all.
_EASY_LOAD, _FULL_LOAD = 0.5, 0.8
# By kind: the field of Counters.
_FAULTS = {
    "lost_stream": "lost_streams",
    "refused_stream": "refused_streams",
    "environment": "env_faults",
    "lost_shard": "lost_shards",
    "non_finite_loss": "non_finite_losses",
}


class StageClock:
    """Divides serving's time: waiting for actors, working, and holding actions for training.

    The wait becomes the front ends' doing as they near a full load.
    """

    def __init__(self) -> None:
        # One tuple, replaced whole, so that a reader never sees half a change.
        self._now = (dict.fromkeys(STAGES, 0.0), "actors", time.monotonic())
        self._stopped_at: float | None = None
        self._cpu = 0.0
        self._front_ends_share = 0.0  # of the wait
        self.start_up: dict[str, float] | None = None  # the seconds before the first batch

    def enter(self, stage: str) -> None:
        """Only serving's thread may call this."""
        seconds, previous, since = self._now
        now, cpu = time.monotonic(), time.thread_time()
        # While it waits for actors the thread receives and decodes, which counts as "inference".
        busy = min(cpu - self._cpu, now - since) if previous == "actors" else 0.0
        delayed = (now - since - busy) * self._front_ends_share if previous == "actors" else 0.0
        seconds = seconds.copy()
        seconds[previous] += now - since - busy - delayed
        seconds["front_ends"] += delayed
        seconds["inference"] += busy
        self._now, self._cpu = (seconds, stage, now), cpu
        if self.start_up is None and stage == "inference":
            self.start_up = seconds

    def note_front_ends(self, load: float) -> None:
        """`load` is their mean share of a core."""
        self._front_ends_share = min(max((load - _EASY_LOAD) / (_FULL_LOAD - _EASY_LOAD), 0), 1)

    def stop(self) -> None:
        """The last evaluation and the last save belong to no stage."""
        self._stopped_at = time.monotonic()

    def seconds(self) -> dict[str, float]:
        seconds, stage, since = self._now
        return seconds | {stage: seconds[stage] + (self._stopped_at or time.monotonic()) - since}


class BatchHistograms:
    def __init__(self) -> None:
        self._seconds = Histogram(
            "seedbed_inference_duration_seconds",
            "Time to serve one batch.",
            buckets=[1e-4 * 2**power for power in range(15)],
            registry=None,
        )
        self._rows = Histogram(
            "seedbed_inference_batch_rows",
            "Rows in one batch.",
            buckets=[2**power for power in range(14)],
            registry=None,
        )
        self.totals = (0, 0, 0.0)  # batches, rows and seconds; replaced whole

    def observe(self, rows: int, seconds: float) -> None:
        batches, earlier_rows, earlier_seconds = self.totals
        self.totals = batches + 1, earlier_rows + rows, earlier_seconds + seconds
        self._rows.observe(rows)
        self._seconds.observe(seconds)

    def register(self, registry: CollectorRegistry) -> None:
        registry.register(self._seconds)
        registry.register(self._rows)


@dataclass
class Counters:
    steps: int = 0
    updates: int = 0
    samples: int = 0
    episodes: int = 0
    restarts: int = 0
    earlier_seconds: float = 0.0  # before this process's first step
    first_step_time: float | None = None
    last_step_time: float | None = None  # set once the run stops
    actors: int = 0
    lanes: int = 0
    run_lanes: int = 0  # on ranks other than 0, whose `lanes` are only their own
    refused_streams: int = 0
    lost_streams: int = 0
    env_faults: int = 0
    lost_shards: int = 0
    non_finite_losses: int = 0
    last_failure: str | None = None  # what the latest of `env_faults` was
    policy_lag: float = 0.0  # updates between the weights that acted and those being trained
    agent_metrics: dict[str, Any] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    stages: StageClock = field(default_factory=StageClock)
    batches: BatchHistograms = field(default_factory=BatchHistograms)
    actor_table: ActorTable = field(default_factory=ActorTable)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def seconds(self) -> float:
        if self.first_step_time is None:
            return self.earlier_seconds
        now = self.last_step_time or time.monotonic()
        return self.earlier_seconds + now - self.first_step_time

    def faults(self) -> dict[str, int]:
        """By kind, since this process started."""
        return {kind: getattr(self, name) for kind, name in _FAULTS.items()}

    def count_lost_shards(self, number: int) -> None:
        """This figure has several writers: each remote shard has a thread."""
        with self._lock:
            self.lost_shards += number

    def warn(self, kind: str, message: str) -> None:
        """From any thread: logs the first warning of each kind, and keeps it for the summary."""
        if self.keep_warning(kind, message):
            logger.warning(message)

    def keep_warning(self, kind: str, message: str) -> bool:
        """`warn` without the log. Returns whether it is the first of its kind."""
        with self._lock:
            if is_new := kind not in self.warnings:
                self.warnings = self.warnings | {kind: message}
        return is_new

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SAVED} | {"earlier_seconds": self.seconds}
