"""The Python process, which Flink's JVM metrics do not see."""

import gc
import sys
import time

from .._connector import catalog
from .._connector.parts.metrics import Metrics
from .._core.clock import Clock
from .._core.groups import MetricGroup
from .._core.messages import needs_extra
from .._core.series import TICK_SECONDS, Member

with needs_extra("process"):
    import psutil


class ProcessMetrics:
    """CPU, memory, threads, garbage collection, modules and network I/O, in the subgroup `process`.

    ProcessMetrics(registry)

    In PyFlink, give it `metric.group`. The values are read when a report is made.
    """

    def __init__(self, group: MetricGroup) -> None:
        self.group = group.add_group("process")
        if self.group.closed:
            return
        metrics = Metrics(self.group.branch)
        metrics.gauge(catalog.CPU_LOAD, metrics.attach(_CpuLoad(metrics.clock)).read)
        metrics.gauge(catalog.MEMORY, _memory)
        metrics.gauge(catalog.THREADS, _threads)
        metrics.gauge(catalog.MODULES, _modules)
        metrics.counter(catalog.GC_TIME, metrics.attach(_GcTime()).watch().milliseconds)
        metrics.counter(catalog.CPU_TIME, _cpu_ms)
        metrics.counter(catalog.GC_COUNT, _collections)
        metrics.counter(catalog.BYTES_RECEIVED, _bytes_received)
        metrics.counter(catalog.BYTES_SENT, _bytes_sent)

    def close(self) -> None:
        """Remove the series, and stop timing garbage collections."""
        self.group.close()


def _memory() -> int:
    return int(psutil.Process().memory_info().rss)


def _threads() -> int:
    return psutil.Process().num_threads()


def _modules() -> int:
    return len(sys.modules)


def _cpu_ms() -> int:
    return int(time.process_time() * 1000)


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def _bytes_received() -> int:
    return getattr(psutil.net_io_counters(), "bytes_recv", 0)


def _bytes_sent() -> int:
    return getattr(psutil.net_io_counters(), "bytes_sent", 0)


class _GcTime(Member):
    """Times collections for as long as its group is open."""

    _began = _seconds = 0.0

    def watch(self) -> "_GcTime":
        if self._note not in gc.callbacks:
            gc.callbacks.append(self._note)
        return self

    def milliseconds(self) -> int:
        return int(self._seconds * 1000)

    def reset(self) -> None:
        self._began = self._seconds = 0.0
        self.watch()

    def group_closed(self) -> None:
        if self._note in gc.callbacks:
            gc.callbacks.remove(self._note)

    def _note(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = time.perf_counter()
        elif self._began:
            self._seconds += time.perf_counter() - self._began


class _CpuLoad(Member):
    tick_seconds = TICK_SECONDS
    _before: tuple[float, float]
    _load: float | None

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.reset()

    def read(self) -> float | None:
        return self._load

    def tick(self) -> None:
        (used, began), now = self._before, (time.process_time(), self._clock.monotonic())
        self._before = now
        if now[1] > began:
            self._load = (now[0] - used) / (now[1] - began)

    def reset(self) -> None:
        self._before = (time.process_time(), self._clock.monotonic())
        self._load = None
