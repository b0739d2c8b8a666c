"""A small HTTP server, for metrics and the dashboard."""

import socket
import sys
import threading
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError

_POLL_SECONDS = 0.2


class _Handler(WSGIRequestHandler):
    timeout = 60  # browsers open spare connections, and each holds a thread

    def log_message(self, format: str, *args: Any) -> None:
        pass


class HttpServer(ThreadingMixIn, WSGIServer):
    """Serves at once, with a thread for each request. `flag` is what gave the address."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: Address, app: WSGIApplication, flag: str) -> None:
        try:
            found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
            self.address_family = found[0]
            super().__init__((str(found[4][0]), address.port), _Handler)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "that is no host's name"
            raise SettingError(
                f"Cannot listen on {address}: {cause}. Choose another with {flag}."
            ) from error
        self.address = Address(address.host, self.server_port)
        self.set_app(app)
        threading.Thread(
            target=self.serve_forever, args=[_POLL_SECONDS], name="http", daemon=True
        ).start()

    @property
    def urls(self) -> str:
        """For people. A browser does not open the address that stands for all interfaces."""
        host, port = self.address
        if loopback := {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host):
            return f"http://{Address(loopback, port)}/ and http://{socket.gethostname()}:{port}/"
        return f"http://{self.address}/"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            super().handle_error(request, client_address)
