"""A change-data-capture source: read phases, snapshot progress and counts for each table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from .._core import checks
from .._core.cells import Sum
from .._core.reading import Spec
from . import catalog
from .audit.tallies import Channel
from .base import Table
from .parts.metrics import Metrics
from .parts.phases import SNAPSHOT, STREAM, Progress, Splits
from .parts.tables import Tables, table_path
from .records import RowKind, kind_of
from .sizes import estimate_size
from .source import SourceExactlyMetric
from .times import Time


class _Kind(NamedTuple):
    """Where the source counts the rows of one kind."""

    spec: Spec
    rows: Sum
    channel: Channel | None


class CdcExactlyMetric(SourceExactlyMetric):
    """A source that reads a snapshot of tables, and then their change log.

    cdc = CdcExactlyMetric(option, registry)
    cdc.begin_stream()
    cdc.table("shop", "orders").output_metrics(1, len(raw), commit_time, kind=RowKind.DELETE)
    """

    __slots__ = ("_tables",)

    def _add_metrics(self, metrics: Metrics) -> None:
        super()._add_metrics(metrics)
        node = self.node
        metrics.gauge(catalog.SNAPSHOTTING, partial(node.phases.is_in, SNAPSHOT))
        metrics.gauge(catalog.STREAM_READING, partial(node.phases.is_in, STREAM))
        channels = node.channels_by_kind()
        node.traffic.channel = channels.get(RowKind.INSERT, node.traffic.channel)
        kinds = {
            kind: _Kind(spec, metrics.counter(spec).cell, channels.get(kind) if kind else None)
            for kind, spec in [(None, catalog.SNAPSHOT_RECORDS), *catalog.ROWS_IN.items()]
        }
        make = partial(CdcTable, self, kinds, Progress(metrics))
        self._tables = node.add(Tables(metrics, catalog.SOURCE, make))

    def table(self, database: str, table: str, schema: str | None = None) -> "CdcTable":
        """Return the counts of one table. With a blank name, only the source itself counts."""
        try:
            return self._tables.by_key[database, table, schema]
        except KeyError:
            return self._tables.open(table_path(database, table, schema), (database, table, schema))

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record of no particular table. A PyFlink Row gives its own kind."""
        self._tables.unreported.output_metrics_with_estimate(obj, data_time, fetch_time)

    def begin_snapshot(self) -> None:
        """Note that the initial snapshot is being read."""
        self.node.phases.enter(SNAPSHOT)

    def begin_stream(self) -> None:
        """Note that the change log is being read."""
        self.node.phases.enter(STREAM)


class CdcTable(Table):
    """One table of a CDC source. What is counted here is counted for the source too."""

    __slots__ = ("_source_kinds", "_kinds", "_progress", "_splits")

    def __init__(
        self,
        cdc: CdcExactlyMetric,
        kinds: dict[RowKind | None, _Kind],
        progress: Progress,
        metrics: Metrics,
    ) -> None:
        super().__init__(cdc, catalog.SOURCE, metrics)
        self._source_kinds = kinds
        self._kinds: dict[RowKind | None, tuple[Sum, Sum, Channel | None]] = {}
        self._progress = progress
        self._splits: Splits | None = None

    def output_metrics(
        self,
        rows: int,
        size: int,
        data_time: Time = None,
        fetch_time: Time = None,
        kind: RowKind | None = None,
    ) -> None:
        """Count rows for this table and for the source, and by `kind` if that is given."""
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        if kind is None:
            self._traffic.add(rows, size, data_time, fetch_time)
        else:
            of_table, of_source, channel = self._kinds.get(kind) or self._open_kind(kind)
            self._traffic.add(rows, size, data_time, fetch_time, channel)
            of_table.value += rows
            of_source.value += rows
        self._records.value += rows
        self._bytes.value += size

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record. A PyFlink Row gives its own kind."""
        self.output_metrics(1, estimate_size(obj), data_time, fetch_time, kind_of(obj))

    def output_snapshot(self, rows: int, size: int) -> None:
        """Count rows of the initial snapshot. They have no data time, and are audited as INSERT."""
        rows, size = checks.amounts(rows, size)
        of_table, of_source, _ = self._kinds.get(None) or self._open_kind(None)
        self.output_metrics(rows, size)
        of_table.value += rows
        of_source.value += rows

    def plan_splits(self, total: int, finished: int = 0) -> None:
        """Declare this table's snapshot splits, of which a resumed reader has `finished`."""
        total, finished = checks.amount(total, "total"), checks.amount(finished, "finished")
        self._own_splits().plan(total, finished)

    @contextmanager
    def split(self) -> Iterator[None]:
        """Enclose the reading of one snapshot split. One that raises is remaining again."""
        splits = self._own_splits()
        started, failed, finished = splits.started, splits.failed, splits.finished
        started.value += 1
        try:
            yield
        except BaseException:
            failed.value += 1
            raise
        finished.value += 1

    def _own_splits(self) -> Splits:
        if self._splits is None:
            splits = self._splits = self._metrics.attach(Splits(self._progress))
            self._progress.tables[splits] = None
        return self._splits

    def _open_kind(self, kind: RowKind | None) -> tuple[Sum, Sum, Channel | None]:
        name = getattr(kind, "name", None)  # By name, so that PyFlink's RowKind works as well.
        if kind is not None and name not in RowKind.__members__:
            raise TypeError(f"kind must be a RowKind, not {kind!r}")
        spec, of_source, channel = self._source_kinds[None if name is None else RowKind[name]]
        return self._kinds.setdefault(kind, (self._metrics.counter(spec).cell, of_source, channel))
