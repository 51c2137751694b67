"""Adds instrumented stages to a job. Options are checked here, where the job is built."""

from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from typing import Any

from pyflink.datastream import DataStream, KeyedStream
from pyflink.datastream import functions as pyflink_functions

from .. import _foreign
from .._connector.dirty_record import DirtySink
from .._connector.hooks.extractors import Extractors
from .._connector.hooks.probes import EmitProbe
from .._connector.hooks.reading import ReadProbe
from .._connector.hooks.signatures import shape_of
from .._connector.parts.dirty import check_destination
from .._core.messages import bad_option
from . import _functions as functions
from ._jobs import Jobs
from ._opening import Options, as_option, node_name, side_of
from ._placement import UID_PREFIX, InstrumentedStream, choose_uid, is_batch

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
    time_unit: str | None = None,
    time_zone: str | tzinfo | None = None,
    uid: str | None = None,
    dirty_tag: Any = None,
    dirty_sink: DirtySink | None = None,
) -> DataStream:
    """Map raw records through `fn`, with a source's metrics. A generator gives several rows.

    `size` gives the bytes of a raw record. `rows` and `event_time` are given each result. `uid`
    names the metric state in savepoints; by default it comes from the role and labels. With a
    `dirty_tag`, an OutputTag of strings, dirty records are in `result.get_side_output(dirty_tag)`
    as JSON.
    """
    plan = make_plan("source", options, uid, dirty_sink, dirty_tag)
    stage = _hook(
        plan, fn, dirty_tag, output_type, Extractors(size, rows, event_time, time_unit, time_zone)
    )
    return _attach(stream, stage, "process", output_type, uid, dirty_tag).name("Deserialize")


def serialize(
    stream: DataStream,
    fn: Callable[[Any], Any],
    options: Options,
    *,
    output_type: Any = None,
    event_time: Callable[[Any], Any] | None = None,
    time_unit: str | None = None,
    time_zone: str | tzinfo | None = None,
    uid: str | None = None,
    dirty_tag: Any = None,
    dirty_sink: DirtySink | None = None,
) -> DataStream:
    """Map records through `fn`, with a sink's metrics. Each result counts out as it is emitted.

    `event_time` is given each record before it is serialized. The rest is as in `deserialize`.
    """
    plan = make_plan("sink", options, uid, dirty_sink, dirty_tag)
    stage = _hook(
        plan, fn, dirty_tag, output_type, Extractors(None, None, event_time, time_unit, time_zone)
    )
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
    plan = make_plan(role, options, uid, dirty_sink, None)
    stage, method = stage_for(plan, function, output_type)
    return _attach(stream, stage, method, output_type, uid, None)


def stage_for(
    plan: functions.Plan, function: Any, output_type: Any = None
) -> tuple[functions.Stage, str]:
    """Return the stage that runs a user's function, and the stream's method that applies it."""
    for base, stage, method in _FUNCTIONS:
        if isinstance(function, base):
            return stage(plan, function), method
    if callable(function) and not isinstance(function, type):
        return _hook(plan, function, None, output_type, Extractors()), "process"
    given = (
        f"the class {function.__name__}" if isinstance(function, type) else type(function).__name__
    )
    raise TypeError(
        "function must be a plain function, or an instance of MapFunction, FlatMapFunction, "
        f"ProcessFunction or KeyedProcessFunction, not {given}. Under flink.enable(env), apply "
        "any other kind in the usual way, and take its metric in open()."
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
    kind = functions.ROLES[role]
    return functions.Plan(kind, option, UID_PREFIX + (uid or node_name(kind, option)), dirty_sink)


def _hook(
    plan: functions.Plan, fn: Any, dirty_tag: Any, output_type: Any, extractors: Extractors
) -> functions.Hook:
    """Also refuses, while the job is built, what could only fail on a worker."""
    if not callable(fn) or shape_of(fn).asynchronous:
        raise TypeError("fn must be a plain or generator function; for a class, see instrument")
    extractors.guarded()
    kind = EmitProbe if plan.kind is functions.ROLES["sink"] else ReadProbe
    probe = partial(kind, extractors=extractors)
    return functions.Hook(plan, fn, probe, dirty_tag, output_type)


def _attach(
    stream: Any, stage: functions.Stage, method: str, output_type: Any, uid: Any, dirty_tag: Any
) -> Any:
    if not isinstance(stream, DataStream):
        raise TypeError(f"stream must be a DataStream, not {type(stream).__name__}")
    if isinstance(stream, KeyedStream) and isinstance(stage, functions.Hook):
        stream = _foreign.without_keys(stream)
    env = _foreign.java_stream(stream).getExecutionEnvironment()
    # With metrics off, a companion is still needed to hold the state that `uid` names.
    has_state = (stage.relaying or uid is not None) and not is_batch(env)
    if has_state:
        short = uid or _short_uid(stage.plan)
        uid = choose_uid(env, stage.name, short, stage.relaying)
    if has_state or stage.relaying or not isinstance(stage, functions.Hook):
        Jobs.of(env).has_stages = True
    result = getattr(stream, method)(stage, output_type)
    if dirty_tag is not None:
        # Even if nobody reads it: PyFlink would otherwise mix tagged records into the main output.
        side = _foreign.java_stream(result.get_side_output(dirty_tag))
        side.getExecutionEnvironment().addOperator(side.getTransformation())
    return (
        InstrumentedStream(result, stage.name, short, uid, stage.relaying) if has_state else result
    )


def _short_uid(plan: functions.Plan) -> str:
    return f"{side_of(plan.kind)}:{plan.option.labels.get('nodeId', '') if plan.option else ''}"
