"""How long records have waited for a write, or for a checkpoint.

Only a node can tell a long silence from a long wait: after an idle night, its last write and its
last checkpoint are old, but no record has waited.
"""

import math
from collections import deque

from ..._core.series import TICK_SECONDS, Count, Member
from .. import catalog
from .metrics import Metrics

_USUAL_WAITS = 3


class WaitForWrite(Member):
    tick_seconds = TICK_SECONDS
    _at_last_write: tuple[int, int]
    _since: float

    def __init__(self, metrics: Metrics, serialized: Count, written: Count) -> None:
        self._now = metrics.clock.monotonic
        self._serialized, self._written = serialized, written
        self.reset()
        metrics.gauge(catalog.UNWRITTEN_TIME, self._unwritten_ms)

    def tick(self) -> None:
        serialized, written = self._serialized(), self._written()
        if written != self._at_last_write[1]:
            self._at_last_write, self._since = (serialized, written), math.inf
        # One record may be counted as written just before it is counted as serialized.
        elif serialized > self._at_last_write[0] + 1:
            self._since = min(self._since, self._now())

    def reset(self) -> None:
        self._at_last_write = (0, 0)
        self._since = math.inf

    def _unwritten_ms(self) -> float | None:
        self.tick()
        return max(0.0, 1000 * (self._now() - self._since)) if self._serialized() else None


class WaitForCheckpoint(Member):
    tick_seconds = 1
    _completed_at: float | None

    def __init__(self, metrics: Metrics, records: Count) -> None:
        self._now = metrics.clock.monotonic
        self._records = records
        self.reset()
        metrics.gauge(catalog.LAST_CHECKPOINT_AGE, self._age_ms)

    def expect_every(self, seconds: float) -> None:
        """Flink takes checkpoints at its interval, with records or without."""
        self._interval, self._since = seconds, self._now()

    def completed(self, snapshot_start: float) -> None:
        now = self._completed_at = self._now()
        self._waits.append(max(0.0, now - min(self._since, snapshot_start)))
        self._since = now if self._interval else math.inf
        self._records_then = self._records()

    def overdue_ms(self, oldest_pending: float) -> float | None:
        """It takes two checkpoints to know how long records usually wait."""
        self.tick()
        if not (self._interval or self._waits or oldest_pending < math.inf):
            return None
        knows_pace = self._interval or len(self._waits) > 1
        since = min(oldest_pending, self._since if knows_pace else math.inf)
        usual = max([self._interval, *self._waits.copy()])
        return max(0.0, 1000 * (self._now() - since - _USUAL_WAITS * usual))

    def tick(self) -> None:
        if self._waits and self._since == math.inf and self._records() != self._records_then:
            self._since = self._now()

    def reset(self) -> None:
        self._interval = 0.0
        self._records_then = 0
        self._since = math.inf
        self._completed_at = None
        self._waits: deque[float] = deque(maxlen=8)

    def _age_ms(self) -> float | None:
        return None if self._completed_at is None else 1000 * (self._now() - self._completed_at)
