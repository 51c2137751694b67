"""The PyFlink functions that stages run on the workers."""

import uuid
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from pyflink.datastream import functions

from .. import _foreign
from .._connector.base import ExactlyMetric
from .._connector.cdc import CdcExactlyMetric
from .._connector.dirty_lines import recoverable_line
from .._connector.dirty_record import DirtyRecord, DirtySink
from .._connector.hooks.fast import as_process_element
from .._connector.hooks.probes import Probe
from .._connector.hooks.signatures import shape_of
from .._connector.hooks.wrappers import wrap
from .._connector.node import Node
from .._connector.options import MetricOption
from .._connector.sink import SinkExactlyMetric
from .._connector.source import SourceExactlyMetric
from .._core.version import VERSION
from ._flush import has_flush
from ._opening import ATTACHED, OPENED, Attached
from ._output_types import checkable, with_checked_results
from ._relay import Abilities
from ._session import STAGE, Session

ROLES: dict[str, type[ExactlyMetric]] = {
    "source": SourceExactlyMetric,
    "sink": SinkExactlyMetric,
    "cdc": CdcExactlyMetric,
}

_ADDRESS = "inlong-metrics"


class Plan(NamedTuple):
    """What a stage needs on the worker. It holds no lock or thread, so it can be pickled."""

    kind: type[ExactlyMetric]
    option: MetricOption | None
    name: str
    """Tells its companion from any other in the job."""
    dirty_sink: DirtySink | None


class Stage:
    """Opens and closes a stage's metric around the user's function."""

    _abilities: Abilities | None = None

    def __init__(self, plan: Plan, function: Any) -> None:
        self.plan = plan
        self.function = function
        self.name = plan.name
        self._origin = uuid.uuid4().hex
        self._flushes = has_flush(function)
        # A function's `snapshot_state` must run even with metrics off: it may write data.
        self.relaying = self._flushes or bool(plan.option and plan.option.labels)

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
    def session(self) -> Session:
        """Made on the worker, when PyFlink first asks for the function's methods or opens it."""
        session, plan = Session(), self.plan
        metric = plan.kind(plan.option, session.registry, dirty_sink=self._dirty_sink())
        session.add_stage(metric, self._abilities)
        if self._flushes:
            session.add_flush(self.function, STAGE)
        return session

    def open(self, context: Any) -> None:
        self.open_function(context)
        if self.relaying or len(self.session.metrics) > 1:
            if (address := _foreign.job_parameter(context, _ADDRESS)) is None:
                raise RuntimeError(f"{self.name}: submit the job from the environment that made it")
            self.session.connect(address, self.name, self._origin)

    def open_function(self, context: Any) -> None:
        setattr(context, ATTACHED, Attached(self.session, self.function if self._flushes else None))
        if isinstance(self.function, OPENED):
            self.function.open(context)

    def close(self) -> None:
        if isinstance(self.function, OPENED):
            self.function.close()

    def _dirty_sink(self) -> DirtySink | None:
        return self.plan.dirty_sink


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
        self,
        plan: Plan,
        function: Any,
        probe: Callable[[Node], Probe[Any]],
        dirty_tag: Any,
        output_type: Any,
    ) -> None:
        super().__init__(plan, function)
        skips = plan.option and plan.option.skips_dirty
        self._checked_type = checkable(output_type) if skips else None
        self._probe = probe
        self._dirty_tag = dirty_tag
        self._dirty: list[tuple[Any, str]] = []

    def open(self, context: Any) -> None:
        super().open(context)
        if not shape_of(self.function).generator:
            _foreign.call_directly(self.process_element)

    @cached_property
    def process_element(self) -> Callable[..., Iterable[Any]]:
        """Made on the worker."""
        function, take_dirty = self.function, self._take_dirty
        if self._checked_type is not None:
            function = with_checked_results(function, self._checked_type)
        probe = self._probe(self.session.metrics[STAGE].node)
        if shape_of(function).generator:
            rows_of = wrap(function, probe)

            def process_many(value: Any, context: Any = None) -> Iterable[Any]:
                yield from rows_of(value)
                yield from take_dirty()

            return process_many
        return as_process_element(function, probe, take_dirty)

    def write(self, record: DirtyRecord) -> None:
        self._dirty.append((self._dirty_tag, recoverable_line(record)))
        if self.plan.dirty_sink is not None:
            self.plan.dirty_sink.write(record)

    def _dirty_sink(self) -> DirtySink | None:
        return self.plan.dirty_sink if self._dirty_tag is None else self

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
