"""Runs a reporter at an interval, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from .._core.groups import MetricRegistry
from .._core.reading import Path, Reading, Sample
from .._core.settings import Duration, to_seconds
from .._core.tree import Subscription, Tree
from ._credentials import describe
from ._service import Health, Keep, Service, select


class Reporter(Protocol):
    """Sends readings somewhere. Calls never overlap, and an exception counts as a failure."""

    def report(self, reading: Reading, /) -> object:
        """Send one reading. If this raises, closed groups' last values come again next time."""


class ScheduledReporter(Service):
    """Gives a Reporter of your own a reading at each interval, and a last one at `close`.

    with ScheduledReporter(registry, MyReporter(), interval="30 s"):
        run_connector()

    If the reporter has a `close()`, that is called after the last reading. `interval` is kept in
    seconds.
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
        self._schedule: _Schedule | None = None

    def _start(self) -> "_Schedule":
        self._schedule = _Schedule(
            self, self._registry, self._reporter, self._keep, self._health, self._schedule
        )
        return self._schedule


class _Schedule:
    """The thread of one start of a reporter."""

    def __init__(
        self,
        service: ScheduledReporter,
        registry: MetricRegistry,
        reporter: Reporter,
        keep: Keep,
        health: Health,
        earlier: "_Schedule | None",
    ) -> None:
        self._service = service
        self._reporter = reporter
        self._keep = keep
        self._health = health
        # After a close() that timed out, the earlier thread may still be in its report.
        self.one_at_a_time: threading.Lock = earlier.one_at_a_time if earlier else threading.Lock()
        self._tree, self._subscription = registry.branch.tree, Subscription()
        self._tree.subscribe(self._subscription)
        self._stop = threading.Event()
        name = f"inlong-metrics-{service.name}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stop.set()

    def await_stop(self, seconds: float) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(seconds)
            if self._thread.is_alive():
                self._health.note_failure("the last report was not done by the deadline of close()")

    def leave_to_parent(self) -> None:
        self.one_at_a_time = threading.Lock()

    def _run(self) -> None:
        pause, last = self._service.interval, False
        while not last:
            last = self._stop.wait(pause)
            start, interval = time.monotonic(), self._service.interval
            with self.one_at_a_time, self._health.reporting():
                _deliver(self._tree, self._subscription, self._report)
            # However slow reports are, they never run back to back.
            pause = max(interval - (time.monotonic() - start), interval / 2)
        self._tree.unsubscribe(self._subscription)
        if close := getattr(self._reporter, "close", None):
            try:
                with self.one_at_a_time:
                    close()
            except Exception as error:
                self._health.note_failure(describe(error))

    def _report(self, reading: Reading) -> None:
        self._reporter.report(select(reading, self._keep))


def _deliver(tree: Tree, subscription: Subscription, report: Callable[[Reading], None]) -> None:
    """Report the open groups, and the last values of those that have closed since last time.

    No reading may have a series twice, so labels that were closed and reopened take several.
    """
    closed, live = tree.read_for(subscription)
    waiting: list[list[Sample]] = []

    def send(open_samples: list[Sample]) -> None:
        last = [sample for samples in waiting for sample in samples]
        scopes = frozenset(sample.scope for sample in last)
        report(Reading(tree.clock.wall(), (*last, *open_samples), scopes))
        tree.acknowledge(subscription, len(waiting))
        waiting.clear()

    places: set[tuple[Path, int | None]] = set()
    for samples in [*closed, live] if closed else []:
        own_places = {sample.scope[:2] for sample in samples}
        if not places.isdisjoint(own_places):
            send([])
            places.clear()
        if samples is not live:
            waiting.append(samples)
            places |= own_places
    send(live)
