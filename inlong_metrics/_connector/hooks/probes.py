"""What each kind of hook counts. A new kind of hook is one probe."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..._core import checks
from ..._core.cells import FREE_THREADED, Amounts, Seconds, Sum
from ..._core.messages import WarnOnce
from ..._core.series import Timer
from .. import catalog
from ..dirty_record import DirtyType
from ..node import Node
from ..parts.checkpoints import checked_id
from ..records import END_OF_TIME_MS, epoch_ms, estimate_size, sum_of_sizes

AmountT = TypeVar("AmountT")

Extractor = Callable[[Any], Any]
"""A user's `size=`, `rows=` or `event_time=`."""


class Probe(Generic[AmountT]):
    """Times the calls that return, and counts nothing else. Subclasses add the counting.

    A wrapper calls `before`, then the hook, and then `finish` or `failed`. Around a generator it
    also calls `item` for each item. The attributes let the common wrappers skip those calls.
    """

    def __init__(self, node: Node, timer: Timer | None) -> None:
        self.node = node
        self.clock = node.metrics.clock.monotonic
        self.durations = Seconds() if timer is None else timer.calls
        self.counts = False
        """Whether `before` and `after` do anything."""
        self.sizes: Amounts | None = None
        """If set, each call is one record, and to count it is to append its size to this."""

    def before(self, record: Any) -> AmountT:
        """Return what has to be read from the record first: the call may empty or reuse it."""
        return None  # type: ignore[return-value]

    def item(self, amount: AmountT, item: Any) -> AmountT:
        """Count one item of a generator, and return the amount that is left."""
        return amount

    def after(self, amount: AmountT, result: Any) -> None:
        """Count a call that returned."""

    def failed(self, amount: AmountT, record: Any, error: Exception) -> bool:
        """Count a call that raised. Tell whether to skip the record and drop the error."""
        return False

    def interrupted(self, amount: AmountT) -> None:
        """Note a call that was cut short by something other than an `Exception`."""

    def abandoned(self, amount: AmountT, start: float) -> None:
        """Note a generator that was not read to its end."""
        self.finish(amount, None, start)

    def finish(self, amount: AmountT, result: Any, start: float) -> None:
        """Time and count a call that returned."""
        items = self.durations.value
        items.append(self.clock() - start)
        items[0] = start
        if self.sizes is not None:
            self.sizes.value.append(amount)
        elif self.counts:
            self.after(amount, result)
        for _room in items[1]:
            return
        self.fold()

    def fold(self) -> None:
        self.durations.fold()
        if self.sizes is not None:
            self.sizes.fold()

    def replaces(self, earlier: "Probe[Any]") -> bool:
        """Tell whether this is the same hook of the same node, or of a run that came before."""
        old, new = earlier.node.metrics.branch, self.node.metrics.branch
        same_node = old.closed or old.scope().path == new.scope().path
        return same_node and type(self) is type(earlier)


class SkippingProbe(Probe[AmountT]):
    """Counts errors, and under `dirty.ignore` sets their records aside."""

    def __init__(self, node: Node, timer: Timer, errors: Sum, kind: DirtyType) -> None:
        super().__init__(node, timer)
        self.size_of: Callable[[Any], int] = estimate_size
        self._errors = errors
        self._dirty, self._skips = node.dirty, node.dirty.skips
        self._kind = kind

    def failed(self, amount: AmountT, record: Any, error: Exception) -> bool:
        self._errors.value += 1
        if not self._skips or isinstance(error, MemoryError):
            return False
        self._dirty.add(1, self.size_of(record))
        self._dirty.keep(record, self._kind, error, {})
        return True

    def count_each_call_as_a_record(self) -> None:
        """Take the cheaper way of counting, unless audit needs each record's minute."""
        if self.node.traffic.channel is None:
            self.durations = self.node.timer.record_calls
            self.sizes = self.node.traffic.record_sizes


class TransformProbe(SkippingProbe[None]):
    def __init__(self, node: Node) -> None:
        errors = node.metrics.counter(catalog.TRANSFORM_ERRORS).cell
        super().__init__(node, node.busy_timer(catalog.TRANSFORM_TIME), errors, DirtyType.UNDEFINED)


class SerializeProbe(SkippingProbe[None]):
    def __init__(self, node: Node) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.SERIALIZE_ERROR)


class ReadProbe(SkippingProbe[int]):
    """Deserializing: the bytes are the record's, and the rows and data time are the result's."""

    def __init__(
        self,
        node: Node,
        generator: bool,
        size: Extractor | None = None,
        rows: Extractor | None = None,
        event_time: Extractor | None = None,
    ) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.DESERIALIZE_ERROR)
        self.counts = True
        self.size_of = _amount_reader("size", size, estimate_size)
        self.before = self.size_of  # type: ignore[method-assign, assignment]
        self._rows_of = None if rows is None else _amount_reader("rows", rows, _one)
        self._time_of = time_reader(event_time)
        self._generator = generator
        self._traffic = node.traffic
        if size is None and rows is None and event_time is None and not generator:
            self.count_each_call_as_a_record()

    def item(self, amount: int, item: Any) -> int:
        traffic, rows_of, time_of = self._traffic, self._rows_of, self._time_of
        rows = 1 if rows_of is None else rows_of(item)
        if time_of is None and traffic.sums_suffice:
            traffic.records.value += rows
            traffic.bytes.value += amount
        else:
            traffic.add(rows, amount, time_of and time_of(item))
        return 0  # The record's bytes go with its first row.

    def after(self, amount: int, result: Any) -> None:
        if not self._generator:
            rows_of, time_of = self._rows_of, self._time_of
            rows = 1 if rows_of is None else rows_of(result)
            self._traffic.add(rows, amount, time_of and time_of(result))
        elif amount:
            self._traffic.add(0, amount)


class EmitProbe(SkippingProbe[int | None]):
    """Serializing in a PyFlink stage, where to return a result is to send it.

    The bytes are the result's, and the data time is the record's.
    """

    def __init__(self, node: Node, generator: bool, event_time: Extractor | None = None) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.SERIALIZE_ERROR)
        self.counts = True
        self._time_of = time_reader(event_time)
        self._generator = generator
        if event_time is None and not generator and not FREE_THREADED:
            self.count_each_call_as_a_record()

    def before(self, record: Any) -> int | None:
        return self._time_of(record) if self._time_of else None

    def item(self, amount: int | None, item: Any) -> int | None:
        self.node.traffic.add(1, estimate_size(item), amount)
        return amount

    def after(self, amount: int | None, result: Any) -> None:
        if not self._generator:
            self.item(amount, result)


Batch = tuple[int, int, int | None]
"""Rows, bytes and data time."""


class WriteProbe(Probe[Batch]):
    """Writing: the argument counts once the call has returned, and is never skipped."""

    def __init__(
        self,
        node: Node,
        size: Extractor | None,
        rows: Extractor | None,
        event_time: Extractor | None,
    ) -> None:
        timer = node.busy_timer(catalog.WRITE_TIME)
        super().__init__(node, timer)
        node.metrics.gauge(catalog.LAST_WRITE, timer.last)
        self.counts = True
        self._plain = size is None and rows is None and event_time is None
        self._size_of = _amount_reader("size", size, _batch_size)
        self._rows_of = _amount_reader("rows", rows, _batch_rows)
        self._time_of = time_reader(event_time)
        self._errors = node.metrics.counter(catalog.WRITE_ERRORS).cell
        self._traffic = node.traffic

    def before(self, record: Any) -> Batch:
        if record.__class__ is bytes and self._plain:
            return 1, len(record), None
        time_of = self._time_of
        return self._rows_of(record), self._size_of(record), time_of and time_of(record)

    def after(self, amount: Batch, result: Any) -> None:
        rows, size, data_time = amount
        self._traffic.add(rows, size, data_time)

    def failed(self, amount: Batch, record: Any, error: Exception) -> bool:
        self._errors.value += 1
        return False

    def abandoned(self, amount: Batch, start: float) -> None:
        """Nothing says that the write took place."""


class SnapshotProbe(Probe[int]):
    """Taking a snapshot: the first argument is the checkpoint's id."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, None)
        self.counts = True

    def before(self, record: Any) -> int:
        checkpoint_id = checked_id(record)
        self.node.checkpoints.begin(checkpoint_id)
        return checkpoint_id

    def after(self, amount: int, result: Any) -> None:
        self.node.checkpoints.end(amount)

    def failed(self, amount: int, record: Any, error: Exception) -> bool:
        self.interrupted(amount)
        return False

    def interrupted(self, amount: int) -> None:
        self.node.checkpoints.fail(amount)

    def abandoned(self, amount: int, start: float) -> None:
        self.interrupted(amount)


class _Guard:
    """Makes a user's extractor safe to call on every record. Its first failure is logged."""

    def __init__(
        self, name: str, extract: Extractor, check: Callable[[Any, str], Any], usual: Extractor
    ) -> None:
        check_extractor(name, extract)
        self._name = name
        self._extract = extract
        self._check = check
        self._usual = usual
        self._warn = WarnOnce()

    def read(self, record: Any) -> Any:
        try:
            value = self._extract(record)
        except Exception as error:
            cause = f"raised {type(error).__name__}"  # Its message may quote the record.
        else:
            if type(value) is int and 0 < value < END_OF_TIME_MS:
                return value
            try:
                return self._check(value, self._name)
            except Exception as error:
                cause = f"gave a bad value ({error})"
        message = "%s= %s. Such records are counted as if it had not been given."
        self._warn(self._name, message, self._name, cause)
        return self._usual(record)


def check_extractor(name: str, extract: object) -> None:
    if not callable(extract):
        raise TypeError(f"{name}= must be a function of the record, not {type(extract).__name__}")


def time_reader(event_time: Extractor | None) -> Callable[[Any], int | None] | None:
    return None if event_time is None else _Guard("event_time", event_time, epoch_ms, _absent).read


def _amount_reader(name: str, given: Extractor | None, usual: Extractor) -> Callable[[Any], int]:
    return usual if given is None else _Guard(name, given, checks.amount, usual).read


def _absent(_: Any) -> None:
    return None


def _one(_: Any) -> int:
    return 1


def _batch_rows(records: Any) -> int:
    return len(records) if isinstance(records, list) else 1


def _batch_size(records: Any) -> int:
    return sum_of_sizes(records) if isinstance(records, list) else estimate_size(records)
