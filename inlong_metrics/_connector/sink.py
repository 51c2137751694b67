"""InLong's SinkExactlyMetric, with counts for each table or topic."""

from collections.abc import Mapping

from .._core import checks
from .._core.samples import Path
from . import hooks
from .counting import RECORD, RESULT, Counting
from .dirty.record import DirtyType
from .extractors import Extractor
from .hooks import F
from .node import ExactlyMetric
from .parts import Part, Parts, is_table, is_topic, table_path, topic_path
from .publisher import Publisher
from .sizes import estimate_size
from .times import Time


class SinkExactlyMetric(ExactlyMetric):
    """The metrics of one subtask of a sink.

    sink = SinkExactlyMetric(MetricOption.from_options(options), registry)
    encode, write = sink.wrap_serialize(json.dumps), sink.wrap_write(file.write)
    """

    _WAY, _HOOK, _DEFAULT_AUDIT_ID, _IS_SINK = "Out", "serialize", 8, True
    __slots__ = ("_parts", "_parts_by_key")

    def _register(self) -> None:
        super()._register()
        self._write_errors = self._publish.counter("numRecordsOutErrors")
        self._parts: Parts[SinkPart] = Parts(self.group, self._make_part)
        self._parts_by_key = self._parts.by_key

    def wrap_serialize(self, fn: F) -> F:
        """Count and time each call of `fn`. Under `dirty.ignore`, one that raises gives SKIPPED."""
        if self.option is None:
            return fn
        failed = self._on_error(self._error_counter, DirtyType.SERIALIZE_ERROR)
        return hooks.timed(fn, self._monotonic, self._timer.lanes[1], failed)

    def _wrap_emit(self, fn: F, event_time: Extractor | None) -> F:
        """As `wrap_serialize`, where returning a result is what sends it."""
        if self.option is None:
            return fn
        failed = self._on_error(self._error_counter, DirtyType.SERIALIZE_ERROR)
        return Counting(self, RESULT, RECORD, None, None, event_time).wrap(fn, failed)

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
        if self.option is None:
            return fn
        timer = self._busy_timer("sendTime")
        self._publish.gauge("currentSendTime", timer.last)
        counting = Counting(self, RECORD, RECORD, size, rows, event_time, batches=True)
        return counting.wrap(fn, self._on_error(self._write_errors, None), timer.lanes[1])

    invoke = ExactlyMetric._count
    inc_num_serialize_success = ExactlyMetric._inc_success
    inc_num_serialize_error = ExactlyMetric._inc_error
    record_serialize_delay = ExactlyMetric._record_delay

    def invoke_with_estimate(self, obj: object, data_time: Time = None) -> None:
        """Count one record, of the size that `estimate_size` gives."""
        self._count(1, estimate_size(obj), data_time)

    def table(self, database: str, table: str, schema: str | None = None) -> "SinkPart":
        """Return the counts of one table. With a blank name, only the sink itself counts."""
        try:
            return self._parts_by_key[database, table, schema]
        except KeyError:
            return self._parts.open(table_path(database, table, schema), (database, table, schema))

    def topic(self, topic: str) -> "SinkPart":
        """Return the counts of one topic. With a blank name, only the sink itself counts."""
        try:
            return self._parts_by_key[topic]
        except KeyError:
            return self._parts.open(topic_path(topic), topic)

    def _make_part(self, parts: "Parts[SinkPart]", publish: Publisher) -> "SinkPart":
        return SinkPart(self, parts, publish)

    def _publisher_at(self, path: Path, counts: Mapping[str, int]) -> Publisher:
        ours = not counts.keys().isdisjoint(["numRecordsOut", "numBytesOut", "dirtyRecordsOut"])
        if ours and (is_table(path) or is_topic(path)):
            self._parts.open(path)
        return super()._publisher_at(path, counts)


class SinkPart(Part):
    """One table or topic of a sink.

    sink.table("shop", "orders").invoke(len(rows), size)
    """

    __slots__ = ("_sink", "_dirty_records", "_dirty_bytes")

    def __init__(self, sink: SinkExactlyMetric, parts: "Parts[SinkPart]", publish: Publisher):
        super().__init__(parts, publish, "Out")
        self._sink = sink
        self._dirty_records = publish.counter("dirtyRecordsOut")
        self._dirty_bytes = publish.counter("dirtyBytesOut")

    def invoke(self, rows: int, size: int, data_time: Time = None) -> None:
        if type(rows) is not int or type(size) is not int:
            rows, size = checks.amount(rows, "rows"), checks.amount(size, "size")
        self._sink._count(rows, size, data_time)
        self._records.value += rows
        self._bytes.value += size

    def invoke_with_estimate(self, obj: object, data_time: Time = None) -> None:
        self.invoke(1, estimate_size(obj), data_time)

    def invoke_dirty(self, rows: int, size: int) -> None:
        self._sink.invoke_dirty(rows, size)
        self._dirty_records.inc(rows)
        self._dirty_bytes.inc(size)

    def invoke_dirty_with_estimate(self, obj: object) -> None:
        self.invoke_dirty(1, estimate_size(obj))

    def report_dirty(
        self, record: object, error: object = None, type: DirtyType = DirtyType.UNDEFINED
    ) -> None:
        """As the sink's method, with this table's names for `${database}` and the like."""
        kind = DirtyType(type)
        self.invoke_dirty_with_estimate(record)
        below = self.group._path()[len(self._sink.group._path()) :]
        self._sink._keep_dirty(record, error, kind, {key: value or "" for key, value in below})
