"""Registers a source's or sink's own metrics, as its RegisteredMetric mode allows."""

from collections.abc import Callable
from typing import cast

from .._core.group import InstrumentT, MetricGroup
from .._core.histograms import Timer
from .._core.instruments import Counter, CounterAlias, FedCounter, Gauge, Instrument, Meter
from .._core.samples import Spec
from .catalog import SPECS
from .options import RegisteredMetric

# Java's DIRTY mode has the first four, and its NORMAL mode all but those.
_FAULTS = {
    "dirtyRecordsOut",
    "dirtyBytesOut",
    "numSerializeError",
    "numSnapshotError",
    "dirtySideOutputErrors",
    "numRecordsOutErrors",
    "numTransformError",
}


class Publisher:
    """A metric that the mode leaves out still counts, in `unregistered`, and is still saved."""

    __slots__ = ("group", "unregistered", "_mode")

    def __init__(self, group: MetricGroup, mode: RegisteredMetric = RegisteredMetric.ALL) -> None:
        self.group = group
        self.unregistered: dict[str, Instrument] = {}
        self._mode = mode

    def add(self, name: str, make: Callable[[Spec], InstrumentT]) -> InstrumentT:
        left_out = RegisteredMetric.NORMAL if name in _FAULTS else RegisteredMetric.DIRTY
        if self._mode is left_out:
            return cast(InstrumentT, self.unregistered.setdefault(name, make(SPECS[name])))
        return self.group._obtain(SPECS[name], make, capped=False)

    def counter(self, name: str) -> Counter:
        return self.add(name, Counter)

    def fed_counter(self, name: str, feed: Callable[[], int]) -> Counter:
        return self._own(self.add(name, lambda spec: FedCounter(spec, feed)), FedCounter)

    def alias(self, name: str, original: Counter) -> None:
        self.add(name, lambda spec: CounterAlias(spec, original, with_restored=True))

    def gauge(self, name: str, read: Callable[[], float | None] | None = None) -> Gauge:
        gauge = self.add(name, Gauge)
        gauge._read = read
        return gauge

    def meter(self, name: str, feed: Callable[[], int]) -> None:
        self.add(name, lambda spec: Meter(spec, feed))

    def timer(self, name: str) -> Timer:
        monotonic = self.group._registry.clock.monotonic
        return self._own(self.add(name, lambda spec: Timer(spec, monotonic)), Timer)

    def rated(self, counter: Counter) -> Counter:
        """Give a total InLong's two companions, which leave restored state out."""
        name = counter.spec.name
        self.add(f"{name}ForMeter", lambda spec: CounterAlias(spec, counter, with_restored=False))
        self.meter(f"{name}PerSecond", counter._since_start)
        return counter

    def _own(self, instrument: Instrument, kind: type[InstrumentT]) -> InstrumentT:
        if not isinstance(instrument, kind):
            raise ValueError(f"the group already has its own {instrument.spec.name!r}; rename it")
        return instrument
