"""Sends released packets to whichever proxy answers, off the record and checkpoint paths."""

import atexit
import itertools
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..._core.clock import in_forked_child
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
        self._running = self._stopped = self._hurried = False
        self._warn = WarnOnce()

    def wake(self) -> None:
        """See to it that released packets are sent. The caller holds the lock."""
        if not self._running and not self._stopped and self._ledger.next_released():
            self._running = True
            _sending.add(self)
            threading.Thread(target=self._run, name="inlong-metrics-audit", daemon=True).start()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until all that is released has been acknowledged, and tell whether it has."""
        seconds = self._close_timeout if timeout is None else timeout
        with self._lock:
            self._hurried = True
            self._lock.notify_all()
            self._lock.wait_for(lambda: not self._running, seconds)
            self._hurried = False
            return self._ledger.next_released() is None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            _sending.discard(self)
            self._lock.notify_all()
        self._client.interrupt()

    def _run(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while packet := self._next():
            try:
                self._client.send(packet)
            except Exception as error:
                self._failed()
                host = self._client.host
                self._warn(host, "Audit proxy %s:%d failed, and will be retried: %r", *host, error)
                with self._lock:
                    longest = _HURRIED_RETRY_SECONDS if self._hurried else _LONGEST_RETRY_SECONDS
                    if not self._stopped:
                        self._lock.wait(min(pause, longest))
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            else:
                pause = _FIRST_RETRY_SECONDS
                with self._lock:
                    self._ledger.acknowledge(packet)
                    self._delivered(packet)

    def _next(self) -> AuditPacket | None:
        with self._lock:
            packet = None if self._stopped else self._ledger.next_released()
            if packet is None:
                self._client.disconnect()
                self._running = False
                _sending.discard(self)
                self._lock.notify_all()
            return packet


class ProxyClient:
    """Sends one request at a time, and turns to the next host after any failure."""

    def __init__(self, hosts: tuple[tuple[str, int], ...]) -> None:
        self._hosts = itertools.cycle(random.SystemRandom().sample(hosts, len(hosts)))
        self.host = hosts[0]
        self._socket: socket.socket | None = None
        self._request_ids = itertools.count(1)  # An empty reply would match id 0.

    def send(self, packet: AuditPacket) -> None:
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


def _flush_at_exit() -> None:
    for sender in list(_sending):
        sender.flush()


_sending: set[Sender] = set()
atexit.register(_flush_at_exit)
in_forked_child(_sending.clear)
