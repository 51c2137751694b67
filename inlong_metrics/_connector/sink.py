"""InLong's SinkExactlyMetric, with counts for each table or topic."""

from functools import partial

from .._core import checks
from . import catalog
from .base import ExactlyMetric, Table
from .dirty_record import DirtyType
from .hooks.probes import Extractor, SerializeProbe, WriteProbe
from .hooks.wrappers import F, wrap
from .parts.metrics import Metrics
from .parts.tables import Tables, table_path, topic_path
from .records import Time, estimate_size


class SinkExactlyMetric(ExactlyMetric):
    """The metrics of one subtask of a sink.

    sink = SinkExactlyMetric(MetricOption.from_options(options), registry)
    encode, write = sink.wrap_serialize(json.dumps), sink.wrap_write(file.write)
    """

    _ROLE = catalog.SINK
    __slots__ = ("_tables",)

    def _add_metrics(self, metrics: Metrics) -> None:
        metrics.counter(catalog.WRITE_ERRORS)
        metrics.gauge(catalog.END_TO_END_LAG, self._traffic.emit_lag)
        self._tables = self.node.add(Tables(metrics, catalog.SINK, partial(SinkTable, self)))

    def wrap_serialize(self, fn: F) -> F:
        """Count and time each call of `fn`. Under `dirty.ignore`, one that raises gives SKIPPED."""
        return wrap(fn, SerializeProbe(self.node))

    def wrap_write(
        self,
        fn: F,
        *,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
    ) -> F:
        """Count the first argument of `fn` as written once the call returns; a list as its items.

        `size`, `rows` and `event_time` are given that argument. An error always goes on, even
        under `dirty.ignore`: a destination that is down does not make the records bad.
        """
        return wrap(fn, WriteProbe(self.node, size, rows, event_time))

    def invoke(self, rows: int, size: int, data_time: Time = None) -> None:
        """Count `rows` written records of `size` bytes in all.

        The time is in epoch ms or an aware datetime; zero or less means absent. A bad argument
        raises ValueError or TypeError and changes nothing.
        """
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        traffic = self._traffic
        if data_time is None and traffic.sums_suffice:
            traffic.records.value += rows
            traffic.bytes.value += size
        else:
            traffic.add(rows, size, data_time)

    def invoke_with_estimate(self, obj: object, data_time: Time = None) -> None:
        """Count one record, of the size that `estimate_size` gives."""
        self._traffic.add(1, estimate_size(obj), data_time)

    def inc_num_serialize_success(self) -> None:
        """Count a call that returned, for a hook that is not wrapped."""
        self._successes.value += 1

    def inc_num_serialize_error(self) -> None:
        """Count a call that raised, for a hook that is not wrapped."""
        self._errors.value += 1

    def record_serialize_delay(self, ms: float) -> None:
        """Note a call's duration in milliseconds, for a hook that is not wrapped."""
        self._timer.record(ms)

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


class SinkTable(Table):
    """One table or topic of a sink. What is counted here is counted for the sink too.

    sink.table("shop", "orders").invoke(len(rows), size)
    """

    __slots__ = ("_dirty", "_dirty_records", "_dirty_bytes")

    def __init__(self, sink: SinkExactlyMetric, metrics: Metrics) -> None:
        super().__init__(sink, catalog.SINK, metrics)
        self._dirty = sink.node.dirty
        self._dirty_records = metrics.counter(catalog.DIRTY_RECORDS)
        self._dirty_bytes = metrics.counter(catalog.DIRTY_BYTES)

    def invoke(self, rows: int, size: int, data_time: Time = None) -> None:
        """Count `rows` written records of `size` bytes in all."""
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        self._traffic.add(rows, size, data_time)
        self._records.value += rows
        self._bytes.value += size

    def invoke_with_estimate(self, obj: object, data_time: Time = None) -> None:
        """Count one record, of the size that `estimate_size` gives."""
        self.invoke(1, estimate_size(obj), data_time)

    def invoke_dirty(self, rows: int, size: int) -> None:
        """Count `rows` dirty records of `size` bytes in all."""
        rows, size = checks.amounts(rows, size)
        self._dirty.add(rows, size)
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
        path, node_depth, _ = self._metrics.branch.scope()
        names = {key: value or "" for key, value in path[node_depth:]}
        self._dirty.keep(record, kind, error, names)
