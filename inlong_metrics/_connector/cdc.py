"""A change-data-capture source: read phases, snapshot progress and counts for each table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from .._core import checks
from .._core.cells import Sum
from .._core.samples import Path
from . import catalog
from .parts import Part, Parts, is_table, table_path
from .publisher import Publisher
from .rows import RowKind, kind_of
from .sizes import estimate_size
from .source import SourceExactlyMetric
from .state import MetricState
from .times import Time

if TYPE_CHECKING:
    from .audit.minutes import Minutes

_SNAPSHOT, _STREAM = "1", "2"
_COUNTERS = {
    None: "numSnapshotRecords",
    RowKind.INSERT: "numInsertDMLRecords",
    RowKind.UPDATE_BEFORE: "numUpdateBeforeDMLRecords",
    RowKind.UPDATE_AFTER: "numUpdateDMLRecords",
    RowKind.DELETE: "numDeleteDMLRecords",
}


class CdcExactlyMetric(SourceExactlyMetric):
    """A source that reads a snapshot of tables, and then their change log.

    cdc = CdcExactlyMetric(option, registry)
    cdc.begin_stream()
    cdc.table("shop", "orders").output_metrics(1, len(raw), commit_time, kind=RowKind.DELETE)
    """

    __slots__ = ("_tables", "_tables_by_key")

    def _register(self) -> None:
        super()._register()
        publish = self._publish
        self._tables: Parts[CdcTable] = Parts(self.group, self._make_table)
        self._tables_by_key = self._tables.by_key
        self._phase: str | None = None
        publish.gauge("isSnapshotting", lambda: int(self._phase == _SNAPSHOT))
        for name in ("isStreamReading", "isBinlogReading"):
            publish.gauge(name, lambda: int(self._phase == _STREAM))
        for index, name in enumerate(_Progress.GAUGES):
            publish.gauge(name, partial(self._progress, index))
        self._planned: dict[object, _Progress] = {}
        self._kind_cells = {kind: publish.counter(name)._cell for kind, name in _COUNTERS.items()}
        self._kind_minutes: dict[RowKind | None, Minutes] = {}
        if self._audit and self.option and self.option.audit and self.option.audit.changelog_ids:
            # As in InLong, a row goes to its kind's id alone, and to none if the kind has none.
            ids = dict(self.option.audit.changelog_ids)
            for kind in RowKind:
                channel = self._audit.channel((ids[kind],) if kind in ids else ())
                self._kind_minutes[kind] = channel.minutes
            self._minutes = self._kind_minutes[RowKind.INSERT]

    def table(self, database: str, table: str, schema: str | None = None) -> "CdcTable":
        """Return the counts of one table. With a blank name, only the source itself counts."""
        try:
            return self._tables_by_key[database, table, schema]
        except KeyError:
            return self._tables.open(table_path(database, table, schema), (database, table, schema))

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record of no particular table. A PyFlink Row gives its own kind."""
        self._tables.open(()).output_metrics_with_estimate(obj, data_time, fetch_time)

    def begin_snapshot(self) -> None:
        """Note that the initial snapshot is being read."""
        self._enter(_SNAPSHOT)

    def begin_stream(self) -> None:
        """Note that the change log is being read."""
        self._enter(_STREAM)

    def _enter(self, phase: str) -> None:
        self._phase = phase
        self._phases.setdefault(phase, int(self._wall() * 1000))
        self._publish_phases()

    def _publish_phases(self) -> None:
        for phase, began in self._phases.items():
            catalog.gauge(self.group.add_group("readPhase", phase), "readPhaseTimestamp").set(began)

    def _progress(self, index: int) -> int:
        return sum(progress.figures()[index] for progress in self._planned.copy().values())

    def _make_table(self, tables: "Parts[CdcTable]", publish: Publisher) -> "CdcTable":
        return CdcTable(self, tables, publish)

    def _restore(self, state: MetricState) -> None:
        super()._restore(state)
        self._publish_phases()

    def _publisher_at(self, path: Path, counts: Mapping[str, int]) -> Publisher:
        if is_table(path) and not counts.keys().isdisjoint(["numRecordsIn", "numBytesIn"]):
            self._tables.open(path)
        return super()._publisher_at(path, counts)


class _Progress:
    """How far one table's snapshot is."""

    GAUGES = (
        "numTablesRemaining",
        "numTablesSnapshotted",
        "numSnapshotSplitsRemaining",
        "numSnapshotSplitsProcessed",
        "numSnapshotSplitsFinished",
    )

    def __init__(self, planned: int, finished: int) -> None:
        self.planned = planned
        self.started, self.failed, self.finished = Sum(), Sum(), Sum()
        self.started.value += finished
        self.finished.value += finished

    def figures(self) -> tuple[int, ...]:
        finished, failed = self.finished.total(), self.failed.total()
        reading = self.started.total() - failed - finished
        done = finished >= self.planned and not reading
        return not done, done, max(0, self.planned - finished - reading), reading, finished


class CdcTable(Part):
    """One table of a CDC source."""

    __slots__ = ("_cdc", "_kinds")

    def __init__(self, cdc: CdcExactlyMetric, tables: "Parts[CdcTable]", publish: Publisher):
        super().__init__(tables, publish, "In")
        self._cdc = cdc
        self._kinds: dict[RowKind | None, tuple[Sum, Sum, Minutes | None]] = {}

    def output_metrics(
        self,
        rows: int,
        size: int,
        data_time: Time = None,
        fetch_time: Time = None,
        kind: RowKind | None = None,
    ) -> None:
        """Count rows for this table and for the source, and by `kind` if that is given."""
        if type(rows) is not int or type(size) is not int:
            rows, size = checks.amount(rows, "rows"), checks.amount(size, "size")
        if kind is None:
            self._cdc._count(rows, size, data_time, fetch_time)
        else:
            own, whole, minutes = self._kinds.get(kind) or self._open_kind(kind)
            self._cdc._count(rows, size, data_time, fetch_time, minutes)
            own.value += rows
            whole.value += rows
        self._records.value += rows
        self._bytes.value += size

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record. A PyFlink Row gives its own kind."""
        self.output_metrics(1, estimate_size(obj), data_time, fetch_time, kind_of(obj))

    def output_snapshot(self, rows: int, size: int) -> None:
        """Count rows of the initial snapshot. They have no data time, and are audited as INSERT."""
        rows = checks.amount(rows, "rows")
        own, whole, _ = self._kinds.get(None) or self._open_kind(None)
        self.output_metrics(rows, size)
        own.value += rows
        whole.value += rows

    def plan_splits(self, total: int, finished: int = 0) -> None:
        """Declare this table's snapshot splits, of which a resumed reader has `finished`."""
        progress = _Progress(checks.amount(total, "total"), checks.amount(finished, "finished"))
        self._cdc._planned[self] = progress

    @contextmanager
    def split(self) -> Iterator[None]:
        """Enclose the reading of one snapshot split. One that raises is remaining again."""
        progress = self._cdc._planned.setdefault(self, _Progress(1, 0))
        progress.started.value += 1
        try:
            yield
        except BaseException:
            progress.failed.value += 1
            raise
        progress.finished.value += 1

    def close(self) -> None:
        self._cdc._planned.pop(self, None)
        super().close()

    def _open_kind(self, kind: RowKind | None) -> "tuple[Sum, Sum, Minutes | None]":
        # By name, so that PyFlink's RowKind works as well.
        name = getattr(kind, "name", None)
        if kind is not None and name not in RowKind.__members__:
            raise TypeError(f"kind must be a RowKind, not {kind!r}")
        ours = None if name is None else RowKind[name]
        own = Publisher(self.group).counter(_COUNTERS[ours])._cell
        cells = (own, self._cdc._kind_cells[ours], self._cdc._kind_minutes.get(ours))
        return self._kinds.setdefault(kind, cells)
