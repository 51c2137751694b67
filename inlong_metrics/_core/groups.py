"""Groups and the registry as users see them: handles on the tree."""

from collections.abc import Callable
from weakref import WeakValueDictionary

from .clock import SYSTEM_CLOCK, Clock
from .instruments import Counter, Gauge, Histogram, Meter
from .messages import bad_option
from .reading import Kind, Reading, Spec
from .series import CounterSeries, GaugeSeries, HistogramSeries, MeterSeries
from .tree import Branch, SeriesT, Tree, users_spec

MAX_SERIES = 200_000

# A handle lives only while the program holds it, so a labelled series does not pay for one.
_handles: "WeakValueDictionary[int, MetricGroup]" = WeakValueDictionary()


class MetricGroup:
    """A set of metrics with common labels. Asking twice for a name gives the same object.

    hits = registry.add_group("cache", "users").counter("hits")

    Look instruments up once and keep them: recording on one takes no lock and no lookup.
    A closed group still hands out instruments that work, but nothing reports them.
    """

    __slots__ = {"branch": "For the library's own use.", "__weakref__": None}

    def __init__(self, branch: Branch) -> None:
        self.branch = branch

    def add_group(self, key: str, value: str | int | None = None) -> "MetricGroup":
        """Return the subgroup `key`, or with a value the one labelled `key=value`."""
        step = (key, None if value is None else str(value))
        return group_of(self.branch.tree.group(self.branch, (step,)))

    def counter(self, name: str, *, unit: str = "", help: str = "") -> Counter:
        """Return the counter `name`. `unit` and `help` describe it to reporters."""
        return self._register(users_spec(name, Kind.COUNTER, unit, help), CounterSeries)

    def gauge(
        self,
        name: str,
        read: Callable[[], float | None] | None = None,
        *,
        unit: str = "",
        help: str = "",
    ) -> Gauge:
        """Return the gauge `name`. A `read` function replaces any that was given before."""
        if read is not None and not callable(read):
            raise TypeError(f"gauge {name!r}: read must be a function; use set() for a value")
        spec = users_spec(name, Kind.GAUGE, unit, help)
        gauge = self._register(spec, lambda spec: GaugeSeries(spec, read))
        if read is not None:
            gauge.read = read
        return gauge

    def meter(self, name: str, *, unit: str = "", help: str = "") -> Meter:
        """Return the meter `name`."""
        return self._register(users_spec(name, Kind.METER, unit, help), MeterSeries)

    def histogram(self, name: str, *, unit: str = "", help: str = "") -> Histogram:
        """Return the histogram `name`."""
        spec, clock = users_spec(name, Kind.HISTOGRAM, unit, help), self.branch.tree.clock
        return self._register(spec, lambda spec: HistogramSeries(spec, clock.monotonic))

    def close(self) -> None:
        """Remove this group's series and its subgroups'. Push reporters send their last values."""
        self.branch.tree.close(self.branch)

    @property
    def closed(self) -> bool:
        """Whether the group has been closed, or was made past the registry's cap."""
        return self.branch.closed

    def _register(self, spec: Spec, make: Callable[[Spec], SeriesT]) -> SeriesT:
        return self.branch.tree.register(self.branch, spec, make)


class MetricRegistry(MetricGroup):
    """The root group. Make one for each process, and give it to sources, sinks and reporters.

    registry = MetricRegistry()

    Past `max_series` metrics (or as many groups), new ones work but are not reported. The metrics
    of sources and sinks themselves are always reported.
    """

    def __init__(self, *, max_series: int = MAX_SERIES, clock: Clock = SYSTEM_CLOCK) -> None:
        if not isinstance(max_series, int) or max_series < 1:
            raise bad_option("max_series", max_series, "a whole number of 1 or more")
        super().__init__(Tree(clock, max_series).root)

    @property
    def clock(self) -> Clock:
        """The source of time for everything in this registry."""
        return self.branch.tree.clock

    @property
    def max_series(self) -> int:
        """The most series that are reported."""
        return self.branch.tree.max_series

    def read(self) -> Reading:
        """Take a reading of every open metric. Recording goes on meanwhile."""
        tree = self.branch.tree
        return Reading(tree.clock.wall(), tuple(tree.sample(tree.walk(tree.root))))


def group_of(branch: Branch) -> MetricGroup:
    """Return the handle that users get for a branch."""
    return _handles.get(id(branch)) or _handles.setdefault(id(branch), MetricGroup(branch))
