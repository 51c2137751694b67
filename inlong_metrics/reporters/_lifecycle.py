"""What every running reporter does: start, close, survive fork and exit, and watch itself."""

import atexit
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .._core.clock import in_forked_child
from .._core.durations import Duration, to_seconds
from .._core.errors import WarnOnce
from .._core.registry import MetricRegistry
from .._core.samples import Reading, Sample
from ._credentials import describe

Keep = Callable[[Sample], bool] | None
"""Tells which samples a reporter sends. None keeps all."""

ServiceT = TypeVar("ServiceT", bound="Service")

_running: dict["Service", None] = {}


def select(reading: Reading, keep: Keep) -> Reading:
    return reading._replace(samples=tuple(filter(keep, reading.samples))) if keep else reading


class Service:
    """A reporter that can be started and closed. It is closed at interpreter exit at the latest."""

    def __init__(self, registry: MetricRegistry, name: str, timeout: Duration, keep: Keep) -> None:
        if not isinstance(registry, MetricRegistry):
            raise TypeError(f"a reporter needs a MetricRegistry, not {type(registry).__name__}")
        self.name = name
        self.timeout = to_seconds(timeout, "timeout")
        self.failures = 0
        self.last_report_ms = 0.0
        self._registry = registry
        self._keep = keep
        self._warn = WarnOnce()
        self._lifecycle = threading.RLock()

    def start(self: ServiceT) -> ServiceT:
        with self._lifecycle:
            if self not in _running:
                self._open_health()
                try:
                    self._start()
                except BaseException:
                    self._health.close()
                    raise
                _running[self] = None
        return self

    def close(self, timeout: Duration | None = None) -> None:
        """Send the last values and stop, within `timeout` or else the reporter's own."""
        seconds = self.timeout if timeout is None else to_seconds(timeout, "timeout")
        close_all([self], seconds)

    def __enter__(self: ServiceT) -> ServiceT:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        raise NotImplementedError

    def _ask_to_stop(self) -> None:
        raise NotImplementedError

    def _await_stop(self, seconds: float) -> None:
        raise NotImplementedError

    def _leave_to_parent(self) -> None:
        """In a forked child: let go of the parent's sockets, without disturbing them."""
        raise NotImplementedError

    def _open_health(self) -> None:
        registry = self._registry
        with registry._lock:
            names = (f"{self.name}-{n}" if n > 1 else self.name for n in itertools.count(1))
            free = next(name for name in names if not registry._find_child("reporter", name))
            self._health = registry.add_group("reporter", free)
        self._failures = self._health.counter(
            "reporterFailures", unit="{report}", help="Reports that failed."
        )
        self._duration = self._health.gauge(
            "reporterLastReportTime", unit="ms", help="Duration of the last report."
        )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Time one report, and keep its failure from the job."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            self._note_failure(describe(error))
        finally:
            self.last_report_ms = (time.perf_counter() - start) * 1000
            self._duration.set(self.last_report_ms)

    def _note_failure(self, cause: str) -> None:
        self._failures.inc()
        self.failures += 1
        self._warn(
            cause.partition(":")[0],
            "Reporter %r failed; reporterFailures counts any further failures: %s",
            self.name,
            cause,
        )


def close_all(services: list[Service], seconds: float | None = None) -> None:
    """Close side by side, so that a stalled reporter does not use up another's time."""
    start = time.monotonic()
    stopping = []
    for service in services:
        with service._lifecycle:
            if service in _running:
                del _running[service]
                service._ask_to_stop()
                stopping.append(service)
    for service in stopping:
        service._await_stop(max(0.0, start + (seconds or service.timeout) - time.monotonic()))
    for service in stopping:
        service._health.close()


def _after_fork() -> None:
    for service in _running:
        service._lifecycle = threading.RLock()
        service._leave_to_parent()
        service._health.close()
    _running.clear()


atexit.register(lambda: close_all(list(_running)))
in_forked_child(_after_fork)
