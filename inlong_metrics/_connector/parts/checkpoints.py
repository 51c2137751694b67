"""The checkpoint start-time map, the metrics that follow from it, and restarts."""

from collections.abc import Callable
from typing import Any

from ..._core import checks
from .. import catalog
from ..state import Draft, MetricState
from .audit import NoAudit
from .metrics import Metrics, Part

MAX_PENDING = 1024


def checked_id(checkpoint: Any) -> int:
    """Return the id of a checkpoint that is given as a number or as Flink's snapshot context."""
    read = getattr(checkpoint, "get_checkpoint_id", None)
    given = read() if read else getattr(checkpoint, "checkpoint_id", checkpoint)
    return checks.amount(given, "a checkpoint id")


class Checkpoints(Part):
    """Notices may come from any thread. Whichever takes an id out of the map counts it."""

    in_progress: int | None

    def __init__(
        self, metrics: Metrics, audit: NoAudit, flush: Callable[[], None], *, counts_flush: bool
    ) -> None:
        """With `counts_flush`, what is counted during a snapshot belongs to its checkpoint."""
        self._metrics = metrics
        self._audit = audit
        self._flush = flush
        self._counts_flush = counts_flush
        self.reset()
        self.created = metrics.counter(catalog.CREATED)
        self.errors = metrics.counter(catalog.SNAPSHOT_ERRORS)
        self.completed = metrics.counter(catalog.COMPLETED)
        self._aborted = metrics.counter(catalog.ABORTED)
        self.timer = metrics.timer(catalog.CHECKPOINT_TIME)
        metrics.gauge(catalog.LAST_CHECKPOINT_TIME, self.timer.last)
        metrics.gauge(catalog.PENDING_CHECKPOINTS, self._pending)
        metrics.gauge(catalog.RESTARTS, self._restarts)
        metrics.meter(catalog.FAILURE_RATE, self._failures)

    def begin(self, checkpoint_id: int) -> None:
        self._started[checkpoint_id] = self._metrics.clock.monotonic()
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
        if self._counts_flush:
            self._audit.barrier(checkpoint_id)

    def fail(self, checkpoint_id: int) -> None:
        self.in_progress = None
        self._started.pop(checkpoint_id, None)
        self.errors.inc()

    def complete(self, checkpoint_id: int, size: int | None = None) -> None:
        start = self._started.pop(checkpoint_id, None)
        for pending in self._started.copy():
            if pending < checkpoint_id:
                self._started.pop(pending, None)
        if start is not None:
            self.timer.record((self._metrics.clock.monotonic() - start) * 1000)
            self.completed.inc()
            if size is not None:
                self._metrics.gauge(catalog.CHECKPOINT_SIZE).set(size)
        self._audit.release(checkpoint_id)

    def abort(self, checkpoint_id: int, *, even_if_unknown: bool = False) -> None:
        if self._started.pop(checkpoint_id, None) is not None or even_if_unknown:
            self._aborted.inc()

    def save(self, draft: Draft) -> None:
        draft.restarts = self.restarts
        if (checkpoint_id := self.in_progress) is not None:
            self._audit.barrier(checkpoint_id)
            # If this state is ever restored, its own checkpoint was created and did complete.
            own = draft.totals.setdefault((), {})
            for spec in (catalog.CREATED, catalog.COMPLETED):
                own[spec.name] = own.get(spec.name, 0) + 1

    def restore(self, state: MetricState) -> None:
        self.restarts = state.restarts + 1

    def reset(self) -> None:
        self.restarts = 0
        self._started: dict[int, float] = {}
        self.in_progress = None

    def _pending(self) -> int:
        return len(self._started)

    def _restarts(self) -> int:
        return self.restarts

    def _failures(self) -> int:
        return self.errors.since_start() + self._aborted.since_start()
