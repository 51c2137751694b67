"""Runs a reporter at an interval, on a thread of its own."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterable
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from .._core.groups import MetricRegistry
from .._core.messages import logger, printable
from .._core.reading import Kind, Path, Reading, Sample
from .._core.settings import Duration, to_seconds
from .._core.tree import Subscription
from ._credentials import Dropped, ReportError, describe
from ._service import Health, Keep, Service, select

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.05, 1.0
_MOST_COUNTERS_NAMED = 8


class Reporter(Protocol):
    """Sends readings somewhere. Calls never overlap, and an exception counts as a failure."""

    def report(self, reading: Reading, /) -> object:
        """Send one reading. If this raises, closed groups' last values come again next time.

        After an OSError it is called again, for as long as the reporter's timeout allows.
        """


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


class _Request(NamedTuple):
    deadline: float
    last: bool
    done: threading.Event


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
        if self._tree.share is None:  # A shared reading has the totals of closed groups anyway.
            self._tree.subscribe(self._subscription)
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._asked: _Request | None = None
        self._not_before = 0.0
        self._delivered: Counter[str] = Counter()
        self._is_delivered = False
        name = f"inlong-metrics-{service.name}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def ask_to_send(self, deadline: float, last: bool) -> None:
        self._asked = _Request(deadline, last, threading.Event())
        self._requests.put(self._asked)

    def await_sent(self, deadline: float, last: bool) -> None:
        if self._asked is None or self._thread is threading.current_thread():
            return
        in_time = self._asked.done.wait(max(0.0, deadline - time.monotonic()))
        if not in_time:
            self._health.note_failure("the last report was not done by its deadline")
        if last and not (in_time and self._is_delivered):
            self._log_loss()
        elif last:
            self._thread.join(max(0.0, deadline - time.monotonic()))

    def leave_to_parent(self) -> None:
        self.one_at_a_time = threading.Lock()

    def _run(self) -> None:
        pause, request = self._service.interval, None
        while request is None or not request.last:
            try:
                request = self._requests.get(timeout=pause)
            except Empty:
                request = None
            start, interval = time.monotonic(), self._service.interval
            patience = min(interval, self._service.timeout)
            with self.one_at_a_time, self._health.reporting():
                self._is_delivered = False
                self._keep_trying(request.deadline if request else start + patience, request)
                self._is_delivered = True
            if request is not None:
                if request.last:
                    self._stop()
                request.done.set()
            # However slow reports are, they never run back to back.
            now = time.monotonic()
            pause = max(interval - (now - start), interval / 2, self._not_before - now)

    def _keep_trying(self, deadline: float, request: _Request | None) -> None:
        pause = _FIRST_RETRY_SECONDS
        if self._not_before >= deadline:
            raise ReportError("the receiver has asked for a pause that outlasts the deadline")
        while True:
            while (left := self._not_before - time.monotonic()) > 0:
                if request is None and not self._requests.empty():
                    return None  # That request's report follows.
                time.sleep(min(left, _FIRST_RETRY_SECONDS))
            try:
                return self._deliver()
            except (ReportError, OSError) as error:
                wait = error.retry_after if isinstance(error, ReportError) else 0.0
                if wait is None:
                    raise
                self._not_before = time.monotonic() + min(wait, 3600)
                again = max(self._not_before, time.monotonic() + pause * random.uniform(0.5, 1))
                if again + _FIRST_RETRY_SECONDS >= deadline:
                    raise
                self._not_before, pause = again, min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _stop(self) -> None:
        self._tree.unsubscribe(self._subscription)
        if close := getattr(self._reporter, "close", None):
            try:
                with self.one_at_a_time:
                    close()
            except Exception as error:
                self._health.note_failure(describe(error))

    def _deliver(self) -> None:
        """Report the open groups, and the last values of those that have closed since last time.

        No reading may have a series twice, so labels that were closed and reopened take several.
        """
        tree, waiting = self._tree, list[list[Sample]]()
        closed, live = ([], tree.read()) if tree.share else tree.read_for(self._subscription)

        def send(open_samples: list[Sample]) -> None:
            last = [sample for samples in waiting for sample in samples]
            scopes = frozenset(sample.scope for sample in last)
            reading = Reading(tree.clock.wall(), (*last, *open_samples), scopes)
            try:
                self._reporter.report(select(reading, self._keep))
            except Dropped:
                tree.acknowledge(self._subscription, len(waiting))
                raise
            tree.acknowledge(self._subscription, len(waiting))
            self._delivered.subtract(_counts(last))
            waiting.clear()

        places: set[tuple[Path, int | None]] = set()
        takes_all_lives = getattr(self._reporter, "takes_all_lives", False)
        for samples in [*closed, live] if closed else []:
            own_places = {sample.scope[:2] for sample in samples}
            if not takes_all_lives and not places.isdisjoint(own_places):
                send([])
                places.clear()
            if samples is not live:
                waiting.append(samples)
                places |= own_places
        send(live)
        self._delivered = _counts(live)

    def _log_loss(self) -> None:
        tree = self._tree
        counters = tree.read() if tree.share else tree.sample(tree.whole(), [Kind.COUNTER])
        closed = [sample for samples in list(self._subscription.closed) for sample in samples]
        lost = _counts([*closed, *counters]) - self._delivered
        del lost["reporterFailures"]
        named = [f"{name} +{count}" for name, count in lost.items()][:_MOST_COUNTERS_NAMED]
        logger.warning(
            "Reporter %r could not deliver its last values, and they are lost. Counted since its "
            "last whole delivery: %s.",
            self._service.name,
            printable(", ".join(named)) or "nothing",
        )


def _counts(samples: Iterable[Sample]) -> Counter[str]:
    """Sum each counter over its groups, but leave out the parts of a source or sink."""
    counts: Counter[str] = Counter()
    for spec, scope, _, count, _ in samples:
        if count and spec.kind is Kind.COUNTER and spec.merge:
            counts[spec.name] += count * (scope.node_depth in (None, len(scope.path)))
    return counts
