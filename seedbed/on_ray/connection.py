"""Joins a Ray cluster, or starts one for this process alone."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import Mock, patch

import ray
import ray.util.client

from seedbed.on_ray.addresses import Machines
from seedbed.settings.ray_flag import ON_A_NODE
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError

_KNOCK_SECONDS = 5.0
# Ray would run its workers at nice 15, and on a busy machine its own daemons would starve them.
_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}


@contextmanager
def connected(address: str, local_cpus: int = 0) -> Iterator[None]:
    """A connection that the caller's program has already made is used, and left open."""
    if ray.util.client.num_connected_contexts():
        raise SettingError(f"This program is connected through Ray Client, but {ON_A_NODE}.")
    if ray.is_initialized():
        yield
        return
    named = os.environ.get("RAY_ADDRESS", "") if address == "auto" else ""  # as Ray reads `auto`
    if "://" in named:
        raise SettingError(
            f"With --ray auto, RAY_ADDRESS cannot be {named}: {ON_A_NODE}, and unset RAY_ADDRESS."
        )
    try:
        with _signal_handler_kept():
            if "local" in (address, named):
                _start_local(max(local_cpus, 1))
            else:
                _join(address)
        yield
    finally:
        ray.shutdown()


def cluster_address() -> str:
    return ray.get_runtime_context().gcs_address


def machines() -> Machines:
    here = ray.util.get_node_ip_address()
    return Machines(here, frozenset(node["NodeManagerAddress"] for node in _nodes()) - {here})


def total_cpus(only_on: str | None = None) -> int:
    """In whole CPUs, as an actor cannot be split between nodes."""
    nodes = [node for node in _nodes() if only_on in (None, node["NodeManagerAddress"])]
    return sum(int(node["Resources"].get("CPU", 0)) for node in nodes)


def own_resources() -> dict[str, float]:
    """All that this node has, free or not."""
    here = ray.get_runtime_context().get_node_id()
    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)


def most_cpus_of_a_node(gpus: float) -> int:
    """Among those that have so many GPUs."""
    fitting = [node["Resources"] for node in _nodes() if node["Resources"].get("GPU", 0) >= gpus]
    return max((int(resources.get("CPU", 0)) for resources in fitting), default=0)


def free_cpus() -> int:
    return int(ray.available_resources().get("CPU", 0))


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _start_local(cpus: int) -> None:
    # Ray's API server asks the clouds' metadata services where it is, even with the dashboard and
    # usage statistics off, and no option stops it. Nothing here needs that server.
    without_api_server = _replaced("ray._private.node.Node.start_api_server", Mock())
    with patch.dict(os.environ, _LOCAL), _on_loopback(), without_api_server:
        try:
            ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)
        except Exception as error:
            error.add_note("A local Ray did not start. On a very busy machine, try again later.")
            raise


def _join(address: str) -> None:
    with ExitStack() as stack:
        if address != "auto":
            head = Address.parse(address, "--ray")
            _require_listening(head)
            if head.is_loopback:
                stack.enter_context(_on_loopback())
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise SettingError(
                f"Cannot join the Ray cluster at --ray {address}: {str(error).rstrip('.')}. Run "
                "this on one of its nodes, with its versions of Ray and Python, or use --ray local."
            ) from None


def _require_listening(head: Address) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        socket.create_connection(head, _KNOCK_SECONDS).close()
    except OSError as error:
        raise SettingError(
            f"No Ray cluster answers at {head}: {error.strerror or error}. "
            "Start one with `ray start --head`, or use --ray local."
        ) from None


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Otherwise Ray replaces 127.0.0.1 with the machine's outward address, and listens there.

    Despite its name the variable holds on Linux too. This process has already read it.
    """
    with (
        patch.dict(os.environ, {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        _replaced("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextmanager
def _replaced(name: str, value: object) -> Iterator[None]:
    """Going on without one of these private names would let Ray reach beyond this machine."""
    with ExitStack() as stack:
        try:
            stack.enter_context(patch(name, value))
        except (AttributeError, ImportError):
            raise SettingError(
                f"Ray {ray.__version__} has no {name}, which Seedbed needs to keep Ray on "
                "loopback. Install the Ray of Seedbed's constraints.txt, or start a cluster with "
                "`ray start --head` and pass --ray auto."
            ) from None
        yield


@contextmanager
def _signal_handler_kept() -> Iterator[None]:
    """ray.init makes SIGTERM exit at once, with nothing saved."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
