"""What a sink's write counts: its argument, once the write is known to have succeeded."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..._core.messages import WarnOnce, logger
from .. import catalog
from ..node import Node
from ..parts.calls import Start
from ..parts.writes import TableCounts, Transaction, Writes
from ..records import Form, form_of
from ..sizes import Sampler, estimate_size, rows_and_size
from .extractors import Extractors
from .probes import Probe
from .signatures import Shape, is_kafka_produce, takes_one_row

Batch = tuple[int, int, int | None, Transaction | None]
"""Rows, bytes, data time, and the transaction in which the write began."""


class Consumed:
    """Counts the items of an iterator as the hook takes them, from `items`."""

    __slots__ = ("items", "_rows", "_size", "_sampler", "_rest", "_seen")

    def __init__(self, iterator: Any, time: int | None, transaction: Transaction | None) -> None:
        self._rows = self._size = 0
        self._seen = (0, float("-inf"))
        self._sampler = Sampler()
        self._rest = (time, transaction)
        take = self._take_async if hasattr(iterator, "__anext__") else self._take
        self.items = take(iterator)

    def __iter__(self) -> Iterator[Any]:
        """Unpack as a `Batch`."""
        return iter((self._rows, self._size, *self._rest))

    def last_progress(self, now: float) -> float:
        """Readings note this, so that no row has to read the clock."""
        if self._seen[0] != self._rows:
            self._seen = (self._rows, now)
        return self._seen[1]

    def _take(self, iterator: Iterable[Any]) -> Iterator[Any]:
        for item in iterator:
            self._count(item)
            yield item

    async def _take_async(self, iterator: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for item in iterator:
            self._count(item)
            yield item

    def _count(self, item: Any) -> None:
        # A list here is a row, as `executemany` takes them.
        is_frame = item.__class__ is not tuple and form_of(item) is Form.FRAME
        self._rows += len(item) if is_frame else 1
        self._size += self._sampler.size_of(item)


class WriteProbe(Probe[Batch | Consumed]):
    """A write is never skipped. With `acknowledged`, something else counts those that succeed."""

    def __init__(
        self,
        node: Node,
        writes: Writes,
        table: TableCounts | None,
        hook: Any,
        extractors: Extractors,
        acknowledged: bool,
    ) -> None:
        timer = node.busy_timer(catalog.WRITE_TIME)
        super().__init__(node, timer)
        node.metrics.gauge(catalog.LAST_WRITE, timer.last)
        writes.failed_records()
        self.sized = False
        self.extractors = extractors
        self._size, self._rows, self._time = extractors.guarded()
        self.writes, self._table = writes, table
        self._acknowledged = acknowledged
        self._traffic, self._only_sums = node.traffic, table is None and not acknowledged
        self._one_row = takes_one_row(hook)
        self._plain = not any(extractors[:3]) and not self._one_row
        self.counts_plain_text = self._plain and self._only_sums
        self._warn = WarnOnce()
        if is_kafka_produce(hook) and not acknowledged and node.measures:
            logger.warning(
                "produce() only queues a message, so wrap_write counts those that then fail. Pass "
                "acknowledged=True, and give the producer KafkaMetrics(sink).on_delivery."
            )

    def before(self, record: Any) -> Batch | Consumed:
        writes = self.writes
        transaction = writes.current() if writes.transacts else None
        if self._plain:
            if record.__class__ is bytes or (record.__class__ is str and record.isascii()):
                return 1, len(record), None, transaction
            if record.__class__ is list:
                return *rows_and_size(record), None, transaction
        rows = None if self._rows is None else self._rows.read(record)
        size = None if self._size is None else self._size.read(record)
        time = None if self._time is None else self._time.read(record)
        if rows is not None and size is not None:
            return rows, size, time, transaction
        form = form_of(record)
        if self._one_row:
            usual = 1, estimate_size(record)
        elif form is Form.ITERATOR and rows is None and size is None:
            return Consumed(record, time, transaction)
        else:
            usual = rows_and_size(record)
            if form is Form.STREAM and rows is None:
                self._warn(
                    "stream",
                    "wrap_write cannot count a %s without using it up, and takes it for one "
                    "record of no size. Pass rows= and size=, or call invoke() yourself.",
                    type(record).__name__,
                )
        return (
            usual[0] if rows is None else rows,
            usual[1] if size is None else size,
            time,
            transaction,
        )

    def finish(self, amount: Batch | Consumed, result: Any, start: float) -> None:
        self.time(self.calls, start)
        rows, size, data_time, transaction = amount
        traffic = self._traffic
        if self._only_sums and data_time is None and transaction is None and traffic.sums_suffice:
            traffic.records.value += rows
            traffic.bytes.value += size
        elif not self._acknowledged:
            self.writes.succeeded(rows, size, data_time, self._table, transaction)

    def failed(
        self, amount: Batch | Consumed, record: Any, error: Exception, emitted: int = 0
    ) -> bool:
        self.interrupted(amount)
        return False

    def interrupted(self, amount: Batch | Consumed) -> None:
        rows, _, _, transaction = amount
        self.writes.failed(rows, transaction)

    def abandoned(self, amount: Batch | Consumed, start: float) -> None:
        """Nothing says that the write took place, or that it failed."""

    def follows(self, amount: Batch | Consumed, result: Any, start: float) -> bool:
        kind = type(result)
        if self._acknowledged:
            return False
        if not (hasattr(kind, "add_done_callback") and hasattr(kind, "cancelled")):
            if hasattr(kind, "add_errback") or hasattr(kind, "__await__"):
                self._warn(
                    "pending",
                    "wrap_write counts a write when its hook returns, but that gave a %s, which "
                    "may still fail. Wrap a function that waits for it, or pass acknowledged=True "
                    "and call invoke() yourself.",
                    kind.__name__,
                )
            return False

        starts = self.starts.value

        def count() -> None:
            starts.pop(count, None)
            if result.cancelled() or result.exception() is not None:
                self.interrupted(amount)
            else:
                self.finish(amount, None, start)

        starts[count] = self.start_of(amount, start)
        self.writes.follow(result, count)
        return True

    def start_of(self, amount: Batch | Consumed, start: float) -> Start:
        if isinstance(amount, Consumed):
            return lambda: max(start, amount.last_progress(self.clock()))
        return start

    def look_at(
        self, shape: Shape, args: Sequence[Any], keywords: Mapping[str, Any], result: Any
    ) -> None:
        super().look_at(shape, args, keywords, result)
        if not self._acknowledged:
            self._check_choice_of_record("wrap_write", shape, args, keywords)
