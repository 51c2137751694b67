"""The checkpoint start-time map, the metrics that follow from it, and restarts."""

import math
from collections.abc import Callable
from typing import Any

from ..._core import checks
from .. import catalog
from ..state import Draft, MetricState
from .audit import NoAudit
from .checkpointed import Checkpointed, Totals
from .metrics import Metrics, Part
from .waits import WaitForCheckpoint

MAX_PENDING = 1024


def checked_id(checkpoint: Any) -> int:
    """Return the id of a checkpoint that is given as a number or as Flink's snapshot context."""
    read = getattr(checkpoint, "get_checkpoint_id", None)
    given = read() if read else getattr(checkpoint, "checkpoint_id", checkpoint)
    return checks.amount(given, "a checkpoint id")


class _Snapshot:
    __slots__ = ("start", "totals")

    def __init__(self, start: float, totals: Totals) -> None:
        self.start = start
        self.totals = totals


class Checkpoints(Part):
    """Notices may come from any thread. Whichever takes an id out of the map counts it."""

    in_progress: int | None

    def __init__(
        self, metrics: Metrics, role: catalog.Role, audit: NoAudit, flush: Callable[[], None]
    ) -> None:
        self._metrics = metrics
        self._audit = audit
        self._flush = flush
        # What a sink writes during a snapshot belongs to its checkpoint.
        self._counts_flush = role is catalog.SINK
        self.totals = metrics.attach(Checkpointed(metrics, role))
        records = metrics.counter(role.records).since_start
        self.wait = metrics.attach(WaitForCheckpoint(metrics, records))
        self.reset()
        self.created = metrics.counter(catalog.CREATED)
        self.errors = metrics.counter(catalog.SNAPSHOT_ERRORS)
        self.completed = metrics.counter(catalog.COMPLETED)
        self._aborted = metrics.counter(catalog.ABORTED)
        self.timer = metrics.timer(catalog.CHECKPOINT_TIME)
        metrics.gauge(catalog.LAST_CHECKPOINT_TIME, self.timer.last)
        metrics.gauge(catalog.PENDING_CHECKPOINTS, self._pending)
        metrics.gauge(catalog.CHECKPOINT_OVERDUE, self._overdue_ms)
        metrics.gauge(catalog.RESTARTS, self._restarts)
        metrics.meter(catalog.FAILURE_RATE, self._failures)

    def begin(self, checkpoint_id: int) -> None:
        self._started[checkpoint_id] = _Snapshot(self._metrics.clock.monotonic(), self.totals.now())
        if len(self._started) > MAX_PENDING:
            self._started.pop(next(iter(self._started.copy())), None)
        self.in_progress = checkpoint_id
        self._audit.barrier(checkpoint_id)

    def end(self, checkpoint_id: int) -> None:
        try:
            self._flush()
        except BaseException:
            self.fail(checkpoint_id)
            raise
        self.in_progress = None
        self.created.inc()
        if (snapshot := self._started.get(checkpoint_id)) is not None:
            now = self.totals.now()
            snapshot.totals = now if self._counts_flush else (snapshot.totals[0], *now[1:])
        if self._counts_flush:
            self._audit.barrier(checkpoint_id)

    def fail(self, checkpoint_id: int) -> None:
        self.in_progress = None
        self._started.pop(checkpoint_id, None)
        self.errors.inc()

    def complete(self, checkpoint_id: int, size: int | None = None) -> None:
        snapshot = self._started.pop(checkpoint_id, None)
        for pending in self._started.copy():
            if pending < checkpoint_id:
                self._started.pop(pending, None)
        if snapshot is not None:
            self.timer.record((self._metrics.clock.monotonic() - snapshot.start) * 1000)
            self.count_completion(snapshot.start)
            if self.in_progress == checkpoint_id and self._counts_flush:
                snapshot.totals = self.totals.now()
            self.totals.publish(checkpoint_id, snapshot.totals)
            if size is not None:
                self._metrics.gauge(catalog.CHECKPOINT_SIZE).set(size)
        self._audit.release(checkpoint_id)

    def count_completion(self, snapshot_start: float = math.inf) -> None:
        self.completed.inc()
        self.wait.completed(snapshot_start)

    def abort(self, checkpoint_id: int, *, even_if_unknown: bool = False) -> None:
        if self._started.pop(checkpoint_id, None) is not None or even_if_unknown:
            self._aborted.inc()

    def save(self, draft: Draft) -> None:
        draft.restarts = self.restarts
        if (checkpoint_id := self.in_progress) is not None:
            self._audit.barrier(checkpoint_id)
            if (snapshot := self._started.get(checkpoint_id)) is not None:
                snapshot.totals = self.totals.now()
            # If this state is ever restored, its own checkpoint was created and did complete.
            own = draft.totals.setdefault((), {})
            for spec in (catalog.CREATED, catalog.COMPLETED):
                own[spec.name] = own.get(spec.name, 0) + 1

    def restore(self, state: MetricState) -> None:
        self.restarts = state.restarts + 1

    def reset(self) -> None:
        self.restarts = 0
        self._started: dict[int, _Snapshot] = {}
        self.in_progress = None

    def _pending(self) -> int:
        return len(self._started)

    def _overdue_ms(self) -> float | None:
        starts = (snapshot.start for snapshot in self._started.copy().values())
        return self.wait.overdue_ms(min(starts, default=math.inf))

    def _restarts(self) -> int:
        return self.restarts

    def _failures(self) -> int:
        return self.errors.since_start() + self._aborted.since_start()
