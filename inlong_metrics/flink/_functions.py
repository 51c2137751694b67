"""The PyFlink functions that stages run on the workers."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from pyflink.datastream import functions

from .._connector.dirty.formats import recoverable_line
from .._connector.dirty.record import DirtyRecord, DirtySink
from .._connector.hooks import AsProcessElement, is_generator
from .._connector.node import ExactlyMetric
from .._connector.options import MetricOption
from .._core.registry import MetricRegistry
from ._link import Link
from ._opening import ATTACHED


class Plan(NamedTuple):
    """What a stage needs on the worker. It holds no lock or thread, so it can be pickled."""

    kind: type[ExactlyMetric]
    option: MetricOption | None
    uid: str
    dirty_sink: DirtySink | None


class Stage:
    """Opens and closes a stage's metric around the user's function."""

    def __init__(self, plan: Plan, function: Any) -> None:
        self._plan = plan
        self._function = function
        self._link: Link | None = None
        self._flush = getattr(function, "snapshot_state", None)
        self.uid = plan.uid
        # A function's `snapshot_state` must run even with metrics off: it may write data.
        self.relaying = bool(self._flush or (plan.option and plan.option.labels))

    @cached_property
    def _metric(self) -> ExactlyMetric:
        """Made on the worker, when PyFlink first asks for the function's methods or opens it."""
        self._registry = MetricRegistry()
        return self._plan.kind(self._plan.option, self._registry, dirty_sink=self._dirty_sink())

    def open(self, context: Any) -> None:
        setattr(context, ATTACHED, self._metric)
        if self.relaying:
            self._link = Link(context, self.uid, self._registry, self._metric, self._flush)
        if isinstance(self._function, functions.Function):
            self._function.open(context)

    def close(self) -> None:
        if isinstance(self._function, functions.Function):
            self._function.close()
        if self._link is not None:
            self._link.deliver_audit()  # In process mode the worker may be stopped next.

    def _dirty_sink(self) -> DirtySink | None:
        return self._plan.dirty_sink


class Hook(Stage, functions.ProcessFunction):  # type: ignore[misc]
    """Runs a deserialize or serialize function, and leaves skipped records out."""

    def __init__(
        self, plan: Plan, function: Any, wrap: Callable[[Any, Any], Any], dirty_tag: Any
    ) -> None:
        super().__init__(plan, function)
        self._wrap = wrap
        self._dirty_tag = dirty_tag
        self._dirty: list[tuple[Any, str]] = []

    @property
    def process_element(self) -> Callable[[Any, Any], Iterable[Any]]:
        """PyFlink reads this once, on the worker."""
        function, take_dirty = self._function, self._take_dirty
        if is_generator(function):
            rows_of = self._wrap(self._metric, function)

            def process_many(value: Any, context: Any) -> Iterable[Any]:
                yield from rows_of(value)
                yield from take_dirty()

            return process_many
        if self._plan.option is None:
            return lambda value, context: (function(value),)
        return self._wrap(self._metric, AsProcessElement(function, take_dirty))  # type: ignore[no-any-return]

    def write(self, record: DirtyRecord) -> None:
        self._dirty.append((self._dirty_tag, recoverable_line(record)))
        if self._plan.dirty_sink is not None:
            self._plan.dirty_sink.write(record)

    def _dirty_sink(self) -> DirtySink | None:
        return self._plan.dirty_sink if self._dirty_tag is None else self

    def _take_dirty(self) -> Iterable[Any]:
        dirty, self._dirty = self._dirty, []
        return dirty


class _Lender(Stage):
    """Lends PyFlink the function's own methods, so that no record pays for the stage."""

    methods: tuple[str, ...]

    def __init__(self, plan: Plan, function: Any) -> None:
        super().__init__(plan, function)
        for name in self.methods:
            setattr(self, name, getattr(function, name))


class Map(_Lender, functions.MapFunction):  # type: ignore[misc]
    methods, map = ("map",), None


class FlatMap(_Lender, functions.FlatMapFunction):  # type: ignore[misc]
    methods, flat_map = ("flat_map",), None


class Process(_Lender, functions.ProcessFunction):  # type: ignore[misc]
    methods, process_element = ("process_element",), None


class KeyedProcess(_Lender, functions.KeyedProcessFunction):  # type: ignore[misc]
    methods, process_element = ("process_element", "on_timer"), None
