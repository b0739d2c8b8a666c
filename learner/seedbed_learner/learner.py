"""A learner's life: it listens, builds its engine at the first handshake, reports, saves and stops.

Threads: the main one reports and saves; "serving" runs gRPC and inference; "training" updates;
"prefetch" draws the next batch.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from seedbed_learner import machine
from seedbed_learner.agents.catalogue import build_agent
from seedbed_learner.config import Settings
from seedbed_learner.engine import Engine
from seedbed_learner.serving.evaluator import Turns
from seedbed_learner.serving.listener import Listener, require_bindable
from seedbed_learner.serving.service import ActorService
from seedbed_learner.stopping import Stop
from seedbed_learner.storage.run_folder import Launch, RunFolder
from seedbed_learner.storage.saver import Saver
from seedbed_learner.telemetry.display import Display
from seedbed_learner.telemetry.progress import Gauges, ProgressMeter
from seedbed_learner.telemetry.prometheus import MetricsEndpoint
from seedbed_learner.telemetry.recorder import Recorder
from seedbed_protos.address import Address
from seedbed_protos.channel import ProtocolError
from seedbed_protos.spec import EnvSpec

logger = logging.getLogger("seedbed")

_SERVING_SHARE_OF_CORES = 0.25
_LINE_SECONDS = 1.0
_POLL_SECONDS = 0.1
_FAREWELL_SECONDS = 10.0


class Learner:
    """A context manager, which owns the threads, the ports and the display."""

    def __init__(
        self, settings: Settings, folder: RunFolder, launch: Launch, envs_per_actor: int
    ) -> None:
        self._settings, self._folder, self._launch = settings, folder, launch
        self._device = machine.choose_device(settings.run.device)
        self._saver = Saver(folder.checkpoints, settings, launch.restarts)
        self._counters = self._saver.counters
        self._gauges = Gauges(self._counters, self._saver.scores)
        self._spec = self._saver.resumed.policy.spec if self._saver.resumed else None
        self._gauges.action_repeat = self._spec.action_repeat if self._spec else 1
        self._stop = Stop()
        self._service = ActorService(
            settings, envs_per_actor, self._counters, self._stop, self._engine_for
        )
        self._engine: Engine | None = None
        self._recorder: Recorder | None = None
        self._meter = ProgressMeter(self._gauges)
        self._steps_at_start = self._counters.steps
        self._resources = ExitStack()

    def __enter__(self) -> "Learner":
        self._resources.enter_context(self._stop.on_signals())
        self._display = self._resources.enter_context(closing(Display(self._settings.run)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def limit_met(self) -> str | None:
        """The stop condition that a resumed run has already met, if any."""
        run, resumed = self._settings.run, self._saver.resumed
        earned = resumed.policy.mean_return if resumed else None
        if run.target_return is not None and earned is not None and earned >= run.target_return:
            return "target_return"
        if run.steps and self._counters.steps >= run.steps:
            return "steps"
        return "seconds" if run.seconds and self._counters.seconds >= run.seconds else None

    def summary_of_finished(self, reason: str) -> dict[str, Any]:
        return self._folder.read_summary() or self._meter.line() | {"stop_reason": reason}

    def listen(self, address: Address, metrics: Address) -> Address:
        require_bindable(metrics, "--metrics")
        self._metrics = self._resources.enter_context(
            closing(MetricsEndpoint(metrics, self._gauges))
        )
        self._listener = Listener(address, self._service.handler(), self._stop)
        self._resources.callback(self._close_listener)
        logger.info(f"Listening for actors on {self._listener.address}")
        logger.info(f"Metrics on http://{self._metrics.address}/metrics")
        return self._listener.address

    def run(self, watch: Callable[[], object]) -> dict[str, Any]:
        """Train until the end, and return the summary. An error from `watch` ends the run."""
        stop = self._stop
        for phase in (lambda: self._supervise(watch), self._wind_down, self._save):
            try:
                phase()
            except Exception as error:
                stop.fail(error)
        try:
            summary = self._summarise()
        except Exception as error:
            stop.fail(error)
        if stop.error:
            raise stop.error
        return summary

    def _supervise(self, watch: Callable[[], object]) -> None:
        run, counters = self._settings.run, self._counters
        line_at, save_at = (
            counters.seconds + _LINE_SECONDS,
            counters.seconds + run.checkpoint_seconds,
        )
        while not self._stop.wait(_POLL_SECONDS):
            try:
                watch()
            except Exception:
                if not self._stop.reason:  # else the actors have only heard that the run is over
                    raise
            if run.seconds and counters.seconds >= run.seconds:
                self._stop.request("seconds")
            elif counters.seconds >= save_at:
                self._save()
                save_at = counters.seconds + run.checkpoint_seconds
            elif self._engine and counters.seconds >= line_at:
                line_at = counters.seconds + _LINE_SECONDS
                self._display.show(self._record())
                self._saver.save_best(self._engine)

    def _wind_down(self) -> None:
        # Once this has run on the loop, no batch is being served and none will be.
        self._listener.call(self._release_streams)
        self._counters.last_step_time = time.monotonic()
        if self._engine:
            self._engine.stop_training()

    def _release_streams(self) -> None:
        self._service.release_evaluators()
        if self._engine:
            self._engine.dispatcher.wake()

    def _close_listener(self) -> None:
        self._stop.request("error")  # stands only if `run` never got to a reason
        self._listener.call(self._release_streams)
        self._listener.close(_FAREWELL_SECONDS)

    def _save(self) -> None:
        if self._engine and self._has_begun():
            self._saver.save(self._engine)
            self._saver.save_best(self._engine)

    def _has_begun(self) -> bool:
        """Opens the records, if a step has been taken. Until then the folder is left as it was."""
        if self._recorder is None and self._counters.steps > self._steps_at_start:
            self._folder.begin(self._settings.to_tree(), self._launch)
            self._recorder = Recorder(self._folder.path, self._launch.restarts)
            self._resources.callback(self._recorder.close)
        return self._recorder is not None

    def _record(self) -> dict[str, Any]:
        line = self._meter.line()
        if self._has_begun() and self._recorder:
            return self._recorder.write(line, self._saver.scores.drain_episodes())
        return line

    def _summarise(self) -> dict[str, Any]:
        line = self._record()
        network = self._engine.agent.network if self._engine else torch.nn.Module()
        parameters = sum(parameter.numel() for parameter in network.parameters())
        summary = line | {"parameters": parameters, "stop_reason": self._stop.reason}
        if self._recorder:
            self._folder.write_summary(summary)
            self._display.show(line, final=True)
            logger.info(f"Stopped ({self._stop.reason}). The run is in {self._folder.path}")
        return summary

    def _engine_for(self, spec: EnvSpec, turns: Turns) -> Engine:
        """Called on the event loop, at every handshake."""
        if self._spec and spec != self._spec:
            raise ProtocolError(
                f"its environment is not this run's: {spec.differences(self._spec)}"
            )
        if self._engine is None:
            settings = self._settings
            machine.keep_freed_memory()
            machine.use_threads(_SERVING_SHARE_OF_CORES)
            torch.manual_seed(
                int(
                    np.random.SeedSequence(
                        [settings.run.seed, self._launch.restarts]
                    ).generate_state(1)[0]
                )
            )
            agent = build_agent(settings.agent_name, settings.agent, spec, self._device)
            self._saver.restore_agent(agent)
            logger.info(f"{settings.agent_name} on {self._device}: {agent.describe()}")
            scores, histograms = self._saver.scores, self._metrics.histograms
            self._engine = Engine(
                agent, settings, self._counters, scores, self._stop, turns, histograms
            )
            self._spec = spec
            self._gauges.action_repeat, self._gauges.replay = (
                spec.action_repeat,
                self._engine.replay,
            )
        return self._engine
