"""A gRPC server with health and reflection, on an event loop in a thread of its own."""

import asyncio
import atexit
import functools
import socket
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from seedbed_protos import channel, security
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError

_Result = TypeVar("_Result")
_EXIT_SECONDS = 2.0  # a forced stop does not wait for a stuck update


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """It is never closed: gRPC still delivers events to a loop after its server has gone."""
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="serving", daemon=True)
    thread.start()

    # A timer or an event that reached the loop after Python had gone would be a segfault.
    @atexit.register
    def stop() -> None:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_EXIT_SECONDS)

    return loop


class Listener:
    def __init__(
        self,
        address: Address,
        service: str,
        methods: dict[str, Any],
        options: Sequence[tuple[str, int]] = (),
    ) -> None:
        self._service, self._methods = service, methods
        self._options = list((dict(channel.SERVER_OPTIONS) | dict(options)).items())
        self._server, port = _run(self._start(address))
        self.address = Address(address.host, port)

    def call(self, function: Callable[[], object]) -> None:
        """Run a function on the event loop, and wait for it."""

        async def called() -> None:
            function()

        _run(called())

    def call_soon(self, function: Callable[[], object]) -> None:
        _event_loop().call_soon_threadsafe(function)

    def stop_reporting_health(self) -> None:
        _run(self._health.enter_graceful_shutdown())

    def close(self, grace_seconds: float) -> None:
        """Give open streams this long to hear how the run ended."""
        _run(self._server.stop(grace_seconds))

    async def _start(self, address: Address) -> tuple[grpc.aio.Server, int]:
        require_bindable(address, "--listen")
        credentials = security.server_credentials()
        handler = grpc.method_handlers_generic_handler(self._service, self._methods)
        server = grpc.aio.server(handlers=[handler], options=self._options)
        self._health = health.aio.HealthServicer()
        await self._health.set(self._service, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            [self._service, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        if credentials:
            port = server.add_secure_port(str(address), credentials)
        else:
            port = server.add_insecure_port(str(address))
        await server.start()
        return server, port


def _run(work: Coroutine[Any, Any, _Result]) -> _Result:
    return asyncio.run_coroutine_threadsafe(work, _event_loop()).result()


def require_bindable(address: Address, flag: str) -> None:
    """gRPC does not say why it cannot bind, and is content with some of a name's addresses."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(address, family=family).close()
    except OSError as error:
        cause = (error.strerror or str(error)).split(" (while")[0]
        raise SettingError(
            f"Cannot listen on {address}: {cause}. Choose another with {flag}."
        ) from error
