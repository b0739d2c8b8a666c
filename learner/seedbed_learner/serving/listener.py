"""The gRPC server and the thread of its event loop."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future

import grpc
import uvloop

from seedbed_learner.stopping import Stop
from seedbed_protos import channel
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError


class Listener:
    def __init__(self, address: Address, handler: grpc.GenericRpcHandler, stop: Stop) -> None:
        self._bound: Future[Address] = Future()
        self._grace: Future[float] = Future()
        self._thread = stop.start_thread(
            "serving", lambda: uvloop.run(self._serve(address, handler))
        )
        self.address = self._bound.result()

    def call(self, function: Callable[[], None]) -> None:
        """Run a function on the event loop, and wait for it."""

        async def called() -> None:
            function()

        asyncio.run_coroutine_threadsafe(called(), self._loop).result()

    def close(self, grace_seconds: float) -> None:
        """Give open streams this long to hear how the run ended."""
        self._grace.set_result(grace_seconds)
        self._thread.join(grace_seconds + 5)

    async def _serve(self, address: Address, handler: grpc.GenericRpcHandler) -> None:
        try:
            self._loop = asyncio.get_running_loop()
            require_bindable(address, "--listen")
            server = grpc.aio.server(handlers=[handler], options=channel.SERVER_OPTIONS)
            port = server.add_insecure_port(str(address))
            await server.start()
        except Exception as error:
            self._bound.set_exception(error)
            return
        self._bound.set_result(Address(address.host, port))
        await server.stop(await asyncio.wrap_future(self._grace))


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
