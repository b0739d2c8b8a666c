"""A subprocess that says why it ended and never outlives its parent. Both halves are here."""

import contextlib
import faulthandler
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from seedbed_protos.settings import SettingError
from seedbed_protos.user_modules import NotInstalledError

_DEFAULT_VARIABLES = {
    # An actor has one core's worth of work; more threads would only compete with the others.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "GRPC_VERBOSITY": "ERROR",
    # A simulator's own forks never use the actor's channel.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # Else an environment that goes through a set of strings plays a seed differently each time.
    "PYTHONHASHSEED": "0",
}


class ActorError(RuntimeError):
    """A process that runs environments has failed. The message gives the cause."""


class Child:
    """Runs a module whose main calls `serve`."""

    def __init__(self, name: str, module: str, arguments: dict[str, Any]) -> None:
        self._name = name
        # A file, because a full pipe would block the child and stdout is the environment's.
        self._report = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by `close`)
        # Nothing is ever written: the child learns of this process's end by the pipe closing.
        watched, self._lifeline = os.pipe()
        descriptors = (watched, self._report.fileno())
        path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, descriptors), json.dumps(arguments)],
                stdin=subprocess.DEVNULL,
                env={**_DEFAULT_VARIABLES, **os.environ, "PYTHONPATH": path},
                pass_fds=descriptors,
                start_new_session=True,
            )
        except BaseException:
            self._close_files()
            raise
        finally:
            os.close(watched)
        self.pid = self._process.pid
        self._swept = False

    def wait(self, timeout: float | None) -> bool:
        """Whether it ended within the time."""
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        self._kill_group()
        return True

    def result(self) -> Any:
        """Once it has ended: what its function returned, or else the error."""
        self._report.seek(0)
        try:
            report = json.load(self._report)
        except ValueError:
            raise ActorError(f"{self._name} {_ending(self._process.returncode)}.") from None
        if "result" in report:
            return report["result"]
        if "setting" in report:
            raise (NotInstalledError if report["not_installed"] else SettingError)(
                report["setting"]
            )
        raise ActorError(f"{self._name} failed: {report['cause']}")

    def terminate(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        """Kill it and whatever it started."""
        self._kill_group()
        self._process.wait()
        self._close_files()

    def _kill_group(self) -> None:
        # Only once: afterwards its number may be given to another process.
        if not self._swept:
            self._swept = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def _close_files(self) -> None:
        if not self._report.closed:
            self._report.close()
            os.close(self._lifeline)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    hint = " (out of memory?)" if -status == signal.SIGKILL else ""
    return f"was killed by {names.get(-status, f'signal {-status}')}{hint}"


def serve(function: Callable[..., Any]) -> NoReturn:
    """The child's half: call `function` with the parent's arguments, report, and exit."""
    lifeline, report_file = map(int, sys.argv[1:3])
    arguments = json.loads(sys.argv[3])
    del sys.argv[1:]  # Some environments parse the command line when imported.
    _die_with_parent(lifeline)
    faulthandler.enable()
    try:
        status, report = 0, {"result": function(**arguments)}
    except SettingError as error:
        not_installed = isinstance(error, NotInstalledError)
        status, report = 2, {"setting": str(error), "not_installed": not_installed}
    except BaseException as error:
        sys.stderr.write(traceback.format_exc())
        cause = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
        status, report = 1, {"cause": cause}
    with open(report_file, "w") as file:
        json.dump(report, file)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)  # A thread that an environment left behind must not hold the process.


def _die_with_parent(lifeline: int) -> None:
    if sys.platform == "linux":
        # The kernel itself kills the process group when the pipe closes, so this works even while
        # native code holds the GIL for ever.
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    # For other systems, and for a parent that died before the lines above.
    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
