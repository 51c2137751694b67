"""A connection to whichever audit proxy answers."""

import itertools
import random
import socket
import time
from contextlib import suppress

from . import wire
from .packets import Packet

_TIMEOUT_SECONDS = 3.0
_MAX_REPLY_BYTES = 32 * 1024


class ProxyClient:
    """Sends one request at a time, and turns to the next host after any failure."""

    def __init__(self, hosts: tuple[tuple[str, int], ...]) -> None:
        self._hosts = itertools.cycle(random.SystemRandom().sample(hosts, len(hosts)))
        self.host = hosts[0]
        self._socket: socket.socket | None = None
        self._request_ids = itertools.count(1)  # An empty reply would match id 0.

    def send(self, packet: Packet) -> None:
        """Return once the proxy has acknowledged `packet`. Raise in every other case."""
        try:
            if self._socket is None:
                self.host = next(self._hosts)
                self._socket = socket.create_connection(self.host, _TIMEOUT_SECONDS)
            connection, request_id = self._socket, next(self._request_ids)
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.sendall(wire.request_frame(packet, request_id))
            length = int.from_bytes(_receive(connection, 4, deadline), "big")
            if length > _MAX_REPLY_BYTES:
                raise ConnectionError(f"a reply of {length} bytes is not an audit proxy's")
            if not wire.is_success(_receive(connection, length, deadline), request_id):
                raise ConnectionError("the reply was not SUCCESS for this request")
        except BaseException:
            self.disconnect()
            raise

    def disconnect(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            connection.close()

    def interrupt(self) -> None:
        """Make a `send` that is waiting on another thread fail now."""
        if (connection := self._socket) is not None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _receive(connection: socket.socket, length: int, deadline: float) -> bytes:
    received = b""
    while len(received) < length:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        chunk = connection.recv(length - len(received))
        if not chunk:
            raise ConnectionError("the proxy closed the connection without a reply")
        received += chunk
    return received
