"""An HTTP server that slow or abandoned connections cannot block."""

import errno
import os
import re
import socket
import socketserver
from contextlib import suppress
from typing import Any

from .._core.errors import bad_option

MAX_CONNECTIONS = 128


def parse_ports(port: int | str) -> list[range]:
    """Read `9249`, `9249-9260` or `9250-9252,9300`. Port 0 asks for any free one."""
    ranges = []
    for part in str(port).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < 65536:
            raise bad_option(
                "port", port, "a port or rising ranges, such as 9249 or 9250-9260,9300"
            )
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranges


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection. Past `MAX_CONNECTIONS`, the oldest is cut off."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = MAX_CONNECTIONS
    allow_reuse_address = os.name != "nt"  # On Windows it would let two servers share a port.

    def __init__(self, host: str, port: int, handler: Any) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: dict[socket.socket, None] = {}
        super().__init__((host, port), handler)

    @classmethod
    def bind_first_free(cls, host: str, ports: list[range], handler: Any) -> "Server":
        for port in (port for numbers in ports for port in numbers):
            try:
                return cls(host, port, handler)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    message = f"cannot listen on {host} port {port}: {error.strerror}"
                    raise OSError(error.errno, message) from None
        tried = ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ports)
        raise OSError(errno.EADDRINUSE, f"no free port in {tried} on {host}; give a wider range")

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections[request] = None
        self._cut_off(list(self._connections)[:-MAX_CONNECTIONS])
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no reason for a traceback."""

    def server_close(self) -> None:
        super().server_close()
        self._cut_off(list(self._connections))

    def leave_to_parent(self) -> None:
        for inherited in [self.socket, *self._connections]:
            if (descriptor := inherited.detach()) >= 0:
                socket.close(descriptor)

    def _cut_off(self, connections: list[socket.socket]) -> None:
        for connection in connections:
            self._connections.pop(connection, None)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
