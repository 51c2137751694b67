"""InLong's SinkExactlyMetric, with counts for each table or topic."""

from contextlib import AbstractContextManager
from datetime import tzinfo
from functools import partial

from .._core import checks
from .._core.series import Count
from . import catalog
from .base import ExactlyMetric, Table
from .dirty_record import DirtyType
from .hooks.extractors import Extractor, Extractors
from .hooks.probes import SerializeProbe
from .hooks.wrappers import F, wrap
from .hooks.writing import WriteProbe
from .node import Node
from .parts.metrics import Metrics
from .parts.tables import Tables, table_path, topic_path
from .parts.traffic import Traffic
from .parts.waits import WaitForWrite
from .parts.writes import TableCounts, Writes
from .sizes import estimate_size
from .times import Time


class _Writer:
    """What a sink and each of its tables can do alike."""

    __slots__ = ()
    _node: Node
    _writes: Writes
    _counts: TableCounts | None

    def wrap_write(
        self,
        fn: F,
        *,
        record: str | int | None = None,
        acknowledged: bool = False,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
        time_unit: str | None = None,
        time_zone: str | tzinfo | None = None,
    ) -> F:
        """Count the first argument of `fn` as written, once the write has succeeded.

        insert = sink.wrap_write(cursor.executemany, record=1)

        A batch counts as its rows. If `fn` returns a coroutine, a generator or a future, the write
        is over when that is. With `acknowledged`, the call is only timed, and your callback counts
        the outcome. `size`, `rows` and `event_time` are given the argument; the rest is as in
        `wrap_deserialize`. An error always goes on, even under `dirty.ignore`: a destination that
        is down does not make the records bad.
        """
        extractors = Extractors(size, rows, event_time, time_unit, time_zone, record)
        probe = WriteProbe(self._node, self._writes, self._counts, fn, extractors, acknowledged)
        return wrap(fn, probe)

    def invoke_with_estimate(self, obj: object, data_time: Time = None) -> None:
        """Count one written record, of the size that `estimate_size` gives."""
        self._count(1, estimate_size(obj), data_time)

    def invoke_failed(self, rows: int) -> None:
        """Count one write that failed, and its `rows` records."""
        self._writes.failed(checks.amount(rows, "rows"), self._writes.current())

    def _count(self, rows: int, size: int, data_time: Time) -> None:
        writes = self._writes
        transaction = writes.current() if writes.transacts else None
        writes.succeeded(rows, size, data_time, self._counts, transaction)


class SinkExactlyMetric(ExactlyMetric, _Writer):
    """The metrics of one subtask of a sink.

    sink = SinkExactlyMetric(MetricOption.from_options(options), registry)
    encode, write = sink.wrap_serialize(json.dumps), sink.wrap_write(file.write)
    """

    _ROLE = catalog.SINK
    __slots__ = ("_tables", "_node", "_writes")
    _counts = None

    def _add_metrics(self, metrics: Metrics) -> None:
        node = self._node = self.node
        self._writes = node.add_last(Writes(metrics, node.traffic, node.audit, node.checkpoints))
        metrics.gauge(catalog.END_TO_END_LAG, self._traffic.emit_lag)
        metrics.gauge(catalog.WORST_END_TO_END_LAG, self._traffic.worst_recent_lag)
        written = metrics.counter(catalog.RECORDS_OUT).since_start
        metrics.gauge(catalog.LAST_WRITE_AGE, partial(_last_write_ms, self._traffic, written))
        serialized = metrics.counter(catalog.SERIALIZED).since_start
        metrics.attach(WaitForWrite(metrics, serialized, written))
        self._tables = node.add(
            Tables(metrics, catalog.SINK, partial(SinkTable, self, self._writes))
        )

    def wrap_serialize(self, fn: F) -> F:
        """Count and time each call of `fn`. Under `dirty.ignore`, one that raises gives SKIPPED."""
        return wrap(fn, SerializeProbe(self.node))

    def transaction(self) -> AbstractContextManager[None]:
        """Count this thread's or task's writes only if the block ends without an error.

        with sink.transaction(), connection:
            insert(rows)

        Otherwise they count as failed. Blocks nest, and the outermost one decides.
        """
        return self._writes.transaction()

    def invoke(self, rows: int, size: int, data_time: Time = None) -> None:
        """Count `rows` written records of `size` bytes in all.

        The time is in epoch ms, or a time with its zone; zero or less means absent. A bad argument
        raises ValueError or TypeError and changes nothing.
        """
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        traffic = self._traffic
        if self._writes.transacts:
            self._count(rows, size, data_time)
        elif data_time is None and traffic.sums_suffice:
            traffic.records.value += rows
            traffic.bytes.value += size
        else:
            traffic.add(rows, size, data_time)

    def inc_num_serialize_success(self) -> None:
        """Count a call that returned, for a hook that is not wrapped."""
        self._successes.value += 1

    def inc_num_serialize_error(self) -> None:
        """Count a call that raised, for a hook that is not wrapped."""
        self._errors.value += 1

    def record_serialize_delay(self, ms: float) -> None:
        """Note a call's duration in milliseconds, for a hook that is not wrapped."""
        timer = self._timer
        timer.record(ms) if timer.has_other_calls else timer.update(ms)

    def table(self, database: str, table: str, schema: str | None = None) -> "SinkTable":
        """Return the counts of one table. With a blank name, only the sink itself counts."""
        try:
            return self._tables.by_key[database, table, schema]
        except KeyError:
            return self._tables.open(table_path(database, table, schema), (database, table, schema))

    def topic(self, topic: str) -> "SinkTable":
        """Return the counts of one topic. With a blank name, only the sink itself counts."""
        try:
            return self._tables.by_key[topic]
        except KeyError:
            return self._tables.open(topic_path(topic), topic)


class SinkTable(Table, _Writer):
    """One table or topic of a sink. What is counted here is counted for the sink too.

    sink.table("shop", "orders").invoke(len(rows), size)
    """

    _counts: TableCounts
    __slots__ = ("_node", "_writes", "_counts", "_dirty", "_dirty_records", "_dirty_bytes")

    def __init__(self, sink: SinkExactlyMetric, writes: Writes, metrics: Metrics) -> None:
        super().__init__(sink, catalog.SINK, metrics)
        self._node, self._writes, self._dirty = sink.node, writes, sink.node.dirty
        path, node_depth, _ = metrics.branch.scope()
        self._counts = TableCounts(self._records, self._bytes, path[node_depth:])
        self._dirty_records = metrics.counter(catalog.DIRTY_RECORDS)
        self._dirty_bytes = metrics.counter(catalog.DIRTY_BYTES)

    def invoke(self, rows: int, size: int, data_time: Time = None) -> None:
        """Count `rows` written records of `size` bytes in all."""
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        if self._writes.transacts:
            self._count(rows, size, data_time)
            return
        self._traffic.add(rows, size, data_time)
        self._records.value += rows
        self._bytes.value += size

    def invoke_dirty(self, rows: int, size: int) -> None:
        """Count `rows` dirty records of `size` bytes in all."""
        rows, size = checks.amounts(rows, size)
        self._dirty.add(rows, size, DirtyType.UNDEFINED)
        self._dirty_records.inc(rows)
        self._dirty_bytes.inc(size)

    def invoke_dirty_with_estimate(self, obj: object) -> None:
        """Count one dirty record, of the size that `estimate_size` gives."""
        self.invoke_dirty(1, estimate_size(obj))

    def report_dirty(
        self, record: object, error: object = None, type: DirtyType = DirtyType.UNDEFINED
    ) -> None:
        """As the sink's method, with this table's names for `${database}` and the like."""
        kind = DirtyType(type)
        self.invoke_dirty_with_estimate(record)
        names = {key: value or "" for key, value in self._counts.path}
        self._dirty.keep(record, kind, error, names)


def _last_write_ms(traffic: Traffic, written: Count) -> float | None:
    return traffic.idle_ms() if written() else None
