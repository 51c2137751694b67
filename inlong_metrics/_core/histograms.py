"""Histograms, and the timers that wrappers append to."""

from collections.abc import Callable

from . import checks, distribution
from .cells import HEAD, Buffer
from .checks import LARGEST_OBSERVATION
from .distribution import EMPTY, Distribution
from .instruments import TICK_SECONDS, WINDOW_TICKS, Instrument
from .samples import HistogramValue, Sample, Scope, Spec

_FULL = HEAD + 512  # A histogram sorts its values, which takes longer than binning timings.


class Values(Buffer[Distribution]):
    """The values of a histogram."""

    __slots__ = ()
    full = _FULL
    digest = staticmethod(distribution.of_values)
    merge = staticmethod(Distribution.followed_by)  # type: ignore[assignment]

    def empty(self) -> Distribution:
        return EMPTY

    def size(self) -> int:
        """Return the number of values so far, without digesting any."""
        copies = (part[:] for part in self.parts())
        return sum(items[1].size + len(items) - HEAD for items in copies)

    def latest(self) -> tuple[float, float]:
        """Return when the newest value was added, on the monotonic clock, and that value."""
        return max(self._latest_of(part[0], part[-1]) for part in self.parts())

    def _latest_of(self, time: float, newest: Distribution | float) -> tuple[float, float]:
        return time, newest.last if isinstance(newest, Distribution) else newest


class Seconds(Values):
    """Durations that are appended in seconds, as the clock gives them, and read in ms."""

    __slots__ = ()
    full = Buffer.full
    digest = staticmethod(distribution.of_seconds)  # type: ignore[assignment]

    def _latest_of(self, time: float, newest: Distribution | float) -> tuple[float, float]:
        # Wrappers note the start, which costs a third of what noting the end does.
        ms = newest.last if isinstance(newest, Distribution) else 1000 * newest
        return time + ms / 1000, ms


class Histogram(Instrument):
    """The spread of values that are zero or more, in bounded memory.

    group.histogram("batchRows").update(len(batch))

    Counts and buckets are cumulative. Quantiles cover about the last minute, within 9%.
    """

    __slots__ = ("_values", "_history")
    tick_seconds = TICK_SECONDS

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._values = Values()
        self._history: tuple[Distribution, ...] = (EMPTY,)

    def update(self, v: float) -> None:
        """Add a value. A negative, infinite or non-numeric one raises and changes nothing."""
        if type(v) is int and 0 <= v < 1_000_000_000:
            v += 0.0  # A list of floats alone sorts twice as fast as a mixed one.
        elif type(v) is not float or not 0.0 <= v <= LARGEST_OBSERVATION:
            v = checks.observation(v)
        items = self._values.value
        items.append(v)
        if len(items) >= _FULL:
            self._values.fold()

    @property
    def count(self) -> int:
        return sum(buffer.size() for buffer in self._buffers())

    def quantile(self, q: float) -> float:
        """Return the `q` quantile of about the last minute, or NaN if that had no values."""
        return self._read().recent.quantile(q)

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
        return HistogramValue(lifetime, lifetime.since(oldest))

    def _tick(self) -> None:
        for buffer in self._buffers():
            buffer.drain()
        newest = self._history[-1]
        if self.count != newest.size:
            newest = self._lifetime()
        self._history = (*self._history[-WINDOW_TICKS:], newest)

    def _sample(self, scope: Scope) -> Sample:
        value = self._read()
        return Sample(self.spec, scope, value.lifetime.size, value.lifetime.size, value)

    def _reset(self) -> None:
        for buffer in self._buffers():
            buffer.reset()
        self._history = (EMPTY,)


class Timer(Histogram):
    """A histogram of milliseconds that wrappers append to directly.

    It has two lanes, so that their owner can tell two sorts of call apart by the lane's size.
    """

    __slots__ = ("lanes", "_monotonic")

    def __init__(self, spec: Spec, monotonic: Callable[[], float]) -> None:
        super().__init__(spec)
        self.lanes = (Seconds(), Seconds())
        self._monotonic = monotonic

    def record(self, ms: float) -> None:
        """Add a duration that was measured elsewhere."""
        self.update(ms)
        self._values.value[0] = self._monotonic()

    def calls(self) -> int:
        """Return the number of calls that wrappers have timed."""
        return sum(lane.size() for lane in self.lanes)

    def last(self) -> float:
        """Return the newest duration in ms, or 0.0 before the first."""
        return max(buffer.latest() for buffer in self._buffers())[1]

    def busy_ms_per_second(self) -> float:
        """Return the time spent in calls between the last two ticks."""
        history = self._history
        return (history[-1].total - history[-2:][0].total) / TICK_SECONDS

    def _buffers(self) -> tuple[Values, ...]:
        return (self._values, *self.lanes)
