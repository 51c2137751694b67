"""Runs a reporter at an interval, on a thread of its own."""

import threading
import time
from typing import Protocol

from .._core.durations import Duration, to_seconds
from .._core.feed import Feed
from .._core.registry import MetricRegistry
from .._core.samples import Reading
from ._credentials import describe
from ._lifecycle import Keep, Service, select


class Reporter(Protocol):
    """Sends readings somewhere. Calls never overlap, and an exception counts as a failure."""

    def report(self, reading: Reading, /) -> object: ...


class ScheduledReporter(Service):
    """Gives a Reporter of your own a reading at each interval, and a last one at `close`.

    with ScheduledReporter(registry, MyReporter(), interval="30 s"):
        run_connector()

    If the reporter has a `close()`, that is called after the last reading.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        reporter: Reporter,
        interval: Duration = 10,
        *,
        timeout: Duration = 10,
        keep: Keep = None,
        name: str | None = None,
    ) -> None:
        super().__init__(registry, name or type(reporter).__name__, timeout, keep)
        if not callable(getattr(reporter, "report", None)):
            raise TypeError(f"{type(reporter).__name__} has no report(reading) method")
        self.interval = to_seconds(interval, "interval")
        self._reporter = reporter
        self._one_at_a_time = threading.Lock()

    def _start(self) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._run,
            args=(Feed(self._registry), self._stop),
            name=f"inlong-metrics-{self.name}",
            daemon=True,
        )
        self._thread.start()

    def _ask_to_stop(self) -> None:
        self._stop.set()

    def _await_stop(self, seconds: float) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(seconds)
            if self._thread.is_alive():
                self._note_failure("the last report was not done by the deadline of close()")

    def _leave_to_parent(self) -> None:
        self._one_at_a_time = threading.Lock()

    def _run(self, feed: Feed, stop: threading.Event) -> None:
        pause, last = self.interval, False
        while not last:
            last = stop.wait(pause)
            start = time.monotonic()
            # After a close() that timed out, the old thread may still be in its report.
            with self._one_at_a_time, self._reporting():
                feed.deliver(lambda reading: self._reporter.report(select(reading, self._keep)))
            # However slow reports are, they never run back to back.
            pause = max(self.interval - (time.monotonic() - start), self.interval / 2)
        feed.close()
        if close := getattr(self._reporter, "close", None):
            try:
                with self._one_at_a_time:
                    close()
            except Exception as error:
                self._note_failure(describe(error))
