"""Runs trials on Ray Tune, and keeps the record in step with it.

Tune restores itself from pickles, which a folder must not make us load. So each command starts a
new Tune, whose files go to a new scratch folder, and gives it only the unfinished trials.
"""

import json
import logging
import os
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from seedbed.on_ray import packaging
from seedbed.sweep.record import RECORD, Record, Trial
from seedbed.sweep.results import CUT_SHORT
from seedbed.sweep.space import described
from seedbed.sweep.stages import Job, Order, Outcome, run_stage
from seedbed_learner.system import machine
from seedbed_learner.system.stopping import Stop

# A failed stage's score, for Tune. PBT would overlook NaN, and -inf has no median.
WORST = -1e300
_SCRATCH = ".tune-"
_RESTARTS = 5  # of a trial whose process or node is lost
_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints even with verbose=0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


class SweepError(RuntimeError):
    pass


class Stopped(Exception):
    """A signal has ended the sweep, and its trials are saved."""


def to_config(order: Order) -> dict[str, str]:
    """As text, since Tune gives some keys of nested dicts a meaning of its own."""
    return {"order": json.dumps(order)}


def to_order(config: dict[str, Any]) -> Order:
    return Order(*json.loads(config["order"]))


def next_order(trial: Trial) -> Order:
    return Order(trial.name, trial.settings, trial.seed, len(trial.scores))


def to_result(stages: int, score: float | None) -> dict[str, Any]:
    """What schedulers read. Where stages double in length, `budget` follows the steps."""
    return {
        "stage": stages,
        "budget": 2.0 ** (stages - 1),
        "score": WORST if score is None else score,
    }


class _Trainable(tune.Trainable):
    """A process that trains one stage at a time, of any trial. All state is in the run folders."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._job, self._stop_file = shared["job"], shared["stop_file"]
        self._outlives_failure = shared["is_pbt"]
        self._modules = tempfile.TemporaryDirectory(prefix="seedbed-")
        packaging.unpack(shared["modules"], Path(self._modules.name))
        os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it, and the actors would inherit it
        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        machine.keep_to_cores(shared["cores"])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._order = to_order(new_config)
        return True

    def step(self) -> dict[str, Any]:
        job, order = self._job, self._order
        try:
            outcome = self._run(job, order)
        except OSError as error:
            fault = f"{order.name}, on {ray.util.get_node_ip_address()}: {error}"
            return to_result(order.stage + 1, None) | {"fault": fault, "done": True}
        self._order = order._replace(stage=(stages := order.stage + 1))
        is_over = stages == len(job.ends) or (outcome.score is None and not self._outlives_failure)
        return to_result(stages, outcome.score) | {"outcome": outcome, "done": is_over}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """PBT needs one to exist, but `Record.exploit` does the copying."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        pass

    def cleanup(self) -> None:
        self._modules.cleanup()
        # Ray sends it to a process that is slow to exit, and its handler would print a traceback.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _run(self, job: Job, order: Order) -> Outcome:
        if not (job.out / RECORD).exists():
            raise OSError(f"there is no {job.out / RECORD}. Put --out where all nodes can see it")
        with (job.out / f"{order.name}.log").open("a") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        return run_stage(job, order, self._stop_file)


class _Recorder(tune.Callback):
    """Acts between Tune's steps, where the scheduler has decided and no trial has moved on yet."""

    def __init__(self, record: Record, job: Job, stop: Stop, stop_file: Path, is_pbt: bool) -> None:
        self._record, self._job, self._is_pbt = record, job, is_pbt
        self._stop, self._stop_file = stop, stop_file
        self._names: dict[str, str] = {}  # by Tune's id
        self._announced: set[str] = set()
        self._results: list[tuple[TuneTrial, dict[str, Any]]] = []
        self._handler = signal.getsignal(signal.SIGUSR1)

    def setup(self, *_: Any, **__: Any) -> None:
        signal.signal(signal.SIGUSR1, self._handler)  # Tune has just taken it

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        if (run := self._run_of(trial)).name not in self._announced:
            self._announced.add(run.name)
            say(f"{run.name}: running, with {described(run.settings)}")

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **_: Any
    ) -> None:
        self._results.append((trial, result))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        run = self._run_of(trial)
        cause = str(trial.get_error() or "").strip().rpartition("\n")[2]
        problem = f"Ray lost its process {_RESTARTS + 1} times. {cause}"
        result: dict[str, Any] = {"stage": len(run.scores) + 1, "outcome": Outcome(None, problem)}
        if self._is_pbt:  # the others would wait for it for ever
            result["fault"] = f"{run.name}: {problem}"
        self._results.append((trial, result | {"done": True}))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **_: Any) -> None:
        results, self._results = self._results, []
        faults = [result["fault"] for _, result in results if "fault" in result]
        if results and not faults:
            lines = [self._note(*each) for each in results]
            lines += self._note_exploits(trials) if self._is_pbt else []
            self._record.save()
            say("\n".join(lines))
        if faults or self._stop.reason:
            say("Stopping and saving. The same command goes on from here.")
            self._stop_file.touch()
            self._record.wait_for_runs()
            raise Stopped if self._stop.reason else SweepError(faults[0])

    def _note(self, trial: TuneTrial, result: dict[str, Any]) -> str:
        run, stages, outcome = self._run_of(trial), result["stage"], result["outcome"]
        run.scores[stages - 1 :], run.problem = [outcome.score], outcome.problem
        if outcome.score is None:
            ending = "diverged" if outcome.has_diverged else "failed"
            line = f"{ending}. {outcome.problem}"
        else:
            ending = "finished" if stages == len(self._job.ends) else "pruned"
            line = f"{outcome.score:,.2f} at {self._job.ends[stages - 1]:,} steps"
            line += f", {ending}" * result["done"]
        if not outcome.has_episodes and stages < len(self._job.ends):
            if not any(each.is_cut_short for each in self._record.runs):
                line += f"\n{CUT_SHORT}"
            run.is_cut_short = True
        if result["done"]:
            run.status = ending
        if to_order(trial.config).name == run.name:  # for its next process
            trial.set_config(to_config(next_order(run)))
        return f"{run.name}: {line}"

    def _note_exploits(self, trials: list[TuneTrial]) -> list[str]:
        """PBT has given such a trial the donor's order, with mutated settings."""
        lines = []
        for trial in trials:
            run, order = self._run_of(trial), to_order(trial.config)
            if order.name != run.name:
                self._record.exploit(run, self._named(order.name), order.settings)
                trial.set_config(to_config(next_order(run)))
                lines.append(f"{run.name}: copies {order.name}, with {described(run.settings)}")
        return lines

    def _run_of(self, trial: TuneTrial) -> Trial:
        return self._named(self._names.setdefault(trial.trial_id, to_order(trial.config).name))

    def _named(self, name: str) -> Trial:
        return next(run for run in self._record.runs if run.name == name)


@dataclass(frozen=True)
class Tuner:
    """For a process that is connected to Ray."""

    record: Record
    stop: Stop
    cores: int
    gpus: float

    def run(self, job: Job, is_pbt: bool = False, **search: Any) -> None:
        """`search` has the arguments of `tune.run` that say which trials there are."""
        self.record.save()
        self.record.wait_for_runs()  # of a command that was killed a moment ago
        for stale in job.out.glob(f"{_SCRATCH}*"):
            shutil.rmtree(stale, ignore_errors=True)
        with (
            tempfile.TemporaryDirectory(
                "", _SCRATCH, job.out, ignore_cleanup_errors=True
            ) as scratch,
            patch.dict(os.environ, _VARIABLES),
        ):
            stop_file = Path(scratch, "stop")
            shared = {"job": job, "stop_file": stop_file, "is_pbt": is_pbt, "cores": self.cores}
            tune.run(
                tune.with_parameters(_Trainable, modules=packaging.pack(job.modules), **shared),
                name="tune",
                storage_path=scratch,
                resources_per_trial={"cpu": self.cores, "gpu": self.gpus},
                callbacks=[_Recorder(self.record, job, self.stop, stop_file, is_pbt)],
                trial_dirname_creator=lambda trial: trial.trial_id,
                reuse_actors=True,  # a new process takes seconds to import torch
                max_failures=_RESTARTS,
                raise_on_failed_trial=False,
                verbose=0,
                **search,
            )


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
