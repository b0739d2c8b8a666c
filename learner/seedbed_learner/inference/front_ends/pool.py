"""Keeps a learner's front ends running, all on one port."""

import asyncio
import logging
import signal
import socket
import statistics
import time
from collections.abc import Callable
from functools import partial

from seedbed_learner.inference.front_ends import messages
from seedbed_learner.inference.front_ends.link import Link, StreamHandler
from seedbed_learner.system.event_loop import call_on_loop, run_on_loop
from seedbed_learner.system.grpc_server import require_bindable
from seedbed_learner.system.stopping import Stop
from seedbed_learner.telemetry.counters import StageClock
from seedbed_protos import security
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

_POLL_SECONDS = 0.01
_RESTART_SECONDS = 0.5
_PING_SECONDS = 1.0
# One that takes longer over an answer or its exit is frozen, and is killed.
_SILENCE_SECONDS = 15
_ENVS_EACH, _CORES_EACH, _MOST = 128, 4, 8


def choose_count(envs: int, cores: int) -> int:
    """For --front-ends auto, on a GPU. A single one would only move the limit to itself."""
    count = min(envs // _ENVS_EACH, cores // _CORES_EACH, _MOST)
    return count if count > 1 else 0


class FrontEndError(RuntimeError):
    pass


class FrontEnds:
    """In place of a GrpcServer. Linux deals new connections out among those that listen.

    One that is killed is replaced. One that fails by itself ends the run, as the same error would
    in the learner's own process.
    """

    def __init__(
        self,
        address: Address,
        count: int,
        handle_stream: StreamHandler,
        stop: Stop,
        stages: StageClock,
    ) -> None:
        require_bindable(address, "--listen")
        security.server_credentials()  # so that a wrong file is a wrong setting
        self._handle_stream, self._stop, self._stages = handle_stream, stop, stages
        # Bound but not listening, it keeps the port while a front end is replaced.
        self._port = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            self._port.setsockopt(socket.SOL_SOCKET, option, 1)
        self._port.bind(address)
        self.address = Address(address.host, self._port.getsockname()[1])
        # Until a front end listens, only this name tells another learner that the port is taken.
        self._claim = socket.socket(socket.AF_UNIX)
        try:
            self._claim.bind(f"\0seedbed {self._port.getsockname()[:2]}")
        except OSError as error:
            self._port.close()
            self._claim.close()
            raise SettingError(
                f"Cannot listen on {address}: {error.strerror}. Choose another with --listen."
            ) from error
        self._links: dict[int, Link] = {}
        self._has_started = False
        self._tasks = [call_on_loop(asyncio.create_task, self._keep(i)) for i in range(count)]
        self._watcher = call_on_loop(asyncio.create_task, self._watch())
        while sum(link.is_listening for link in list(self._links.values())) < count:
            if stop.reason:
                break
            time.sleep(_POLL_SECONDS)
        if stop.error:
            self.close(0)
            raise stop.error
        self._has_started = True

    async def end_round(self, mean_steps: float) -> None:
        await self._ask_all(partial(messages.EndRound, mean_steps=mean_steps))

    def finish(self, flushes: bool) -> None:
        """Once serving has stopped. Afterwards no unroll reaches the buffer."""
        if flushes:
            run_on_loop(self._ask_all(messages.Flush))
        call_on_loop(self._stop_storing)

    def stop_reporting_health(self) -> None:
        call_on_loop(self._send_to_all, messages.StopReportingHealth())

    def close(self, grace_seconds: float) -> None:
        """Call it once the run has a stop reason."""
        run_on_loop(self._close(grace_seconds))
        self._port.close()
        self._claim.close()

    async def _keep(self, index: int) -> None:
        try:
            while not self._stop.reason:
                link = self._links[index] = Link(self.address, self._handle_stream, self._stop)
                try:
                    await link.run()
                except BaseException:
                    link.process.kill()
                    raise
                finally:
                    status = await asyncio.to_thread(link.process.wait)
                if status > 0 or (status and not self._has_started):
                    raise FrontEndError(f"a front end failed with status {status}; see above")
                if not self._stop.reason:
                    logger.warning(
                        f"A front end was lost ({signal.strsignal(-status or signal.SIGHUP)}), "
                        "with its open unrolls. Its actors join again, and another takes its place."
                    )
                    await asyncio.sleep(_RESTART_SECONDS)
        except Exception as error:
            self._stop.fail(error)

    async def _watch(self) -> None:
        """A frozen one may hold an evaluation, for which all later ones would wait."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await self._ask_all(messages.Ping)
            loads = [link.load for link in self._links.values()]
            self._stages.note_front_ends(statistics.mean(loads))

    async def _ask_all(self, question: Callable[[int], messages.Question]) -> None:
        async def ask(link: Link) -> None:
            answer = asyncio.create_task(link.ask(question))
            # Second by second, so that a pause of this process is not taken for silence.
            for _ in range(_SILENCE_SECONDS):
                if (await asyncio.wait([answer], timeout=1))[0]:
                    return
            link.process.kill()

        await asyncio.gather(*map(ask, self._links.values()))

    def _stop_storing(self) -> None:
        for link in self._links.values():
            link.stores_unrolls = False

    def _send_to_all(self, message: object) -> None:
        for link in self._links.values():
            link.send(message)

    async def _close(self, grace_seconds: float) -> None:
        self._watcher.cancel()
        self._stop_storing()
        self._send_to_all(messages.Exit(grace_seconds))
        await asyncio.wait(self._tasks, timeout=_SILENCE_SECONDS)
        for link in self._links.values():
            link.process.kill()
        await asyncio.wait(self._tasks)
