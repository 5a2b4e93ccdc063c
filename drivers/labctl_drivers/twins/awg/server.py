"""A loopback TCP server for one instrument, whose connections can be cut."""

import contextlib
import io
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

HOST = "127.0.0.1"
Answer: TypeAlias = Callable[[io.BufferedReader], bytes]
"""Reads one message, and returns what to send back."""


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, answer: Answer) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port: int = self.server_address[1]
        self._answer, self._connections = answer, set[socket.socket]()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        with contextlib.suppress(OSError), request.makefile("rb") as stream:
            while stream.peek(1) and request in self._connections:
                if reply := self._answer(stream):
                    request.sendall(reply)
                elif hasattr(socket, "TCP_QUICKACK"):  # or the client holds its next command back for 40 ms
                    request.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        request.close()

    def drop(self) -> None:
        """Reset every connection."""
        dropped, self._connections = self._connections, set()
        for connection in list(dropped):
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self.drop()
