"""The instruments as users see them. Recording only adds; `series.py` works out the rest."""

import threading
from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any

from . import checks
from .cells import FREE_THREADED, Sum, Values
from .checks import LARGEST_OBSERVATION
from .stopwatch import Stopwatch

_ONE = 1
# A gauge has one value for all threads, so without the GIL an addition needs a lock.
_ADDING: Any = threading.RLock() if FREE_THREADED else nullcontext()


class Counter(ABC):
    """A whole number that only goes up. Use it for anything that is summed or rated.

    retries = group.counter("retries")
    retries.inc()
    """

    __slots__ = ("_cell",)
    _cell: Sum

    def inc(self, n: int = 1) -> None:
        """Add `n`. A negative, fractional or non-numeric amount raises and changes nothing."""
        if n is not _ONE and (type(n) is not int or n < 0):
            n = checks.amount(n)
        self._cell.value += n

    @property
    @abstractmethod
    def count(self) -> int:
        """The total, including what was restored from state."""


class Gauge(ABC):
    """A value that goes up and down: set it, or give a function that each report calls.

    group.gauge("queueLength", lambda: len(queue))

    The function runs on another thread. While it returns None, raises or blocks, the gauge is left
    out.
    """

    __slots__ = ("_value", "_adds")
    _value: float
    _adds: bool

    def set(self, v: float) -> None:
        """Replace the value. Anything but a number raises and changes nothing."""
        if type(v) is not float and type(v) is not int:
            v = checks.number(v)
        self._value = v

    def inc(self, n: float = 1) -> None:
        """Add `n` to the value. Any number of threads may do so at once."""
        n = checks.number(n)
        self._adds = True
        with _ADDING:
            self._value += n

    def dec(self, n: float = 1) -> None:
        """Take `n` from the value."""
        self.inc(-checks.number(n))

    @property
    @abstractmethod
    def value(self) -> float | None:
        """What the gauge's function returns now or, without one, the value last set."""


class Meter(ABC):
    """Events per second over the last minute, updated every 5 s as Flink's meters are.

    group.meter("lookupsPerSecond").mark()
    """

    __slots__ = ("_cell",)
    _cell: Sum

    def mark(self, n: int = 1) -> None:
        """Note `n` events. A bad amount raises and changes nothing."""
        if n is not _ONE and (type(n) is not int or n < 0):
            n = checks.amount(n)
        self._cell.value += n

    @property
    @abstractmethod
    def rate(self) -> float:
        """The events of the last 60 s, divided by 60."""


class Histogram(ABC):
    """The spread of values that are zero or more, in bounded memory.

    group.histogram("batchRows").update(len(batch))

    Counts and buckets are cumulative. Quantiles cover about the last minute, within 9%.
    """

    __slots__ = ("_values",)
    _values: Values

    def update(self, v: float) -> None:
        """Add a value. A negative, infinite or non-numeric one raises and changes nothing."""
        if type(v) is not float or not (v >= 0.0 and v <= LARGEST_OBSERVATION):
            # A list of floats alone sorts twice as fast as a mixed one.
            v = v + 0.0 if type(v) is int and 0 <= v < 1_000_000_000 else checks.observation(v)
        items = self._values.value
        items.append(v)
        for _room in items[1]:
            return
        self._values.fold()

    @abstractmethod
    def time(self) -> Stopwatch:
        """Add the duration of a block, or of each call of a function, even if it raises.

        with lookups.time():
            ...

        It is in milliseconds, unless the histogram's unit is `s`, `us` or `ns`.
        """

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of values so far."""

    @abstractmethod
    def quantile(self, q: float) -> float:
        """Return the `q` quantile of about the last minute, or NaN if that had no values."""
