"""InLong's SourceExactlyMetric."""

from collections.abc import Callable
from functools import partial

from .._core import checks
from . import catalog
from .base import ExactlyMetric
from .hooks.probes import Extractor, ReadProbe
from .hooks.signatures import shape_of
from .hooks.wrappers import F, wrap
from .parts.metrics import Metrics
from .records import END_OF_TIME_MS, Time, epoch_ms, estimate_size

Backlog = int | Callable[[], int | None] | None


class SourceExactlyMetric(ExactlyMetric):
    """The metrics of one subtask of a source.

    source = SourceExactlyMetric(MetricOption.from_options(options), registry)
    decode = source.wrap_deserialize(json.loads)
    """

    _ROLE = catalog.SOURCE
    __slots__ = ("_watermark",)

    def _add_metrics(self, metrics: Metrics) -> None:
        self._watermark: int | None = None
        traffic = self._traffic
        metrics.gauge(catalog.FETCH_LAG, partial(_or_zero, traffic.fetch_lag))
        metrics.gauge(catalog.EMIT_LAG, partial(_or_zero, traffic.emit_lag))
        metrics.gauge(catalog.DATA_TIME, partial(_or_zero, traffic.data_time))
        metrics.gauge(catalog.IDLE_TIME, traffic.idle_ms)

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
        return wrap(fn, ReadProbe(self.node, shape_of(fn).generator, size, rows, event_time))

    def output_metrics(
        self, rows: int, size: int, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count `rows` records of `size` bytes in all.

        Times are epoch ms or aware datetimes; zero or less means absent. A bad argument raises
        ValueError or TypeError and changes nothing.
        """
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        traffic = self._traffic
        if data_time is None and traffic.sums_suffice:
            traffic.records.value += rows
            traffic.bytes.value += size
        else:
            traffic.add(rows, size, data_time, fetch_time)

    def output_metrics_with_estimate(
        self, obj: object, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count one record, of the size that `estimate_size` gives."""
        self._traffic.add(1, estimate_size(obj), data_time, fetch_time)

    def inc_num_deserialize_success(self) -> None:
        """Count a call that returned, for a hook that is not wrapped."""
        self._successes.value += 1

    def inc_num_deserialize_error(self) -> None:
        """Count a call that raised, for a hook that is not wrapped."""
        self._errors.value += 1

    def record_deserialize_delay(self, ms: float) -> None:
        """Note a call's duration in milliseconds, for a hook that is not wrapped."""
        self._timer.record(ms)

    def record_watermark(self, watermark: Time) -> None:
        """Note the watermark, in epoch ms or as an aware datetime, for watermarkLag."""
        if type(watermark) is not int or not 0 < watermark < END_OF_TIME_MS:
            # Flink ends a bounded stream with the largest long, which is no time.
            watermark = None if watermark == 2**63 - 1 else epoch_ms(watermark, "watermark")
        if watermark is not None:
            if self._watermark is None:
                self.node.metrics.gauge(catalog.WATERMARK_LAG, self._watermark_lag)
            self._watermark = watermark

    def set_pending(self, records: Backlog = None, size: Backlog = None) -> None:
        """Give the backlog not yet fetched: numbers, or functions that each report calls."""
        readers = {
            spec: backlog if callable(backlog) else partial(int, checks.amount(backlog, spec.name))
            for spec, backlog in ((catalog.PENDING_RECORDS, records), (catalog.PENDING_BYTES, size))
            if backlog is not None
        }
        for spec, read in readers.items():
            self.node.metrics.gauge(spec, read)

    def _watermark_lag(self) -> float | None:
        now = self.node.metrics.clock.wall()
        return self._watermark and round(now * 1000 - self._watermark, 3)


def _or_zero(read: Callable[[], float | None]) -> float:
    """InLong's sources have these from the start, and programs read them from `values()`."""
    return read() or 0
