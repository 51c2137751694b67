"""The tree of groups that gives metrics their names and labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .histograms import Histogram
from .instruments import Counter, Gauge, Instrument, Meter, SavedCounter
from .samples import Kind, Path, Scope, Spec
from .text import encodable

if TYPE_CHECKING:
    from .registry import MetricRegistry

InstrumentT = TypeVar("InstrumentT", bound=Instrument)

MAX_DEPTH = 64
MAX_NAME_LENGTH = 4096

_shared_spec = lru_cache(maxsize=1024)(Spec)


class Status(Enum):
    OPEN = auto()
    NODE = auto()
    """The group of a source or sink."""
    IMPLIED = auto()
    """Exists only to lead to other groups, and goes with the last of them."""
    CLOSED = auto()


class MetricGroup:
    """A set of metrics with common labels. Asking twice for a name gives the same object.

    hits = registry.add_group("cache", "users").counter("hits")

    Look instruments up once and keep them: recording on one takes no lock and no lookup.
    A closed group still hands out instruments that work, but nothing reports them.
    """

    __slots__ = (
        "_registry",
        "_parent",
        "_key",
        "_value",
        "_status",
        "_start_time",
        "_children",
        "_metrics",
        "__weakref__",
    )

    def __init__(
        self,
        registry: MetricRegistry,
        parent: MetricGroup | None = None,
        key: str = "",
        value: str | None = None,
        status: Status = Status.OPEN,
    ) -> None:
        self._registry = registry
        self._parent = parent
        self._key = key
        self._value = value
        self._status = status
        self._start_time = registry._new_start_time()
        self._children: dict[str, dict[str | None, MetricGroup]] | None = None
        # A lone instrument is held bare: a dict would double the memory of a labelled series.
        self._metrics: Instrument | dict[str, Instrument] | None = None

    def add_group(self, key: str, value: str | int | None = None) -> MetricGroup:
        """Return the subgroup `key`, or with a value the one labelled `key=value`."""
        text = None if value is None else str(value)
        child = self._find_child(key, text)
        if child is None or child._status is Status.IMPLIED:
            with self._registry._lock:
                child = self._child(key, text, Status.OPEN)
                if child._status is Status.IMPLIED:
                    child._status = Status.OPEN
        return child

    def counter(self, name: str, *, unit: str = "", help: str = "") -> Counter:
        return self._obtain(_shared_spec(name, Kind.COUNTER, unit, help), Counter)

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
        gauge = self._obtain(_shared_spec(name, Kind.GAUGE, unit, help), Gauge)
        if read is not None:
            gauge._read = read
        return gauge

    def meter(self, name: str, *, unit: str = "", help: str = "") -> Meter:
        return self._obtain(_shared_spec(name, Kind.METER, unit, help), Meter)

    def histogram(self, name: str, *, unit: str = "", help: str = "") -> Histogram:
        return self._obtain(_shared_spec(name, Kind.HISTOGRAM, unit, help), Histogram)

    def close(self) -> None:
        """Remove this group's series and its subgroups'. Push reporters send their last values."""
        self._registry._close_group(self)

    @property
    def closed(self) -> bool:
        return self._status is Status.CLOSED

    def _obtain(
        self, spec: Spec, make: Callable[[Spec], InstrumentT], *, capped: bool = True
    ) -> InstrumentT:
        """Return the instrument named by `spec`, from `make` if it is new."""
        instrument = self._find(spec.name)
        if instrument is None:
            spec = _checked_spec(spec)
            with self._registry._lock:
                instrument = self._find(spec.name) or self._add(make(spec), capped)
        if instrument.spec.kind is not spec.kind:
            if type(instrument) is SavedCounter and not instrument._since_start():
                with self._registry._lock:
                    self._metrics = {
                        i.spec.name: i for i in self._instruments() if i is not instrument
                    }
                    self._registry._series -= 1
                return self._obtain(spec, make, capped=capped)
            raise ValueError(
                f"{spec.name!r} is a {instrument.spec.kind.value} here, not a {spec.kind.value}"
            )
        if spec.help and not instrument.spec.help:
            instrument.spec = _checked_spec(spec)
        return cast(InstrumentT, instrument)

    def _add(self, instrument: Instrument, capped: bool) -> Instrument:
        if not self.closed and self._registry._admit_series(self, instrument, capped):
            present = self._metrics
            if present is None:
                self._metrics = instrument
            elif isinstance(present, dict):
                present[instrument.spec.name] = instrument
            else:
                self._metrics = {present.spec.name: present, instrument.spec.name: instrument}
        return instrument

    def _find(self, name: str) -> Instrument | None:
        metrics = self._metrics
        if isinstance(metrics, dict):
            return metrics.get(name)
        return metrics if metrics is not None and metrics.spec.name == name else None

    def _instruments(self) -> Iterable[Instrument]:
        metrics = self._metrics
        if isinstance(metrics, dict):
            return metrics.copy().values()
        return () if metrics is None else (metrics,)

    def _find_child(self, key: str, value: str | None) -> MetricGroup | None:
        siblings = self._children and self._children.get(key)
        return siblings.get(value) if siblings else None

    def _child(self, key: str, value: str | None, status: Status) -> MetricGroup:
        key = _checked_text(key, "a group's key")
        value = value and _checked_text(value, "a group's value")
        child = self._find_child(key, value)
        if child is None:
            if len(self._path()) >= MAX_DEPTH:
                raise ValueError(f"groups nest at most {MAX_DEPTH} deep")
            child = MetricGroup(self._registry, self, key, value, status)
            if self.closed or not self._registry._admit_group(child):
                child._status = Status.CLOSED
            else:
                self._link(child)
        return child

    def _descend(self, path: Path) -> MetricGroup:
        """Return the group at `path`. Those on the way go when the last group below them does."""
        with self._registry._lock:
            above = self
            for key, value in path[:-1]:
                above = above._child(key, value, Status.IMPLIED)
            group = above.add_group(*path[-1])
            self._registry._prune(above)
            return group

    def _link(self, child: MetricGroup) -> None:
        if self._children is None:
            self._children = {}
        self._children.setdefault(child._key, {})[child._value] = child
        child._parent = self

    def _unlink(self, child: MetricGroup) -> None:
        assert self._children is not None
        siblings = self._children[child._key]
        del siblings[child._value]
        if not siblings:
            del self._children[child._key]

    def _subgroups(self) -> list[MetricGroup]:
        families = (self._children or {}).copy().values()
        return [child for siblings in families for child in siblings.copy().values()]

    def _lineage(self) -> Iterator[MetricGroup]:
        """Yield this group and those above it, short of the registry."""
        group = self
        while group._parent is not None:
            yield group
            group = group._parent

    def _path(self) -> Path:
        return tuple((group._key, group._value) for group in self._lineage())[::-1]

    def _scope(self) -> Scope:
        path = self._path()
        above = [group._status for group in self._lineage()]
        depth = len(path) - above.index(Status.NODE) if Status.NODE in above else None
        return Scope(path, depth, self._start_time)

    def _walk(self, *, other_nodes: bool = True) -> list[tuple[Scope, MetricGroup]]:
        """List this group and all below it, parents first."""
        found = [(self._scope(), self)]
        for (path, depth, _), group in found:
            if group._children:
                for child in group._subgroups():
                    is_node = child._status is Status.NODE
                    if is_node and not other_nodes:
                        continue
                    below = (*path, (child._key, child._value))
                    fields = (below, len(below) if is_node else depth, child._start_time)
                    found.append((tuple.__new__(Scope, fields), child))
        return found

    def _open_node(self, labels: Mapping[str, str]) -> MetricGroup | None:
        """Return a group for one source or sink, or None if an open one has these labels."""
        return self._registry._open_node_under(self, labels)


def _checked_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text, not {type(text).__name__}")
    if not 0 < len(text) <= MAX_NAME_LENGTH:
        raise ValueError(f"{what} must have 1 to {MAX_NAME_LENGTH} characters, not {len(text)}")
    return encodable(text)


def _checked_spec(spec: Spec) -> Spec:
    name, help_text = _checked_text(spec.name, "a metric's name"), encodable(spec.help)
    return (
        spec
        if (name, help_text) == (spec.name, spec.help)
        else spec._replace(name=name, help=help_text)
    )
