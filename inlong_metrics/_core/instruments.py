"""Counters, gauges and meters. Recording only adds; readers work out the rest."""

from collections.abc import Callable
from typing import Any, ClassVar

from . import checks
from .cells import Sum
from .samples import Sample, Scope, Spec

_ONE = 1
TICK_SECONDS = 5
WINDOW_TICKS = 12

_new = tuple.__new__  # Half the cost of a named tuple's constructor, paid for every series.


class StartsAgain:
    """Something whose copies, by pickle or by fork, start from zero: a count has one owner."""

    __slots__ = ()
    tick_seconds: ClassVar[int] = 0

    def __setstate__(self, state: Any) -> None:
        for attributes in state if isinstance(state, tuple) else [state]:
            for name, value in (attributes or {}).items():
                setattr(self, name, value)
        self._reset()

    def _reset(self) -> None:
        """Forget all counts. Touch only what this object owns: its peers may be half built."""

    def _after_fork(self) -> None:
        self._reset()

    def _tick(self) -> None:
        """Called every `tick_seconds`, if that is set, on the clock's thread."""


class Instrument(StartsAgain):
    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def _sample(self, scope: Scope) -> Sample | None:
        raise NotImplementedError

    def _close(self) -> None:
        """Called when its group closes."""


class Counter(Instrument):
    """A whole number that only goes up. Use it for anything that is summed or rated.

    retries = group.counter("retries")
    retries.inc()
    """

    __slots__ = ("_cell", "_restored")
    _saved: ClassVar[bool] = True

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._cell = Sum()
        self._restored = 0

    def inc(self, n: int = 1) -> None:
        """Add `n`. A negative, fractional or non-numeric amount raises and changes nothing."""
        if n is not _ONE and (type(n) is not int or n < 0):
            n = checks.amount(n)
        self._cell.value += n

    @property
    def count(self) -> int:
        """The total, including what was restored from state."""
        return self._restored + self._since_start()

    def _since_start(self) -> int:
        return self._cell.total()

    def _sample(self, scope: Scope) -> Sample:
        count = self._since_start()
        return _new(Sample, (self.spec, scope, self._restored + count, count, None))

    def _reset(self) -> None:
        self._cell.reset()
        self._restored = 0


class FedCounter(Counter):
    """A counter that also includes a count kept elsewhere, which spares the hot path an add."""

    __slots__ = ("_feed",)

    def __init__(self, spec: Spec, feed: Callable[[], int]) -> None:
        super().__init__(spec)
        self._feed = feed

    def _since_start(self) -> int:
        return self._cell.total() + self._feed()


class SavedCounter(Counter):
    """A counter that came from state. The program may since have given its name another kind."""

    __slots__ = ()


class CounterAlias(Counter):
    """A second name for a counter, with or without its restored part."""

    __slots__ = ("_original", "_with_restored")
    _saved = False

    def __init__(self, spec: Spec, original: Counter, *, with_restored: bool) -> None:
        self.spec = spec
        self._cell = original._cell
        self._original = original
        self._with_restored = with_restored

    @property
    def _restored(self) -> int:
        return self._original._restored if self._with_restored else 0

    @_restored.setter
    def _restored(self, _: int) -> None:
        """The original owns the restored part."""

    def _since_start(self) -> int:
        return self._original._since_start()


class Gauge(Instrument):
    """A value that goes up and down: set it, or give a function that each report calls.

    group.gauge("queueLength", lambda: len(queue))

    The function runs on a reporter's thread. While it returns None the gauge is left out.
    """

    __slots__ = ("_value", "_read")

    def __init__(self, spec: Spec, read: Callable[[], float | None] | None = None) -> None:
        self.spec = spec
        self._value: float = 0
        self._read = read

    def set(self, v: float) -> None:
        if type(v) is not float and type(v) is not int:
            v = checks.number(v)
        self._value = v

    @property
    def value(self) -> float | None:
        if self._read is None:
            return self._value
        value = self._read()
        return None if value is None else checks.number(value)

    def _sample(self, scope: Scope) -> Sample | None:
        value = self.value
        if value is None:
            return None
        float(value)  # An int too large for any backend fails here, not in the reporter.
        return _new(Sample, (self.spec, scope, value, 0, None))


class Meter(Instrument):
    """Events per second over the last minute, updated every 5 s as Flink's meters are.

    group.meter("lookupsPerSecond").mark()
    """

    __slots__ = ("_cell", "_feed", "_history")
    tick_seconds = TICK_SECONDS
    _NO_HISTORY: ClassVar[tuple[int, ...]] = (0,) * (WINDOW_TICKS + 1)

    def __init__(self, spec: Spec, feed: Callable[[], int] = int) -> None:
        self.spec = spec
        self._cell = Sum()
        self._feed = feed
        self._history = self._NO_HISTORY

    def mark(self, n: int = 1) -> None:
        """Note `n` events. A bad amount raises and changes nothing."""
        if n is not _ONE and (type(n) is not int or n < 0):
            n = checks.amount(n)
        self._cell.value += n

    @property
    def rate(self) -> float:
        history = self._history
        return (history[-1] - history[0]) / (WINDOW_TICKS * TICK_SECONDS)

    def _since_start(self) -> int:
        return self._cell.total() + self._feed()

    def _tick(self) -> None:
        self._history = (*self._history[1:], self._since_start())

    def _sample(self, scope: Scope) -> Sample:
        return _new(Sample, (self.spec, scope, self.rate, self._since_start(), None))

    def _reset(self) -> None:
        self._cell.reset()
        self._history = self._NO_HISTORY
