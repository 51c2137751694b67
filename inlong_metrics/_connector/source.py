"""InLong's SourceExactlyMetric."""

from collections.abc import Callable

from .._core import checks
from .counting import RECORD, RESULT, Counting
from .dirty.record import DirtyType
from .extractors import Extractor
from .hooks import F
from .node import ExactlyMetric
from .sizes import estimate_size
from .times import END_OF_TIME_MS, Time, epoch_ms

Backlog = int | Callable[[], int | None] | None


class SourceExactlyMetric(ExactlyMetric):
    """The metrics of one subtask of a source.

    source = SourceExactlyMetric(MetricOption.from_options(options), registry)
    decode = source.wrap_deserialize(json.loads)
    """

    _WAY, _HOOK, _DEFAULT_AUDIT_ID = "In", "deserialize", 7
    __slots__ = ()

    def _register(self) -> None:
        super()._register()
        publish = self._publish
        publish.alias("numRecordsInErrors", self._error_counter)
        publish.gauge("currentFetchEventTimeLag", lambda: float(self._fetch_lag))
        publish.gauge("currentEmitEventTimeLag", lambda: round(self._emit_lag, 3))
        publish.gauge("currentReadTimestampMs", lambda: self._data_time)
        publish.gauge("sourceIdleTime", self._idle_ms)
        self._watermark: int | None = None

    def wrap_deserialize(
        self,
        fn: F,
        *,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
    ) -> F:
        """Count and time each call of `fn`, whose first argument is the raw record.

        `size` is given the raw record; `rows` and `event_time` are given the result, or each item
        of a generator. Under `dirty.ignore`, a call that raises returns SKIPPED instead.
        """
        if self.option is None:
            return fn
        counting = Counting(self, RECORD, RESULT, size, rows, event_time)
        return counting.wrap(
            fn, self._on_error(self._error_counter, DirtyType.DESERIALIZE_ERROR, counting.measure)
        )

    output_metrics = ExactlyMetric._count
    inc_num_deserialize_success = ExactlyMetric._inc_success
    inc_num_deserialize_error = ExactlyMetric._inc_error
    record_deserialize_delay = ExactlyMetric._record_delay

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record, of the size that `estimate_size` gives."""
        self._count(1, estimate_size(obj), data_time, fetch_time)

    def record_watermark(self, watermark: Time) -> None:
        """Note the watermark, in epoch ms or as an aware datetime, for watermarkLag."""
        if type(watermark) is not int or not 0 < watermark < END_OF_TIME_MS:
            # Flink ends a bounded stream with the largest long, which is no time.
            watermark = None if watermark == 2**63 - 1 else epoch_ms(watermark, "watermark")
        if watermark is not None:
            if self._watermark is None:
                self._publish.gauge("watermarkLag", self._watermark_lag)
            self._watermark = watermark

    def set_pending(self, records: Backlog = None, size: Backlog = None) -> None:
        """Give the backlog not yet fetched: numbers, or functions that each report calls."""
        given = {"pendingRecords": records, "pendingBytes": size}
        readers = {name: _reader(name, value) for name, value in given.items() if value is not None}
        for name, read in readers.items():
            self._publish.gauge(name, read)

    def _watermark_lag(self) -> float | None:
        return self._watermark and round(self._wall() * 1000 - self._watermark, 3)


def _reader(name: str, backlog: Backlog) -> Callable[[], int | None]:
    if callable(backlog):
        return backlog
    amount = checks.amount(backlog, name)
    return lambda: amount
