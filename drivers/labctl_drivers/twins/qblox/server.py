"""SCPI over TCP, at a loopback address of its own."""

import contextlib
import random
import re
import socket
import threading
from collections.abc import Callable, Mapping
from typing import TypeAlias

from labctl_data.errors import JobFailed

Reply: TypeAlias = str | list[bytes] | None
"""A line, a row of binary blocks, or nothing."""

_BLOCK = re.compile(rb" #(\d)")


def _encoded(reply: str | list[bytes]) -> bytes:
    if isinstance(reply, str):
        return reply.encode() + b"\r\n"
    return b",".join(b"#%d%d%b" % (len(str(len(block))), len(block), block) for block in reply) + b"\r\n"


class Server:
    """The driver's ports are fixed, so twins differ in their address. Each port has a prefix for its commands."""

    def __init__(self, prefixes: Mapping[int, str], answer: Callable[[str, bytes], Reply]) -> None:
        self._answer, self._connections = answer, set[socket.socket]()
        draw = random.SystemRandom()
        hosts = ["127." + ".".join(str(draw.randrange(1, 255)) for _ in range(3)) for _ in range(8)]
        for self.host in (*hosts, "127.0.0.1"):  # macOS has only the last
            with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                self._listeners = [opened.enter_context(socket.create_server((self.host, p))) for p in prefixes]
                opened.pop_all()
                break
        else:
            raise JobFailed(f"no loopback address has the ports {', '.join(map(str, prefixes))} free")
        for listener, prefix in zip(self._listeners, prefixes.values(), strict=True):
            threading.Thread(target=self._accept, args=(listener, prefix), daemon=True).start()

    def _accept(self, listener: socket.socket, prefix: str) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection, prefix), daemon=True).start()

    def _serve(self, connection: socket.socket, prefix: str) -> None:
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while line := stream.readline():
                block = b""
                if found := _BLOCK.search(line):
                    start = found.end() + int(found[1])
                    size = int(line[found.end() : start])
                    line, block = line[: found.start()], (line[start:] + stream.read(start + size + 1 - len(line)))[:-1]
                if (reply := self._answer(prefix + line.decode().strip(), block)) is not None:
                    connection.sendall(_encoded(reply))
        self._connections.discard(connection)

    def drop(self) -> None:
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for listener in self._listeners:
            with listener, contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        self.drop()
