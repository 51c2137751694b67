"""Adds instrumented stages to a job. Options are checked here, where the job is built."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pyflink.datastream import DataStream, KeyedStream
from pyflink.datastream import functions as pyflink_functions

from .. import _foreign
from .._connector.dirty_record import DirtySink
from .._connector.hooks.probes import EmitProbe, ReadProbe, check_extractor
from .._connector.hooks.signatures import shape_of
from .._connector.parts.dirty import check_destination
from .._core.messages import bad_option, logger
from . import _functions as functions
from ._opening import Options, as_option
from ._placement import UID_PREFIX, InstrumentedStream, check_can_attach

_FUNCTIONS: list[tuple[type, type[functions.Stage], str]] = [
    (pyflink_functions.MapFunction, functions.Map, "map"),
    (pyflink_functions.FlatMapFunction, functions.FlatMap, "flat_map"),
    (pyflink_functions.KeyedProcessFunction, functions.KeyedProcess, "process"),
    (pyflink_functions.ProcessFunction, functions.Process, "process"),
]


def deserialize(
    stream: DataStream,
    fn: Callable[[Any], Any],
    options: Options,
    *,
    output_type: Any = None,
    size: Callable[[Any], int] | None = None,
    rows: Callable[[Any], int] | None = None,
    event_time: Callable[[Any], Any] | None = None,
    uid: str | None = None,
    dirty_tag: Any = None,
    dirty_sink: DirtySink | None = None,
) -> DataStream:
    """Map raw records through `fn`, with a source's metrics. A generator gives several rows.

    `size` gives the bytes of a raw record. `rows` and `event_time` are given each result. `uid`
    names the metric state in savepoints; by default it comes from the role and nodeId. With a
    `dirty_tag`, an OutputTag of strings, dirty records are in `result.get_side_output(dirty_tag)`
    as JSON.
    """
    plan = make_plan("source", options, uid, dirty_sink, dirty_tag)
    stage = _hook(plan, fn, dirty_tag, event_time=event_time, size=size, rows=rows)
    return _attach(stream, stage, "process", output_type, uid, dirty_tag).name("Deserialize")


def serialize(
    stream: DataStream,
    fn: Callable[[Any], Any],
    options: Options,
    *,
    output_type: Any = None,
    event_time: Callable[[Any], Any] | None = None,
    uid: str | None = None,
    dirty_tag: Any = None,
    dirty_sink: DirtySink | None = None,
) -> DataStream:
    """Map records through `fn`, with a sink's metrics. Each result counts out as it is emitted.

    `event_time` is given each record before it is serialized. The rest is as in `deserialize`.
    """
    plan = make_plan("sink", options, uid, dirty_sink, dirty_tag)
    stage = _hook(plan, fn, dirty_tag, event_time=event_time)
    return _attach(stream, stage, "process", output_type, uid, dirty_tag).name("Serialize")


def instrument(
    stream: DataStream,
    function: Any,
    options: Options,
    *,
    role: str,
    output_type: Any = None,
    uid: str | None = None,
    dirty_sink: DirtySink | None = None,
) -> DataStream:
    """Apply your own map, flat-map or process function, keyed or not, with checkpoints.

    `role` is "source", "sink" or "cdc". In `open()`, the function gets its metric from
    `flink.source_metric`, `sink_metric` or `cdc_metric`, with the same options. If it defines
    `snapshot_state(checkpoint_id)`, that runs at each barrier and at the end of input.
    A lambda or plain function is a map whose records are counted, as in `deserialize` for a source
    and `serialize` for a sink.
    """
    stage, method = stage_for(make_plan(role, options, uid, dirty_sink, None), function)
    return _attach(stream, stage, method, output_type, uid, None)


def stage_for(plan: functions.Plan, function: Any) -> tuple[functions.Stage, str]:
    """Return the stage that runs a user's function, and the stream's method that applies it."""
    for base, stage, method in _FUNCTIONS:
        if isinstance(function, base):
            _check_checkpoint_methods(function)
            return stage(plan, function), method
    if callable(function) and not isinstance(function, type):
        return _hook(plan, function, None), "process"
    given = (
        f"the class {function.__name__}" if isinstance(function, type) else type(function).__name__
    )
    raise TypeError(
        "function must be a plain function, or an instance of MapFunction, FlatMapFunction, "
        f"ProcessFunction or KeyedProcessFunction, not {given}"
    )


def make_plan(
    role: str, options: Options, uid: str | None, dirty_sink: DirtySink | None, dirty_tag: Any
) -> functions.Plan:
    if role not in functions.ROLES:
        raise bad_option("role", role, "'source', 'sink' or 'cdc'")
    if uid is not None and not (isinstance(uid, str) and uid):
        raise bad_option("uid", uid, "a name")
    option = as_option(options)
    check_destination(option.dirty if option else None, bool(dirty_sink or dirty_tag))
    side = "sink" if role == "sink" else "source"
    name = uid or f"{side}:{option.labels.get('nodeId', '') if option else ''}"
    return functions.Plan(functions.ROLES[role], option, UID_PREFIX + name, dirty_sink)


def _hook(plan: functions.Plan, fn: Any, dirty_tag: Any, **extractors: Any) -> functions.Hook:
    """Also refuses, while the job is built, what could only fail on a worker."""
    if not callable(fn) or shape_of(fn).asynchronous:
        raise TypeError("fn must be a plain or generator function; for a class, see instrument")
    for name, extractor in extractors.items():
        if extractor is not None:
            check_extractor(name, extractor)
    kind = EmitProbe if plan.kind is functions.ROLES["sink"] else ReadProbe
    probe = partial(kind, generator=shape_of(fn).generator, **extractors)
    return functions.Hook(plan, fn, probe, dirty_tag)


def _check_checkpoint_methods(function: Any) -> None:
    name = type(function).__name__
    if (flush := getattr(function, "snapshot_state", None)) is not None:
        shape = shape_of(flush)
        if shape.generator or shape.asynchronous:
            raise TypeError(f"{name}.{functions.FLUSH_DID_NOT_RUN}")
    for method in ("initialize_state", "notify_checkpoint_complete", "notify_checkpoint_aborted"):
        if hasattr(function, method):
            logger.warning(
                "Nothing calls %s.%s: of Java's checkpoint methods, a Python function gets only "
                "snapshot_state.",
                name,
                method,
            )


def _attach(
    stream: Any, stage: functions.Stage, method: str, output_type: Any, uid: Any, dirty_tag: Any
) -> Any:
    if not isinstance(stream, DataStream):
        raise TypeError(f"stream must be a DataStream, not {type(stream).__name__}")
    keyed = isinstance(stream, KeyedStream)
    if keyed and isinstance(stage, functions.Hook):
        stream, keyed = _foreign.without_keys(stream), False
    # With metrics off, a companion is still needed to hold the state that `uid` names.
    attached = stage.relaying or uid is not None
    if attached:
        check_can_attach(stream, stage.uid, keyed, stage.relaying)
    result = getattr(stream, method)(stage, output_type)
    if dirty_tag is not None:
        # Even if nobody reads it: PyFlink would otherwise mix tagged records into the main output.
        side = _foreign.java_stream(result.get_side_output(dirty_tag))
        side.getExecutionEnvironment().addOperator(side.getTransformation())
    return InstrumentedStream(result, stage.uid, stage.relaying) if attached else result
