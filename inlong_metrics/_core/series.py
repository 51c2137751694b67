"""Each instrument as the tree sees it: how it is read, ticked and reset."""

from array import array
from collections.abc import Callable
from typing import Any, ClassVar

from . import checks
from .cells import FREE_THREADED, Seconds, Sum, Values
from .distribution import EMPTY, Distribution, size_and_total
from .instruments import Counter, Gauge, Histogram, Meter
from .reading import HistogramValue, Sample, Scope, Spec
from .stopwatch import Stopwatch

TICK_SECONDS = 5
WINDOW_TICKS = 12

_NOTHING = EMPTY.packed(array("h"))
_new = tuple.__new__  # Half the cost of a named tuple's constructor, paid for every series.

Count = Callable[[], int]
"""Reads a count that is kept elsewhere."""


class Member:
    """Something that lives in a group. A copy of it, by pickle or by fork, starts from zero."""

    __slots__ = ()
    tick_seconds: ClassVar[int] = 0

    def __setstate__(self, state: Any) -> None:
        for attributes in state if isinstance(state, tuple) else [state]:
            for name, value in (attributes or {}).items():
                setattr(self, name, value)
        self.reset()

    def reset(self) -> None:
        """Forget all counts. Call no other member: pickle may not have filled that in yet."""

    def tick(self) -> None:
        """Called every `tick_seconds`, if that is set, on the clock's thread."""

    def group_closed(self) -> None:
        """Called as its group closes, under the tree's lock."""


class Series(Member):
    """A member that gives a sample to each reading."""

    __slots__ = ()
    spec: Spec
    may_block = False

    def sample(self, scope: Scope) -> Sample | None:
        raise NotImplementedError


class CounterSeries(Counter, Series):
    """With `also`, it includes a count that is kept anyway, which saves recording an addition."""

    __slots__ = ("spec", "restored", "_also")

    def __init__(self, spec: Spec, also: Count | None = None) -> None:
        self.spec = spec
        self.restored = 0
        self._cell = Sum()
        self._also = also

    @property
    def cell(self) -> Sum:
        """For recording code that has checked its amount already."""
        return self._cell

    @property
    def count(self) -> int:
        return self.restored + self.since_start()

    def since_start(self) -> int:
        own = self._cell.total()
        return own if self._also is None else own + self._also()

    def sample(self, scope: Scope) -> Sample:
        count = self._cell.total()  # As `since_start`, which would cost a call for every series.
        if self._also is not None:
            count += self._also()
        return _new(Sample, (self.spec, scope, self.restored + count, count, None))

    def reset(self) -> None:
        self._cell.reset()
        self.restored = 0


class _NotOwnInt(int):
    """A value that this process has not set: the first, or the one that a copy began with."""


class _NotOwnFloat(float):
    pass


_NEVER_SET = _NotOwnInt()


class GaugeSeries(Gauge, Series):
    __slots__ = ("spec", "read", "may_block")

    def __init__(
        self, spec: Spec, read: Callable[[], float | None] | None = None, may_block: bool = False
    ) -> None:
        self.spec = spec
        self.read = read
        self.may_block = may_block
        """Whether `read` is a user's function."""
        self._value, self._adds = _NEVER_SET, False

    @property
    def value(self) -> float | None:
        if self.read is None:
            return self._value if type(self._value) is bool else +self._value
        value = self.read()
        is_plain = value is None or type(value) is float or type(value) is int
        return value if is_plain else checks.number(value)

    @property
    def usual_across(self) -> str:
        """What a function gives, or `inc` adds up, is taken to be this process's own part."""
        return "sum" if self.read is not None or self._adds else "latest"

    def is_own(self, value: float) -> bool:
        """Tell whether this process has had a say in the value."""
        if self.read is not None:
            return bool(value)
        return not isinstance(self._value, _NotOwnInt | _NotOwnFloat)

    def sample(self, scope: Scope) -> Sample | None:
        return self.sample_of(self.value, scope)

    def sample_of(self, value: float | None, scope: Scope) -> Sample | None:
        if value is None:
            return None
        float(value)  # An int too large for any backend fails here, not in the reporter.
        return _new(Sample, (self.spec, scope, value, 0, None))

    def reset(self) -> None:
        value = 0 if self._adds else self._value
        self._value = _NotOwnFloat(value) if isinstance(value, float) else _NotOwnInt(value)


class MeterSeries(Meter, Series):
    """With `also`, it rates a count that is kept elsewhere as well."""

    __slots__ = ("spec", "_also", "_history")
    tick_seconds = TICK_SECONDS
    _NO_HISTORY: ClassVar[tuple[int, ...]] = (0,) * (WINDOW_TICKS + 1)

    def __init__(self, spec: Spec, also: Count = int) -> None:
        self.spec = spec
        self._cell = Sum()
        self._also = also
        self._history = self._NO_HISTORY

    @property
    def rate(self) -> float:
        history = self._history
        return (history[-1] - history[0]) / (WINDOW_TICKS * TICK_SECONDS)

    def tick(self) -> None:
        self._history = (*self._history[1:], self._since_start())

    def sample(self, scope: Scope) -> Sample:
        return _new(Sample, (self.spec, scope, self.rate, self._cell.total() + self._also(), None))

    def reset(self) -> None:
        self._cell.reset()
        self._history = self._NO_HISTORY

    def _since_start(self) -> int:
        return self._cell.total() + self._also()


class HistogramSeries(Histogram, Series):
    """It keeps its distribution as of each recent tick. The last minute is a difference of two."""

    __slots__ = ("spec", "clock", "_history", "_order")
    tick_seconds = TICK_SECONDS

    def __init__(self, spec: Spec, clock: Callable[[], float]) -> None:
        self.spec = spec
        self.clock = clock
        self._values = Values()
        self._history: tuple[bytes, ...] = (_NOTHING,)
        self._order = array("h")

    @property
    def count(self) -> int:
        return sum(buffer.size() for buffer in self._buffers())

    def time(self) -> Stopwatch:
        return Stopwatch(self.update, self.clock, self.spec.unit)

    def quantile(self, q: float) -> float:
        return self._read().recent.quantile(q)

    def tick(self) -> None:
        for buffer in self._buffers():
            buffer.drain()
        newest = self._history[-1]
        if self.count != size_and_total(newest)[0]:
            newest = self._lifetime().packed(self._order)
        self._history = (*self._history[-WINDOW_TICKS:], newest)

    def sample(self, scope: Scope) -> Sample:
        value = self._read()
        return Sample(self.spec, scope, value.lifetime.size, value.lifetime.size, value)

    def reset(self) -> None:
        for buffer in self._buffers():
            buffer.reset()
        self._history = (_NOTHING,)

    def _buffers(self) -> tuple[Values, ...]:
        return (self._values,)

    def _lifetime(self) -> Distribution:
        lifetime = EMPTY
        for buffer in self._buffers():
            if (part := buffer.read()).size:
                lifetime = lifetime.followed_by(part) if lifetime.size else part
        return lifetime

    def _read(self) -> HistogramValue:
        oldest = self._history[0]
        lifetime = self._lifetime()
        return HistogramValue(lifetime, lifetime.since_packed(oldest, self._order))


class Timer(HistogramSeries):
    """A histogram of milliseconds, with two more buffers that wrappers append their timings to.

    A call that stands for exactly one record goes to `record_calls`. The length of that buffer is
    then the number of such records, and the wrapper need not count them. The rest go to `calls`.
    """

    __slots__ = ("calls", "record_calls", "has_other_calls")

    def __init__(self, spec: Spec, clock: Callable[[], float]) -> None:
        super().__init__(spec, clock)
        self.calls, self.record_calls = Seconds(), Seconds()
        self.has_other_calls = FREE_THREADED
        """Whether other buffers may be in use, so that it takes a time to tell the last value."""

    def record(self, ms: float) -> None:
        """Add a duration that was measured elsewhere."""
        self.update(ms)
        if self.has_other_calls:
            self._values.value[0] = self.clock()

    def add_calls(self, durations: Distribution) -> None:
        """Add calls that were timed elsewhere, to a timer that no wrapper uses."""
        self.has_other_calls = True
        self.calls.add_digest(durations, self.clock())

    def wrapped_calls(self) -> int:
        return self.calls.size() + self.record_calls.size()

    def last(self) -> float:
        """Return the newest duration in ms, or 0.0 before the first."""
        return max(buffer.latest() for buffer in self._buffers())[1]

    def busy_ms_per_second(self) -> float:
        """Return the time spent in calls between the last two ticks."""
        history = self._history
        return (size_and_total(history[-1])[1] - size_and_total(history[-2:][0])[1]) / TICK_SECONDS

    def _buffers(self) -> tuple[Values, ...]:
        return (self._values, self.calls, self.record_calls)


class Alias(Series):
    """A second name for a series."""

    __slots__ = ("spec", "original")

    def __init__(self, spec: Spec, original: Series) -> None:
        self.spec = spec
        self.original = original

    def sample(self, scope: Scope) -> Sample | None:
        sample = self.original.sample(scope)
        if sample is None:
            return None
        _, _, value, since_start, histogram = sample
        if self.spec.merge is None:
            value = since_start
        return _new(Sample, (self.spec, scope, value, since_start, histogram))
