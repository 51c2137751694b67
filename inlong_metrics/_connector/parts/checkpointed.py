"""A node's totals as of its last completed checkpoint, from which a stream is reconciled."""

from functools import partial

from ..._core.reading import Spec
from ..._core.series import Count, CounterSeries, Member
from .. import catalog
from .metrics import Metrics

Totals = tuple[int, int, int]
"""Records, filtered records, and those that were set aside after they had been counted in."""


class Checkpointed(Member):
    _last: tuple[int, ...]

    def __init__(self, metrics: Metrics, role: catalog.Role) -> None:
        self._metrics = metrics
        self._role = role
        self.is_meaningful = True
        """False if records may be in flight at a checkpoint."""
        self.held_records: Count = int
        """Gives the writes of an open transaction, which commits along with the checkpoint."""
        self.reset()

    def now(self) -> Totals:
        dirty = self._count(catalog.DIRTY_RECORDS)
        if self._role is catalog.SOURCE:
            dirty -= self._count(catalog.DIRTY_UNREAD)
        records = self._count(self._role.records) + self.held_records()
        return records, self._count(catalog.FILTERED), dirty

    def publish(self, checkpoint_id: int, totals: Totals) -> None:
        """Gauges are read one by one. The sum shows a reader if a checkpoint came in between."""
        if not self.is_meaningful:
            return
        is_first, self._last = not self._last, (checkpoint_id, *totals, checkpoint_id + sum(totals))
        for index, spec in enumerate(specs_of(self._role)) if is_first else ():
            self._metrics.gauge(spec, partial(self._figure, index))

    def reset(self) -> None:
        self._last = ()

    def _figure(self, index: int) -> int | None:
        return self._last[index] if self._last else None

    def _count(self, spec: Spec) -> int:
        counter = self._metrics.branch.find_series(spec.name)
        return counter.count if type(counter) is CounterSeries else 0


def specs_of(role: catalog.Role) -> tuple[Spec, ...]:
    """Return the checkpoint's id, the three totals, and the sum of those four."""
    return (
        catalog.CHECKPOINT_ID,
        role.checkpointed,
        catalog.CHECKPOINTED_FILTERED,
        catalog.CHECKPOINTED_DIRTY,
        catalog.CHECKPOINTED_SUM,
    )
