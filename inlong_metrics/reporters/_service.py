"""What every running reporter does: start, close, survive fork and exit, and watch itself."""

import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

from .._core import endings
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


def instance_of(registry: MetricRegistry) -> str | None:
    """Processes that share a registry all send the same totals, and so are one instance."""
    share = registry.branch.tree.share
    return None if share is None else share.id


class Work(Protocol):
    """The thread or server of a reporter that has been started."""

    def ask_to_send(self, deadline: float, last: bool) -> None:
        """Begin a report at once. After the `last` one, stop."""

    def await_sent(self, deadline: float, last: bool) -> None:
        """The deadline is on the monotonic clock."""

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


class _Sending:
    """Reporters that send side by side, so that a stalled one does not use up another's time."""

    def __init__(self, deadlines: dict[Service, float], last: bool) -> None:
        self._last = last
        with _starting:
            take = _running.pop if last else _running.get
            self._runs = [
                (run, run.health.group, deadline)
                for service, deadline in deadlines.items()
                if (run := take(service, None))
            ]
        for run, _, deadline in self._runs:
            run.work.ask_to_send(deadline, last)
        _under_way[self] = None

    def wait(self, latest: float = float("inf")) -> None:
        for run, _, deadline in self._runs:
            run.work.await_sent(min(deadline, latest), self._last)
        _under_way.pop(self, None)
        for _, group, _ in self._runs if self._last else ():
            group.close()


def close_all(services: Iterable[Service], seconds: float | None = None) -> None:
    start = time.monotonic()
    _Sending({service: start + (seconds or service.timeout) for service in services}, True).wait()


class _AtTheEnd(endings.Ending):
    order = 1

    def hurry(self, start: float, most_seconds: float, last: bool) -> None:
        deadlines = {each: start + min(each.timeout, most_seconds) for each in list(_running)}
        _Sending(deadlines, last)

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        # A signal may have come in the middle of a `close`, or of the exit.
        for sending in list(_under_way):
            sending.wait(start + most_seconds)


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()
    for work, health in _running.values():
        work.leave_to_parent()
        health.group.close()
    _running.clear()
    _under_way.clear()


_starting = threading.RLock()
_running: dict[Service, _Run] = {}
_under_way: dict[_Sending, None] = {}
_at_the_end = _AtTheEnd()
endings.watch(_at_the_end)
in_forked_child(_after_fork)
