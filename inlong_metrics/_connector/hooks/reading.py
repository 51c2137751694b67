"""What a source's hooks count: deserializing a record, and stepping through an iterable."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._core.cells import FREE_THREADED, Amounts
from ..._core.messages import WarnOnce, logger
from .. import catalog
from ..dirty_record import DirtyType
from ..node import Node
from ..records import Form, form_of, is_batch, is_event, timestamp_of
from ..sizes import Sampler, estimate_size, rows_and_size
from .extractors import Extractors
from .probes import SkippingProbe
from .signatures import Shape


class Input(NamedTuple):
    """A raw record that is more than its size: a frame, or Kafka's messages."""

    size: int
    rows: int
    messages: Sequence[tuple[int, int | None]] = ()
    """The size and timestamp of each."""
    fetch_time: int | None = None
    is_raw: bool = True
    """If not, it may only say what to read, as a path or a cursor does."""


Amount = int | Input


class ReadProbe(SkippingProbe[Amount]):
    """Deserializing: the bytes are the record's, and the rows and data time are the result's."""

    def __init__(self, node: Node, extractors: Extractors) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.DESERIALIZE_ERROR)
        self.extractors = extractors
        self._size, self._rows, self._time = extractors.guarded()
        self.traffic = node.traffic
        self._wall = node.metrics.clock.wall
        self._warn = WarnOnce()
        self.has_seen_item = False
        self.sized = self._size is None
        self.counts_plain_items = (
            self._rows is None and self._time is None and not self.traffic.channel
        )
        self._record_sizes: Amounts | None = None
        self._now = self._greatest_lag = self._worst_lag = 0
        if self._size is None and self._rows is None:
            self.count_each_call_as_a_record()
            if self._time is not None:
                self._record_sizes, self.sizes = self.sizes, None

    def before(self, record: Any) -> Amount:
        given = None if self._size is None else self._size.read(record)
        if record.__class__ is bytes or record.__class__ is str:
            return estimate_size(record) if given is None else given
        form = form_of(record)
        if form is Form.MESSAGE:
            return self._of_messages([record], given)
        if form is Form.LIST and all(form_of(item) is Form.MESSAGE for item in record):
            return self._of_messages(record, given)
        size = estimate_size(record) if given is None else given
        if form is Form.FRAME:
            return Input(size, len(record))
        if self._rows is None or isinstance(record, bytes | bytearray | memoryview | dict):
            return size
        return Input(size, 1, is_raw=False)

    def item(self, amount: Amount, item: Any) -> Amount:
        if not self.has_seen_item:
            self.has_seen_item = True
            self._look_at_rows(item)
        self._count(amount, item, 1)
        # The record's bytes go with its first row.
        return 0 if isinstance(amount, int) else amount._replace(size=0)

    def after(self, amount: Amount, result: Any) -> None:
        self._count(amount, result, 1 if isinstance(amount, int) else amount.rows)

    def after_text(self, size: int, result: Any) -> None:
        """This spells out `Guard.read` and `Traffic.note_time`: two calls would add a fifth."""
        guard: Any = self._time
        if self._record_sizes is None:
            if self._rows is None:
                self.traffic.add(1, size, guard and guard.read(result))
            else:
                self._count(size, result, 1)
            return
        self._record_sizes.value.append(size)
        try:
            time = guard.extract(result)
        except Exception as error:
            guard.raised(error)
            return
        traffic = self.traffic
        # Any other time is checked in full: one over 11 days ahead, or too early to be in ms.
        if time.__class__ is int and -(10**9) < (lag := self._now - time) < self._greatest_lag:
            traffic.last_data_time, traffic.last_lag = time, lag
            if lag > self._worst_lag:
                self._worst_lag = lag
                traffic.note_lag(lag)
        elif (time := guard.checked(time)) is not None:
            traffic.note_time(time)

    def tidy(self) -> None:
        """So that `after_text` reads no second clock, and works in whole numbers."""
        super().tidy()
        if self._time is not None:
            self._now, self._worst_lag = round(self._wall() * 1000), -(10**9)
            self._greatest_lag = self._now - self._time.least

    def exhausted(self, amount: Amount, start: float) -> None:
        self.time(self.calls, start)
        if size := amount if isinstance(amount, int) else amount.size:
            self.traffic.add(0, size)

    def set_aside(self, amount: Amount, record: Any, emitted: int) -> tuple[int, int]:
        whole = self.before(record)
        size, rows = (whole, 1) if isinstance(whole, int) else whole[:2]
        if not emitted:
            return rows, size
        self.node.metrics.counter(catalog.INCOMPLETE).inc()
        self._warn(
            "incomplete",
            "A deserializing generator raised after %d rows, so the rest of its input was not "
            "read. The whole input is set aside, and counted in numDeserializeIncomplete. To "
            "lose only the bad row, wrap a function that reads one row.",
            emitted,
        )
        if is_batch(record, form_of(record)):
            rows = len(record)
        return max(1, rows - emitted), size

    def look_at(
        self, shape: Shape, args: Sequence[Any], keywords: Mapping[str, Any], result: Any
    ) -> None:
        super().look_at(shape, args, keywords, result)
        self._check_choice_of_record("wrap_deserialize", shape, args, keywords)
        if not any(form_of(argument) is Form.FRAME for argument in args):
            self._look_at_rows(result)

    def _look_at_rows(self, result: Any) -> None:
        if self._rows is None and form_of(result) is Form.FRAME:
            logger.warning(
                "wrap_deserialize counts each result as one record, but its hook gives a %s. "
                "Pass rows=len to count the rows.",
                type(result).__name__,
            )

    def _of_messages(self, messages: Iterable[Any], size: int | None) -> Input:
        each = [(estimate_size(m), timestamp_of(m)) for m in messages if not is_event(m)]
        if size is None:
            size = sum([size for size, _ in each])
        return Input(size, len(each), each, int(self._wall() * 1000))

    def _count(self, amount: Amount, result: Any, usual_rows: int) -> None:
        time = None if self._time is None else self._time.read(result)
        if isinstance(amount, int):
            if self._rows is None:
                self.traffic.add(1, amount, time)
                return
            amount = Input(amount, 1)
        size, _, messages, fetched, is_raw = amount
        rows = None if self._rows is None else self._rows.read(result)
        if rows is not None and self._size is None:
            form = form_of(result)
            if form is Form.FRAME or (not is_raw and is_batch(result, form)):
                size = rows_and_size(result)[1]
        rows = usual_rows if rows is None else rows
        self._add(rows, size, time, messages, fetched)

    def _add(
        self,
        rows: int,
        size: int,
        time: int | None,
        messages: Sequence[tuple[int, int | None]],
        fetched: int | None,
    ) -> None:
        if time is not None or not messages:
            self.traffic.add(rows, size, time, fetched)
        elif rows == len(messages) and size == sum([size for size, _ in messages]):
            for size, timestamp in messages:  # Audit counts each in its own minute.
                self.traffic.add(1, size, timestamp, fetched)
        else:
            self.traffic.add(rows, size, messages[0][1], fetched)


class IterationProbe(ReadProbe):
    """Each step of an iterable is a call, and each item is both its record and its result."""

    may_hang = False

    def __init__(self, node: Node, extractors: Extractors, lists_are_rows: bool) -> None:
        super().__init__(node, extractors)
        self._lists_are_rows = lists_are_rows
        self._sampler = Sampler()
        self._skips = False  # There is no record to set aside, and no way to go on.

    def step(self, item: Any, start: float) -> None:
        self.time(self.calls, start)
        if item is None:  # An empty poll.
            return
        form, messages, fetched = form_of(item), (), None
        if form is Form.MESSAGE or (
            form is Form.LIST and form_of(next(iter(item), None)) is Form.MESSAGE
        ):
            size, rows, messages, fetched, _ = self._of_messages(  # type: ignore[assignment]
                [item] if form is Form.MESSAGE else item, None
            )
        elif form is Form.PLAIN or self._lists_are_rows or not is_batch(item, form):
            rows, size = 1, self._sampler.size_of(item)
        else:
            rows, size = rows_and_size(item)
        if not rows:
            return
        if self._size is not None and (given := self._size.read(item)) is not None:
            size = given
        if self._rows is not None and (given := self._rows.read(item)) is not None:
            rows = given
        time = None if self._time is None else self._time.read(item)
        self._add(rows, size, time, messages, fetched)


def measured_items(iterable: Iterable[Any], probe: IterationProbe) -> Iterator[Any]:
    """Text and bytes are counted as the fast wrappers count them."""
    clock, timings = probe.clock, probe.durations.value
    sizes: Any = None if FREE_THREADED or probe.sizes is None else probe.sizes.value
    start = clock()
    try:
        for item in iterable:
            kind = item.__class__
            if sizes is not None and (kind is bytes or (kind is str and item.isascii())):
                timings.append(clock() - start)
                timings[0] = start
                sizes.append(len(item))
                for _room in timings[1]:
                    break
                else:
                    probe.fold()
            else:
                probe.step(item, start)
            yield item
            start = clock()
    except Exception as error:
        probe.failed(0, None, error)
        raise


async def measured_async_items(
    iterable: AsyncIterable[Any], probe: IterationProbe
) -> AsyncIterator[Any]:
    start = probe.clock()
    try:
        async for item in iterable:
            probe.step(item, start)
            yield item
            start = probe.clock()
    except Exception as error:
        probe.failed(0, None, error)
        raise
