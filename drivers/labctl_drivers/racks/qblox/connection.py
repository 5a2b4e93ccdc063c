"""Reach a Cluster without a discovery broadcast, and without waiting for ever.

The driver's sockets time out after a minute, and it reads without end from one that the Cluster has closed.
"""

import re
import socket
from collections.abc import Mapping
from typing import Any

from labctl_data.errors import BadInput

_SCPI_PORT = 5025


class _Watched(socket.socket):
    def recv(self, size: int, flags: int = 0, /) -> bytes:
        buffer = bytearray(size)
        return bytes(buffer[: self.recv_into(buffer, size, flags)]) if size else b""

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        if not (count := super().recv_into(buffer, nbytes, flags)):
            raise ConnectionError("the connection was closed")
        return count


def watch(transport: Any, timeout_s: float) -> None:
    """Make one of the driver's connections fail when it is closed, or silent for too long."""
    if not isinstance(transport._socket, _Watched):
        transport._socket = _Watched(fileno=transport._socket.detach())
        transport.timeout = timeout_s


def probe(name: str, arguments: Mapping[str, Any], timeout_s: float) -> None:
    """Before a driver is made with these arguments, see that they are safe and that the Cluster answers."""
    found = re.fullmatch(r"ip://([\w.-]+)", str(arguments.get("identifier")))
    if not found or "dummy_cfg" in arguments:
        raise BadInput(f"instruments.{name}.init needs an identifier such as ip://192.168.0.2, and no dummy_cfg")
    with socket.create_connection((found[1], arguments.get("port") or _SCPI_PORT), timeout_s) as line:
        line.sendall(b"*IDN?\n")
        if not line.recv(4096):
            raise ConnectionError("the connection was closed")
