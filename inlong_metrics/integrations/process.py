"""The Python process, which Flink's JVM metrics do not see."""

import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from .._connector.publisher import Publisher
from .._core.errors import needs_extra
from .._core.group import MetricGroup
from .._core.instruments import FedCounter, Gauge
from .._core.samples import Spec

with needs_extra("process"):
    import psutil


class ProcessMetrics:
    """CPU, memory, threads, garbage collection, modules and network I/O, in the subgroup `process`.

    ProcessMetrics(registry)

    In PyFlink, give it `metric.group`. The values are read when a report is made.
    """

    def __init__(self, group: MetricGroup) -> None:
        self.group = group.add_group("process")
        publish = Publisher(self.group)
        publish.add("cpuLoad", _CpuLoad)
        publish.gauge("residentMemory", lambda: psutil.Process().memory_info().rss)
        publish.gauge("threadCount", lambda: psutil.Process().num_threads())
        publish.gauge("modulesLoaded", lambda: len(sys.modules))
        if not self.group.closed:
            publish.add("gcTime", _GcTime)
        totals: dict[str, Callable[[], int]] = {
            "cpuTime": lambda: int(time.process_time() * 1000),
            "gcCount": lambda: sum(generation["collections"] for generation in gc.get_stats()),
            "networkBytesReceived": lambda: getattr(psutil.net_io_counters(), "bytes_recv", 0),
            "networkBytesSent": lambda: getattr(psutil.net_io_counters(), "bytes_sent", 0),
        }
        for name, read in totals.items():
            publish.add(name, partial(_Observed, feed=read))

    def close(self) -> None:
        self.group.close()


class _Observed(FedCounter):
    """A total that the system keeps, so state does not."""

    __slots__ = ()
    _saved = False


class _GcTime(_Observed):
    """Times collections for as long as its group is open."""

    __slots__ = ("_began", "_seconds")

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, lambda: int(self._seconds * 1000))
        self._reset()

    def _note(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = time.perf_counter()
        elif self._began:
            self._seconds += time.perf_counter() - self._began

    def _reset(self) -> None:
        self._began = self._seconds = 0.0
        if self._note not in gc.callbacks:
            gc.callbacks.append(self._note)

    def _close(self) -> None:
        if self._note in gc.callbacks:
            gc.callbacks.remove(self._note)


class _CpuLoad(Gauge):
    __slots__ = ("_before",)
    tick_seconds: ClassVar[int] = 5
    _before: tuple[float, float]

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._reset()

    def _tick(self) -> None:
        (used, began), now = self._before, (time.process_time(), time.monotonic())
        self._before = now
        if now[1] > began:
            self.set((now[0] - used) / (now[1] - began))

    def _reset(self) -> None:
        self._before = (time.process_time(), time.monotonic())
