"""Groups and the registry as users see them: handles on the tree."""

import inspect
import os
from collections.abc import Callable
from typing import Any, Literal
from weakref import WeakValueDictionary

from .clock import SYSTEM_CLOCK, Clock
from .instruments import Counter, Gauge, Histogram, Meter
from .merging import ACROSS, LATEST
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
        across: Literal["sum", "max", "min", "latest"] | None = None,
    ) -> Gauge:
        """Return the gauge `name`. A `read` function replaces any that was given before.

        `across` says how the processes of a shared registry join their values. By default the
        latest `set` counts, and what functions give or `inc` adds up is summed.
        """
        if across not in (None, LATEST, *ACROSS):
            raise bad_option("across", across, "'sum', 'max', 'min' or 'latest'")
        if read is not None and not callable(read):
            raise TypeError(f"gauge {name!r}: read must be a function; use set() for a value")
        spec = users_spec(name, Kind.GAUGE, unit, help, across or "")
        gauge = self._register(spec, lambda spec: GaugeSeries(spec, read, may_block=bool(read)))
        if read is not None:
            gauge.may_block, gauge.read = True, read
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

    With `shared=True`, its forked, spawned and unpickled copies on this host are reported as one.
    With a folder, so are the registries of unrelated processes that give the same folder.
    """

    def __init__(
        self,
        *,
        max_series: int = MAX_SERIES,
        clock: Clock = SYSTEM_CLOCK,
        shared: bool | str | os.PathLike[str] = False,
    ) -> None:
        if not isinstance(max_series, int) or max_series < 1:
            raise bad_option("max_series", max_series, "a whole number of 1 or more")
        if not isinstance(shared, bool | str | os.PathLike) or shared == "":
            raise bad_option("shared", shared, "True, False or a folder")
        tree = Tree(clock, max_series)
        super().__init__(tree.root)
        tree.for_reporters = True
        if shared:
            from .sharing import Share

            caller: Any = inspect.currentframe()
            place = f"{os.path.abspath(caller.f_back.f_code.co_filename)}:{caller.f_back.f_lineno}"
            share = Share(shared, place)
            tree.share = share
            share.join(tree)

    @property
    def clock(self) -> Clock:
        """The source of time for everything in this registry."""
        return self.branch.tree.clock

    @property
    def max_series(self) -> int:
        """The most series that are reported."""
        return self.branch.tree.max_series

    def read(self) -> Reading:
        """Take a reading of every open metric. Recording goes on meanwhile.

        A shared registry's reading has the totals of all its processes and closed groups.
        """
        tree = self.branch.tree
        return Reading(tree.clock.wall(), tuple(tree.read()))


def group_of(branch: Branch) -> MetricGroup:
    """Return the handle that users get for a branch."""
    return _handles.get(id(branch)) or _handles.setdefault(id(branch), MetricGroup(branch))
