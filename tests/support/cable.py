"""A TCP relay on loopback that can be unplugged: both ends then hear nothing, as in a partition."""

import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, target):
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.plugged = threading.Event()
        self.plugged.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.plugged.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=[self._listener.accept()[0]], daemon=True
                ).start()

    def _relay(self, near):
        self.plugged.wait()
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            back = threading.Thread(target=self._pump, args=[far, near], daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.plugged.wait()
                sink.sendall(data)
        self.plugged.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
