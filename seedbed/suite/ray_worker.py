"""A suite's jobs as Ray actors. Each is a whole run on one node, writing to shared storage."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from seedbed.on_ray import connection, packaging
from seedbed.settings.layers import Layer
from seedbed.settings.values import convert
from seedbed.suite.jobs import Job
from seedbed.suite.worker import Outcome, Worker
from seedbed_learner.system import machine
from seedbed_protos.settings import SettingError

_RESTARTS = 5


class _Host:
    """The Ray actor of one job. If its node is lost, Ray restarts it and the run resumes."""

    def __init__(self, job: Job, cores: int, modules: bytes) -> None:
        self._job, self._worker = job, None
        self._modules = tempfile.TemporaryDirectory(prefix="seedbed-")
        packaging.unpack(modules, Path(self._modules.name))
        os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it, and the run would inherit it
        if job.settings_file.exists():
            self._worker = Worker(job, cores)

    def outcome(self) -> Outcome | None:
        if self._worker:
            return self._worker.outcome()
        where = f"{ray.util.get_node_ip_address()} cannot see {self._job.settings_file}"
        return Outcome(None, f"The node {where}. Put --out on storage that all nodes share.")

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()


class RayWorker:
    """Has Worker's methods, but its job may wait for free CPUs before it begins."""

    def __init__(self, job: Job, cores: int, gpus: int, modules: bytes) -> None:
        host: Any = ray.remote(_Host)
        # Retries have no limit, since a few are used up before Ray notices that a node is lost.
        self._host = host.options(
            num_cpus=cores, num_gpus=gpus, max_restarts=_RESTARTS, max_task_retries=-1
        ).remote(job, cores, modules)
        self._answer = self._host.outcome.remote()
        self._has_begun = self._is_dropped = False

    def has_begun(self) -> bool:
        return self._has_begun

    def outcome(self) -> Outcome | None:
        if self._is_dropped:
            return Outcome(None)
        if not ray.wait([self._answer], timeout=0)[0]:
            return None
        try:
            outcome = ray.get(self._answer)
        except ray.exceptions.RayError as error:
            return Outcome(None, f"Ray lost it: {str(error).strip().splitlines()[-1]}")
        self._has_begun, self._answer = True, self._host.outcome.remote()
        return outcome

    def stop(self) -> None:
        self._is_dropped = not self._has_begun
        self._host.stop.remote()

    def close(self) -> None:
        ray.kill(self._host)


@contextmanager
def workers_on_ray(
    address: str, jobs: list[Job], cores: int | None
) -> Iterator[Callable[[Job], RayWorker]]:
    modules = packaging.pack({module for job in jobs for module in job.modules})
    flags = jobs[0].flags
    with connection.connected(address, machine.cores()):
        gpus = gpus_of_a_run(flags)
        largest = require_node(cores or 1, gpus)
        yield lambda job: RayWorker(job, cores or largest, gpus, modules)


def gpus_of_a_run(flags: Layer) -> int:
    """One for each learner, if the cluster has any."""
    wants_gpus = flags.get("device") != "cpu" and ray.cluster_resources().get("GPU")
    return convert(flags.get("learners", 1), int, "--learners") if wants_gpus else 0


def require_node(cores: int, gpus: float) -> int:
    """Returns the most CPUs that such a node has. Without one, a run would wait for ever."""
    if cores > (largest := connection.most_cpus_of_a_node(gpus)):
        raise SettingError(
            f"A run needs {cores} CPUs and {gpus:g} GPUs on one node, and this Ray cluster "
            "has no such node. Lower --cores, or add one."
        )
    return largest
