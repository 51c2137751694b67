"""The PyFlink functions that stages run on the workers."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from pyflink.datastream import functions

from .. import _foreign
from .._connector.base import ExactlyMetric
from .._connector.cdc import CdcExactlyMetric
from .._connector.dirty_record import DirtyRecord, DirtySink
from .._connector.dirty_sinks import recoverable_line
from .._connector.hooks.probes import Probe
from .._connector.hooks.signatures import shape_of
from .._connector.hooks.wrappers import wrap, wrap_as_process_element
from .._connector.node import Node
from .._connector.options import MetricOption
from .._connector.sink import SinkExactlyMetric
from .._connector.source import SourceExactlyMetric
from .._core.groups import MetricRegistry
from .._core.version import VERSION
from ._connection import Connection
from ._opening import ATTACHED
from ._relay import Abilities
from ._session import Session

ROLES: dict[str, type[ExactlyMetric]] = {
    "source": SourceExactlyMetric,
    "sink": SinkExactlyMetric,
    "cdc": CdcExactlyMetric,
}

FLUSH_DID_NOT_RUN = (
    "snapshot_state must be a plain method. As a generator or a coroutine it would never run, and "
    "it cannot emit records."
)


class Plan(NamedTuple):
    """What a stage needs on the worker. It holds no lock or thread, so it can be pickled."""

    kind: type[ExactlyMetric]
    option: MetricOption | None
    uid: str
    dirty_sink: DirtySink | None


class Stage:
    """Opens and closes a stage's metric around the user's function."""

    _abilities: Abilities | None = None

    def __init__(self, plan: Plan, function: Any) -> None:
        self._plan = plan
        self.function = function
        self._session: Session | None = None
        self._flush = getattr(function, "snapshot_state", None)
        self.uid = plan.uid
        # A function's `snapshot_state` must run even with metrics off: it may write data.
        self.relaying = bool(self._flush or (plan.option and plan.option.labels))

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle sends a nested function whole. So this one runs even on a worker whose
        # release lacks the classes that the rest of the pickle names.
        def load(client: str, module: str, name: str) -> Any:
            from importlib import import_module

            import inlong_metrics

            if client != (worker := getattr(inlong_metrics, "__version__", "0.1.0")):
                raise RuntimeError(
                    f"the job was built with inlong-metrics {client}, but its Python worker has "
                    f"{worker}. Install the same version on both."
                )
            return object.__new__(getattr(import_module(module), name))

        return load, (VERSION, __name__, type(self).__name__), self.__dict__

    @cached_property
    def metric(self) -> ExactlyMetric:
        """Made on the worker, when PyFlink first asks for the function's methods or opens it."""
        self._registry = MetricRegistry()
        return self._plan.kind(self._plan.option, self._registry, dirty_sink=self._dirty_sink())

    def open(self, context: Any) -> None:
        if self.relaying:
            self._session = self.new_session()
            address = _foreign.job_parameter(context, self.uid)
            events, values = (Connection.to_companion(self.uid, address) for _ in range(2))
            self._session.start(events, values)
        self.open_function(context)

    def new_session(self) -> Session:
        metric, flush = self.metric, self._flush and self._run_flush
        return Session(self._registry, metric, flush, self._abilities)

    def open_function(self, context: Any) -> None:
        setattr(context, ATTACHED, self.metric)
        if isinstance(self.function, functions.Function):
            self.function.open(context)

    def close(self) -> None:
        if isinstance(self.function, functions.Function):
            self.function.close()
        if self._session is not None:
            self._session.deliver_audit()  # In process mode the worker may be stopped next.

    def _run_flush(self, checkpoint_id: int) -> None:
        result = self.function.snapshot_state(checkpoint_id)
        # Behind a plain decorator, this could not be seen when the job was built.
        if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.iscoroutine(result):
            raise TypeError(FLUSH_DID_NOT_RUN)

    def _dirty_sink(self) -> DirtySink | None:
        return self._plan.dirty_sink


class Relay(Stage, functions.ProcessFunction):  # type: ignore[misc]
    """Holds the metrics of a Java connector. It opens and closes, and is given no record."""

    process_element = None

    def __init__(self, plan: Plan, abilities: Abilities) -> None:
        super().__init__(plan, None)
        self._abilities = abilities
        self.relaying = True


class Hook(Stage, functions.ProcessFunction):  # type: ignore[misc]
    """Runs a deserialize or serialize function, and leaves skipped records out."""

    def __init__(
        self, plan: Plan, function: Any, probe: Callable[[Node], Probe[Any]], dirty_tag: Any
    ) -> None:
        super().__init__(plan, function)
        self._probe = probe
        self._dirty_tag = dirty_tag
        self._dirty: list[tuple[Any, str]] = []

    @property
    def process_element(self) -> Callable[[Any, Any], Iterable[Any]]:
        """PyFlink reads this once, on the worker."""
        function, take_dirty = self.function, self._take_dirty
        probe = self._probe(self.metric.node)
        if shape_of(function).generator:
            rows_of = wrap(function, probe)

            def process_many(value: Any, context: Any) -> Iterable[Any]:
                yield from rows_of(value)
                yield from take_dirty()

            return process_many
        return wrap_as_process_element(function, probe, take_dirty)

    def write(self, record: DirtyRecord) -> None:
        self._dirty.append((self._dirty_tag, recoverable_line(record)))
        if self._plan.dirty_sink is not None:
            self._plan.dirty_sink.write(record)

    def _dirty_sink(self) -> DirtySink | None:
        return self._plan.dirty_sink if self._dirty_tag is None else self

    def _take_dirty(self) -> Iterable[Any]:
        dirty, self._dirty = self._dirty, []
        return dirty


class _UsersFunction(Stage):
    """Gives PyFlink the function's own methods to call, so that no record pays for the stage."""

    methods: tuple[str, ...]

    def __init__(self, plan: Plan, function: Any) -> None:
        super().__init__(plan, function)
        for name in self.methods:
            setattr(self, name, getattr(function, name))


class Map(_UsersFunction, functions.MapFunction):  # type: ignore[misc]
    methods, map = ("map",), None


class FlatMap(_UsersFunction, functions.FlatMapFunction):  # type: ignore[misc]
    methods, flat_map = ("flat_map",), None


class Process(_UsersFunction, functions.ProcessFunction):  # type: ignore[misc]
    methods, process_element = ("process_element",), None


class KeyedProcess(_UsersFunction, functions.KeyedProcessFunction):  # type: ignore[misc]
    methods, process_element = ("process_element", "on_timer"), None
