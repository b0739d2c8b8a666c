"""HOST:PORT, as users write it."""

import ipaddress
from typing import NamedTuple

from seedbed_protos.settings import SettingError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65_535:
            raise SettingError(f"{flag} takes HOST:PORT, such as 127.0.0.1:50051, not {text!r}.")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
