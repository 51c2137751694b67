"""Sends released packets to whichever proxy answers, off the record and checkpoint paths."""

import itertools
import math
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..._core import endings
from ..._core.interrupts import start_thread
from ..._core.messages import WarnOnce
from ..options import AuditOption
from . import wire
from .ledger import AuditPacket, Ledger

_TIMEOUT_SECONDS = 3.0
_MAX_REPLY_BYTES = 32 * 1024
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.05, 5.0
_HURRIED_RETRY_SECONDS = 0.2


class Sender:
    """Runs a thread for as long as the ledger has released packets. `lock` guards the ledger."""

    def __init__(
        self,
        option: AuditOption,
        ledger: Ledger,
        lock: threading.Condition,
        delivered: Callable[[AuditPacket], None],
        failed: Callable[[], None],
    ) -> None:
        self.host_name = socket.gethostname()[:32]  # InLong's MySQL store holds no more.
        self._client = ProxyClient(option.hosts)
        self._close_timeout = option.close_timeout
        self._ledger = ledger
        self._lock = lock
        self._delivered = delivered
        self._failed = failed
        self._running = self._stopped = False
        self.hurried = False
        self.is_failing = False
        self._warn = WarnOnce()

    def wake(self) -> None:
        """See to it that released packets are sent. The caller does not hold the lock."""
        if self._claim() and (endings.has_ended() or not start_thread(self._run, "audit")):
            self._run(time.monotonic() + self._close_timeout)

    def flush(self, seconds: float) -> bool:
        """Wait until all that is released has been acknowledged, and tell whether it has."""
        deadline = time.monotonic() + seconds
        self.hurry()
        if self._claim():  # No thread could be started for it.
            self._run(deadline)
        with self._lock:
            self._lock.wait_for(lambda: not self._running, deadline - time.monotonic())
            self.hurried = False
            return self._ledger.next_released() is None

    def hurry(self) -> None:
        with self._lock:
            self.hurried = True
            self._lock.notify_all()

    def wait_for_room(self, rows: int) -> None:
        """While the proxy is taking packets, let the backlog get down to `rows`."""
        with self._lock:
            self._lock.wait_for(
                lambda: self._ledger.rows <= rows or self.is_failing or not self._running
            )

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._lock.notify_all()
        self._client.interrupt()

    def _claim(self) -> bool:
        """Tell whether there is something to send, and the caller is to send it."""
        with self._lock:
            if self._running or self._stopped or not self._ledger.next_released():
                return False
            self._running = True
            return True

    def _run(self, deadline: float = math.inf) -> None:
        pause = _FIRST_RETRY_SECONDS
        try:
            while packet := self._next(deadline):
                try:
                    self._client.send(packet, min(_TIMEOUT_SECONDS, deadline - time.monotonic()))
                except Exception as error:
                    self._note_failure(error, pause)
                    pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
                else:
                    pause = _FIRST_RETRY_SECONDS
                    with self._lock:
                        self.is_failing = False
                        self._ledger.acknowledge(packet)
                        self._delivered(packet)
                        self._lock.notify_all()
        except BaseException:
            self._next(-math.inf)
            raise

    def _note_failure(self, error: Exception, pause: float) -> None:
        self._failed()
        host = self._client.host
        self._warn(host, "Audit proxy %s:%d failed, and will be retried: %r", *host, error)
        with self._lock:
            self.is_failing = True
            self._lock.notify_all()
            hurried = self.hurried or endings.has_ended()
            if not self._stopped:
                self._lock.wait(min(pause, _HURRIED_RETRY_SECONDS) if hurried else pause)

    def _next(self, deadline: float) -> AuditPacket | None:
        with self._lock:
            over = self._stopped or time.monotonic() >= deadline
            packet = None if over else self._ledger.next_released()
            if packet is None:
                self._client.disconnect()
                self._running = False
                self._lock.notify_all()
            return packet


class ProxyClient:
    """Sends one request at a time, and turns to the next host after any failure."""

    def __init__(self, hosts: tuple[tuple[str, int], ...]) -> None:
        self._hosts = itertools.cycle(random.SystemRandom().sample(hosts, len(hosts)))
        self.host = hosts[0]
        self._socket: socket.socket | None = None
        self._request_ids = itertools.count(1)  # An empty reply would match id 0.

    def send(self, packet: AuditPacket, seconds: float) -> None:
        """Return once the proxy has acknowledged `packet`. Raise in every other case."""
        try:
            if self._socket is None:
                self.host = next(self._hosts)
                self._socket = socket.create_connection(self.host, seconds)
            connection, request_id = self._socket, next(self._request_ids)
            deadline = time.monotonic() + seconds
            connection.settimeout(seconds)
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
