"""What each kind of hook counts. A new kind of hook is one probe."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ..._core.cells import FREE_THREADED, Amounts, Seconds, Sum
from ..._core.interrupts import is_from_signal
from ..._core.messages import logger
from ..._core.series import Timer
from .. import catalog
from ..dirty_record import SKIPPED, DirtyType
from ..node import Node
from ..parts.calls import Start
from ..parts.checkpoints import checked_id
from ..records import Form, form_of
from ..sizes import estimate_size
from .extractors import Extractors
from .signatures import Shape, likelier_record

AmountT = TypeVar("AmountT")


class Probe(Generic[AmountT]):
    """Times the calls that return, and counts nothing else. Subclasses add the counting.

    A wrapper calls `before`, then the hook, and then `finish` or `failed`. Around a generator it
    calls `item` for each item, and then `exhausted`. The attributes let the fast wrappers skip
    those calls.
    """

    of_self = False
    """Whether a method that needs no argument but `self` has that as its record."""
    extractors = Extractors()
    identity: object = None
    """Tells apart hooks of one kind that may be stacked."""
    may_hang = True
    """False where a long wait only means that no data has come."""

    def __init__(self, node: Node, timer: Timer | None) -> None:
        self.node = node
        self.clock = node.metrics.clock.monotonic
        self.starts = node.calls.starts
        if self.may_hang:
            node.calls.watch()
        self.calls = self.durations = Seconds() if timer is None else timer.calls
        if timer is not None:
            timer.has_other_calls = True
        self.sizes: Amounts | None = None
        """If set, a call whose amount is an int is one record. To count it is to append that int
        to this, and its duration to `durations`."""
        self.sized: bool | None = None
        """True if the amount of text or bytes is their size. None if there is nothing to count.
        False if `before` is always needed."""
        self.has_looked = False

    def before(self, record: Any) -> AmountT:
        """Return what has to be read from the record first: the call may empty or reuse it."""
        return None  # type: ignore[return-value]

    def item(self, amount: AmountT, item: Any) -> AmountT:
        """Count one item of a generator, and return the amount that is left."""
        return amount

    def after(self, amount: AmountT, result: Any) -> None:
        """Count a call that returned."""

    def after_text(self, size: Any, result: Any) -> None:
        """As `after`, for a call that is in `durations`, and that ended within 1 ms of `tidy`."""

    def failed(self, amount: AmountT, record: Any, error: Exception, emitted: int = 0) -> bool:
        """Count a call that raised. Tell whether to skip the record and drop the error."""
        return False

    def interrupted(self, amount: AmountT) -> None:
        """Note a call that was cut short by something other than an `Exception`."""

    def exhausted(self, amount: AmountT, start: float) -> None:
        """Time and count a generator that has ended."""
        self.finish(amount, None, start)

    def abandoned(self, amount: AmountT, start: float) -> None:
        """Note a generator that was not read to its end."""
        self.exhausted(amount, start)

    def follows(self, amount: AmountT, result: Any, start: float) -> bool:
        """Tell whether the result stands for work to come, which this probe will count then."""
        return False

    def enter(self, start: Start) -> None:
        """Note a running call that is not its node's only one."""
        self.starts.value[id(start)] = start

    def leave(self, start: Start) -> None:
        self.starts.value.pop(id(start), None)

    def start_of(self, amount: AmountT, start: float) -> Start:
        """Return the time from which a running call ages."""
        return start

    def look_at(
        self, shape: Shape, args: Sequence[Any], keywords: Mapping[str, Any], result: Any
    ) -> None:
        """See the first call whole, to say so if it is not being counted as the user meant."""
        self.has_looked = True

    def finish(self, amount: AmountT, result: Any, start: float) -> None:
        """Time and count a call that returned."""
        if self.sizes is not None and amount.__class__ is int:
            self.sizes.value.append(amount)
            self.time(self.durations, start)
        else:
            self.time(self.calls, start)
            self.after(amount, result)

    def time(self, durations: Seconds, start: float) -> None:
        items = durations.value
        items.append(self.clock() - start)
        items[0] = start
        for _room in items[1]:
            return
        self.fold(durations)

    def tidy(self) -> None:
        """Do what a fast wrapper leaves out of most calls."""
        if self.durations.is_full():
            self.fold()

    def fold(self, durations: Seconds | None = None) -> None:
        (durations or self.durations).fold()
        if self.durations is not self.calls:
            self.node.traffic.record_sizes.fold()

    def replaces(self, earlier: "Probe[Any]") -> bool:
        """Tell whether this is the same hook of the same node, or of a run that came before."""
        old, new = earlier.node.metrics.branch, self.node.metrics.branch
        same_node = old.closed or old.scope().path == new.scope().path
        return same_node and type(self) is type(earlier) and self.identity == earlier.identity

    def _check_choice_of_record(
        self, method: str, shape: Shape, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        size, rows, *_, record = self.extractors
        if record is None:
            likelier = None if size or rows else likelier_record(shape, args, keywords)
            if likelier is not None:
                logger.warning(
                    "%s counts its hook's first argument, but another looks more like the data. "
                    "Pass record=%r to count that one, or record=0 to keep the first.",
                    method,
                    likelier,
                )
        elif len(args) <= shape.record_index and shape.record_name not in [
            *keywords,
            *(parameter.name for parameter in shape.shown),
        ]:
            other = "position" if isinstance(record, str) else "name"
            message = "%s found no record=%r in a call of its hook. Pass the argument's %s."
            logger.warning(message, method, record, other)


class SkippingProbe(Probe[AmountT]):
    """Counts errors, and under `dirty.ignore` sets their records aside."""

    def __init__(self, node: Node, timer: Timer, errors: Sum, kind: DirtyType) -> None:
        super().__init__(node, timer)
        self._errors = errors
        self._dirty, self._skips = node.dirty, node.dirty.skips
        self._kind = kind

    def failed(self, amount: AmountT, record: Any, error: Exception, emitted: int = 0) -> bool:
        if record is SKIPPED:  # An earlier hook has counted it.
            return True
        self._errors.value += 1
        if not self._skips or isinstance(error, MemoryError) or is_from_signal(error):
            return False
        self._dirty.add(*self.set_aside(amount, record, emitted), self._kind)
        self._dirty.keep(record, self._kind, error, {}, emitted)
        return True

    def set_aside(self, amount: AmountT, record: Any, emitted: int) -> tuple[int, int]:
        """Return the rows and bytes of a dirty record."""
        return len(record) if form_of(record) is Form.FRAME else 1, estimate_size(record)

    def count_each_call_as_a_record(self) -> None:
        """Take the cheaper way of counting, unless audit needs each record's minute."""
        if self.node.traffic.channel is None:
            self.durations = self.node.timer.record_calls
            self.sizes = self.node.traffic.record_sizes


class TransformProbe(SkippingProbe[None]):
    """A named step has a timer of its own. Its errors count for the node too."""

    of_self = True

    def __init__(self, node: Node, name: str | None) -> None:
        metrics = node.metrics.below(() if name is None else (("transform", name),))
        errors = node.metrics.counter(catalog.TRANSFORM_ERRORS).cell
        timer = node.busy_timer(catalog.TRANSFORM_TIME, metrics)
        super().__init__(node, timer, errors, DirtyType.UNDEFINED)
        self.identity = name
        self._own_errors = Sum() if name is None else metrics.counter(catalog.TRANSFORM_ERRORS).cell

    def failed(self, amount: None, record: Any, error: Exception, emitted: int = 0) -> bool:
        self._own_errors.value += record is not SKIPPED
        return super().failed(amount, record, error)


class SerializeProbe(SkippingProbe[None]):
    of_self = True

    def __init__(self, node: Node) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.SERIALIZE_ERROR)


class EmitProbe(SkippingProbe[int | None]):
    """Serializing in a PyFlink stage, where to return a result is to send it.

    The bytes are the result's, and the data time is the record's.
    """

    of_self = True

    def __init__(self, node: Node, extractors: Extractors) -> None:
        super().__init__(node, node.timer, node.errors, DirtyType.SERIALIZE_ERROR)
        self.sized = False
        _, _, self._time = extractors.guarded()
        if self._time is None and not FREE_THREADED:
            self.count_each_call_as_a_record()

    def before(self, record: Any) -> int | None:
        return None if self._time is None else self._time.read(record)

    def item(self, amount: int | None, item: Any) -> int | None:
        self.after(amount, item)
        return amount

    def after(self, amount: int | None, result: Any) -> None:
        self.node.traffic.add(1, estimate_size(result), amount)

    def exhausted(self, amount: int | None, start: float) -> None:
        self.time(self.calls, start)


class SnapshotProbe(Probe[int]):
    """Taking a snapshot: the first argument is the checkpoint's id."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, None)
        self.sized = False

    def before(self, record: Any) -> int:
        checkpoint_id = checked_id(record)
        self.node.checkpoints.begin(checkpoint_id)
        return checkpoint_id

    def after(self, amount: int, result: Any) -> None:
        self.node.checkpoints.end(amount)

    def failed(self, amount: int, record: Any, error: Exception, emitted: int = 0) -> bool:
        self.interrupted(amount)
        return False

    def interrupted(self, amount: int) -> None:
        self.node.checkpoints.fail(amount)

    def abandoned(self, amount: int, start: float) -> None:
        self.interrupted(amount)
