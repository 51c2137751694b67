"""What every running reporter does: start, close, survive fork and exit, and watch itself."""

import atexit
import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

from .._core.clock import in_forked_child
from .._core.groups import MetricRegistry
from .._core.messages import WarnOnce
from .._core.reading import Reading, Sample
from .._core.settings import Duration, to_seconds
from ._credentials import describe

Keep = Callable[[Sample], bool] | None
"""Tells which samples a reporter sends. None keeps all."""

ServiceT = TypeVar("ServiceT", bound="Service")


def select(reading: Reading, keep: Keep) -> Reading:
    return reading._replace(samples=tuple(filter(keep, reading.samples))) if keep else reading


class Work(Protocol):
    """The thread or server of a reporter that has been started."""

    def ask_to_stop(self) -> None: ...

    def await_stop(self, seconds: float) -> None: ...

    def leave_to_parent(self) -> None:
        """In a forked child: let go of the parent's sockets, without disturbing them."""


class Health:
    """A reporter's own failures and timing, which it reports along with everything else."""

    def __init__(self, name: str) -> None:
        self.failures = 0
        self.last_report_ms = 0.0
        self._name = name
        self._warn = WarnOnce()

    def open(self, registry: MetricRegistry) -> None:
        names = (f"{self._name}-{n}" if n > 1 else self._name for n in itertools.count(1))
        free = next(name for name in names if not registry.branch.find((("reporter", name),)))
        self.group = registry.add_group("reporter", free)
        self._failures = self.group.counter(
            "reporterFailures", unit="{report}", help="Reports that failed."
        )
        self._duration = self.group.gauge(
            "reporterLastReportTime", unit="ms", help="Duration of the last report."
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Time one report, and keep its failure from the job."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.note_failure(describe(error))
        finally:
            self.last_report_ms = (time.perf_counter() - start) * 1000
            self._duration.set(self.last_report_ms)

    def note_failure(self, cause: str) -> None:
        self._failures.inc()
        self.failures += 1
        self._warn(
            cause.partition(":")[0],
            "Reporter %r failed; reporterFailures counts any further failures: %s",
            self._name,
            cause,
        )


class Service(ABC):
    """A reporter that can be started and closed. It is closed at interpreter exit at the latest.

    `name` is its label in its own metrics, and `timeout` the seconds that `close` may take.
    """

    def __init__(self, registry: MetricRegistry, name: str, timeout: Duration, keep: Keep) -> None:
        if not isinstance(registry, MetricRegistry):
            raise TypeError(f"a reporter needs a MetricRegistry, not {type(registry).__name__}")
        self.name = name
        self.timeout = to_seconds(timeout, "timeout")
        self._registry = registry
        self._keep = keep
        self._health = Health(name)

    @property
    def failures(self) -> int:
        """How many reports have failed."""
        return self._health.failures

    @property
    def last_report_ms(self) -> float:
        """How long the last report took."""
        return self._health.last_report_ms

    def start(self: ServiceT) -> ServiceT:
        """Begin reporting, unless it has begun. Return the reporter."""
        with _starting:
            if self not in _running:
                self._health.open(self._registry)
                try:
                    _running[self] = _Run(self._start(), self._health)
                except BaseException:
                    self._health.group.close()
                    raise
        return self

    def close(self, timeout: Duration | None = None) -> None:
        """Send the last values and stop, within `timeout` or else the reporter's own."""
        close_all([self], None if timeout is None else to_seconds(timeout, "timeout"))

    def __enter__(self: ServiceT) -> ServiceT:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _start(self) -> Work: ...


class _Run(NamedTuple):
    work: Work
    health: Health


def close_all(services: Iterable[Service], seconds: float | None = None) -> None:
    """Close side by side, so that a stalled reporter does not use up another's time."""
    start = time.monotonic()
    with _starting:
        runs = [
            (run, run.health.group, start + (seconds or service.timeout))
            for service in services
            if (run := _running.pop(service, None))
        ]
    for run, _, _ in runs:
        run.work.ask_to_stop()
    for run, _, deadline in runs:
        run.work.await_stop(max(0.0, deadline - time.monotonic()))
    for _, group, _ in runs:
        group.close()


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()
    for work, health in _running.values():
        work.leave_to_parent()
        health.group.close()
    _running.clear()


_starting = threading.RLock()
_running: dict[Service, _Run] = {}
atexit.register(lambda: close_all(list(_running)))
in_forked_child(_after_fork)
