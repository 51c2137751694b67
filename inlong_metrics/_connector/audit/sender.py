"""Delivers released packets, off the record and checkpoint paths."""

import atexit
import threading
from collections.abc import Callable

from ..._core.clock import in_forked_child
from ..._core.errors import WarnOnce
from .client import ProxyClient
from .ledger import Ledger
from .options import AuditOption
from .packets import Packet

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.05, 5.0
_HURRIED_RETRY_SECONDS = 0.2


class Sender:
    """Runs a thread for as long as the ledger has released packets. `lock` guards the ledger."""

    def __init__(
        self,
        option: AuditOption,
        ledger: Ledger,
        lock: threading.Condition,
        delivered: Callable[[Packet], None],
        failed: Callable[[], None],
    ) -> None:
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

    def _next(self) -> Packet | None:
        with self._lock:
            packet = None if self._stopped else self._ledger.next_released()
            if packet is None:
                self._client.disconnect()
                self._running = False
                _sending.discard(self)
                self._lock.notify_all()
            return packet


def _flush_at_exit() -> None:
    for sender in list(_sending):
        if not sender._stopped:
            sender.flush()


_sending: set[Sender] = set()
atexit.register(_flush_at_exit)
in_forked_child(_sending.clear)
