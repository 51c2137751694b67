"""How far a CDC source is: its read phases, and the progress of each table's snapshot."""

from functools import partial

from ..._core.cells import Sum
from ..._core.series import Member
from .. import catalog
from ..state import Draft, MetricState
from .metrics import Metrics, Part

SNAPSHOT, STREAM = "1", "2"

_PROGRESS_GAUGES = (
    catalog.TABLES_REMAINING,
    catalog.TABLES_DONE,
    catalog.SPLITS_REMAINING,
    catalog.SPLITS_READING,
    catalog.SPLITS_DONE,
)


class Phases(Part):
    """When each read phase began. Every node has this, so that none drops it from saved state."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._current: str | None = None
        self.reset()

    def enter(self, phase: str) -> None:
        self._current = phase
        self._note(phase, int(self._metrics.clock.wall() * 1000))

    def is_in(self, phase: str) -> int:
        return int(self._current == phase)

    def save(self, draft: Draft) -> None:
        draft.phases.update(self._began)

    def restore(self, state: MetricState) -> None:
        for phase, began in state.phases.items():
            self._note(phase, min(began, self._began.pop(phase, began)))

    def reset(self) -> None:
        self._began: dict[str, int] = {}

    def _note(self, phase: str, time: int) -> None:
        began = self._began.setdefault(phase, time)
        self._metrics.below((("readPhase", phase),)).gauge(catalog.PHASE_START).set(began)


class Progress:
    """Adds up the splits of all tables whose snapshot is planned."""

    def __init__(self, metrics: Metrics) -> None:
        self.tables: dict[Splits, None] = {}
        self.node = metrics.branch
        for index, spec in enumerate(_PROGRESS_GAUGES):
            metrics.gauge(spec, partial(self._sum, index))

    def _sum(self, index: int) -> int:
        return sum(splits.figures()[index] for splits in self.tables.copy())


class Splits(Member):
    """The snapshot splits of one table. Until it is given a plan, it has one."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.plan(1, 0)

    def plan(self, total: int, finished: int) -> None:
        self._planned = total
        self.started, self.failed, self.finished = Sum(), Sum(), Sum()
        self.started.value += finished
        self.finished.value += finished

    def figures(self) -> tuple[int, ...]:
        """Return this table's share of each of the progress gauges."""
        finished, failed = self.finished.total(), self.failed.total()
        reading = self.started.total() - failed - finished
        done = finished >= self._planned and not reading
        return not done, done, max(0, self._planned - finished - reading), reading, finished

    def group_closed(self) -> None:
        if not self._progress.node.closed:  # A closed source keeps its last values.
            self._progress.tables.pop(self, None)
