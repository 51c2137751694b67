"""InLong's SourceExactlyMetric."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from datetime import tzinfo
from functools import partial
from typing import Any, TypeVar, overload

from .._core import checks
from . import catalog
from .base import ExactlyMetric
from .hooks.extractors import Extractor, Extractors
from .hooks.reading import IterationProbe, ReadProbe, measured_async_items, measured_items
from .hooks.wrappers import F, wrap
from .parts.metrics import Metrics
from .sizes import estimate_size
from .times import EARLIEST_MS, END_OF_TIME_MS, Time

T = TypeVar("T")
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
        metrics.gauge(catalog.WORST_EMIT_LAG, traffic.worst_recent_lag)
        metrics.gauge(catalog.DATA_TIME, partial(_or_zero, traffic.data_time))
        metrics.gauge(catalog.IDLE_TIME, traffic.idle_ms)

    def wrap_deserialize(
        self,
        fn: F,
        *,
        record: str | int | None = None,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
        time_unit: str | None = None,
        time_zone: str | tzinfo | None = None,
    ) -> F:
        """Count and time each call of `fn`, whose first argument is the raw record.

        `record` picks another argument, by name or position. `size` is given the raw record;
        `rows` and `event_time` are given the result, or each item of a generator. `time_unit` and
        `time_zone` say how to read a data time that is not epoch ms, or has no zone. Under
        `dirty.ignore`, a call that raises returns SKIPPED instead.
        """
        extractors = Extractors(size, rows, event_time, time_unit, time_zone, record)
        return wrap(fn, ReadProbe(self.node, extractors))

    @overload
    def wrap_iter(
        self,
        iterable: Iterable[T],
        *,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
        time_unit: str | None = None,
        time_zone: str | tzinfo | None = None,
    ) -> Iterator[T]: ...

    @overload
    def wrap_iter(
        self,
        iterable: AsyncIterable[T],
        *,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
        time_unit: str | None = None,
        time_zone: str | tzinfo | None = None,
    ) -> AsyncIterator[T]: ...

    def wrap_iter(
        self,
        iterable: Any,
        *,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
        time_unit: str | None = None,
        time_zone: str | tzinfo | None = None,
    ) -> Any:
        """Yield the same items, counting each record or batch and timing each step.

        for batch in source.wrap_iter(parquet_file.iter_batches()):
            ...

        It takes async iterables too. None and empty batches count as nothing. The other arguments
        are as in `wrap_deserialize`, and are given each item.
        """
        extractors = Extractors(size, rows, event_time, time_unit, time_zone)
        probe = IterationProbe(self.node, extractors, type(iterable).__module__ == "_csv")
        if isinstance(iterable, AsyncIterable) and not isinstance(iterable, Iterable):
            return measured_async_items(iterable, probe) if self.node.measures else aiter(iterable)
        return measured_items(iter(iterable), probe) if self.node.measures else iter(iterable)

    def output_metrics(
        self, rows: int, size: int, data_time: Time = None, fetch_time: Time = None
    ) -> None:
        """Count `rows` records of `size` bytes in all.

        Times are epoch ms, or times with their zone; zero or less means absent. A bad argument
        raises ValueError or TypeError and changes nothing.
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
        timer = self._timer
        timer.record(ms) if timer.has_other_calls else timer.update(ms)

    def record_watermark(self, watermark: Time) -> None:
        """Note the watermark, in epoch ms or as a time with its zone, for watermarkLag."""
        if type(watermark) is not int or not EARLIEST_MS <= watermark < END_OF_TIME_MS:
            # Flink ends a bounded stream with the largest long, which is no time.
            is_end = type(watermark) is int and watermark == 2**63 - 1
            watermark = None if is_end else self._traffic.checked_time(watermark, "watermark")
        if watermark is not None:
            if self._watermark is None:
                self.node.metrics.gauge(catalog.WATERMARK_LAG, self._watermark_lag)
            self._watermark = watermark

    def set_pending(self, records: Backlog = None, size: Backlog = None) -> None:
        """Give the backlog not yet fetched: numbers, or functions that each report calls."""
        given = {catalog.PENDING_RECORDS: records, catalog.PENDING_BYTES: size}
        readers = {
            spec: backlog if callable(backlog) else partial(int, checks.amount(backlog, spec.name))
            for spec, backlog in given.items()
            if backlog is not None
        }
        for spec, read in readers.items():
            self.node.metrics.gauge(spec, read, may_block=read is given[spec])

    def _watermark_lag(self) -> float | None:
        return self._traffic.lag_of(self._watermark)


def _or_zero(read: Callable[[], float | None]) -> float:
    """InLong's sources have these from the start, and programs read them from `values()`."""
    return read() or 0
