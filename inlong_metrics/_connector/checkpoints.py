"""The checkpoint start-time map and the metrics that follow from it."""

from collections.abc import Callable
from typing import Any

from .._core import checks
from .._core.instruments import StartsAgain
from .publisher import Publisher

MAX_PENDING = 1024


def checked_id(checkpoint: Any) -> int:
    """Return the id of a checkpoint that is given as a number or as Flink's snapshot context."""
    read = getattr(checkpoint, "get_checkpoint_id", None)
    given = read() if read else getattr(checkpoint, "checkpoint_id", checkpoint)
    return checks.amount(given, "a checkpoint id")


class Checkpoints(StartsAgain):
    """Notices may come from any thread. Whichever takes an id out of the map counts it."""

    def __init__(self, publish: Publisher, monotonic: Callable[[], float]) -> None:
        self.started: dict[int, float] = {}
        self._monotonic = monotonic
        self.created = publish.counter("numSnapshotCreate")
        self.errors = publish.counter("numSnapshotError")
        self.aborted = publish.counter("numSnapshotAborted")
        self.completed = publish.counter("numCompletedSnapshots")
        publish.alias("numSnapshotComplete", self.completed)
        self.timer = publish.timer("snapshotToCheckpointTime")
        publish.gauge("snapshotToCheckpointTimeLag", self.timer.last)
        publish.gauge("lastCheckpointDuration", self.timer.last)
        publish.gauge("pendingCheckpoints", self._pending)
        publish.meter("checkpointCompletionRate", self.completed._since_start)
        publish.meter("checkpointFailureRate", self._failures)

    def begin(self, checkpoint_id: int) -> None:
        self.started[checkpoint_id] = self._monotonic()
        if len(self.started) > MAX_PENDING:
            self.started.pop(next(iter(self.started.copy())), None)

    def fail(self, checkpoint_id: int) -> None:
        self.started.pop(checkpoint_id, None)
        self.errors.inc()

    def complete(self, checkpoint_id: int) -> bool:
        """Tell whether the id was known."""
        start = self.started.pop(checkpoint_id, None)
        for pending in self.started.copy():
            if pending < checkpoint_id:
                self.started.pop(pending, None)
        if start is not None:
            self.timer.record((self._monotonic() - start) * 1000)
            self.completed.inc()
        return start is not None

    def abort(self, checkpoint_id: int) -> None:
        if self.started.pop(checkpoint_id, None) is not None:
            self.aborted.inc()

    def _reset(self) -> None:
        self.started = {}

    def _pending(self) -> int:
        return len(self.started)

    def _failures(self) -> int:
        return self.errors._since_start() + self.aborted._since_start()
