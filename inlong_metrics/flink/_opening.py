"""Gives a user's function its source or sink, in `open()`."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from pyflink.datastream.functions import Function
from pyflink.table.udf import UserDefinedFunction

from .. import _foreign
from .._connector.base import ExactlyMetric
from .._connector.cdc import CdcExactlyMetric
from .._connector.options import HOSTS_KEY, LABELS_KEY, MetricOption
from .._connector.sink import SinkExactlyMetric
from .._connector.source import SourceExactlyMetric
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError
from ._flush import has_flush
from ._forwarding import registry_for
from ._session import STAGE, Session, running

Options = MetricOption | Mapping[str, Any] | None
MetricT = TypeVar("MetricT", bound=ExactlyMetric)

OPENED = (Function, UserDefinedFunction)
"""What has `open()` and `close()`."""
ATTACHED = "inlong_metrics"
"""The attribute of a context that holds its `Attached`."""
_ADDRESS = "inlong-metrics-enabled"


class Attached(NamedTuple):
    """The session of an opening function, and that function if it has `snapshot_state`."""

    session: Session
    flushing: Any


def as_option(options: Options) -> MetricOption | None:
    return options if isinstance(options, MetricOption) else MetricOption.from_options(options)


def node_name(kind: type[ExactlyMetric], option: MetricOption | None) -> str:
    labels = sorted(option.labels.items()) if option else []
    return f"{side_of(kind)}:{'&'.join(map('='.join, labels))}"


def side_of(kind: type[ExactlyMetric]) -> str:
    return "sink" if issubclass(kind, SinkExactlyMetric) else "source"


def source_metric(context: Any, options: Options) -> SourceExactlyMetric:
    """Return the source metrics of the function or UDF that is opening with `context`.

    def open(self, context):
        self.decode = flink.source_metric(context, options).wrap_deserialize(json.loads)

    They follow checkpoints under `flink.enable` or `flink.instrument`. Otherwise they go to
    PyFlink's own metric group, and totals restart on failover.
    """
    return _open(SourceExactlyMetric, context, options)


def sink_metric(context: Any, options: Options) -> SinkExactlyMetric:
    """As `source_metric`, for a sink."""
    return _open(SinkExactlyMetric, context, options)


def cdc_metric(context: Any, options: Options) -> CdcExactlyMetric:
    """As `source_metric`, for a CDC source."""
    return _open(CdcExactlyMetric, context, options)


def _open(kind: type[MetricT], context: Any, options: Options) -> MetricT:
    option = as_option(options)
    reported = bool(option and option.labels)
    attached = getattr(context, ATTACHED, None) or _attach(context, reported)
    if attached is not None:
        return _join(attached, kind, option)
    if option is not None and option.audit is not None:
        raise MetricConfigError(
            f"{HOSTS_KEY}: audit follows checkpoints, which this function cannot see. Call "
            "flink.enable(env) before the job is submitted."
        )
    return kind(option, registry_for(context) if reported else MetricRegistry())


def _attach(context: Any, reported: bool) -> Attached | None:
    """Under `flink.enable`, find the session that the functions of this operator share."""
    if (address := _foreign.job_parameter(context, _ADDRESS)) is None:
        return None
    function = _opening_function()
    flushing = function if has_flush(function) else None
    # A function's `snapshot_state` must run even with metrics off: it may write data.
    if not reported and flushing is None:
        return None
    if (session := running.get(address)) is None:
        session = Session()
        session.connect(address)
    return Attached(session, flushing)


def _opening_function() -> Any:
    """Return the user's function whose `open()` is running. PyFlink's context does not know it."""
    frame, found = inspect.currentframe(), None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "open" and frame.f_code.co_argcount:
            owner = frame.f_locals.get(frame.f_code.co_varnames[0])
            # One function may open another, and PyFlink puts adapters of its own around them.
            if isinstance(owner, OPENED) and (found is None or hasattr(owner, "snapshot_state")):
                found = owner
    return found


def _join(attached: Attached, kind: type[MetricT], option: MetricOption | None) -> MetricT:
    session, name = attached.session, node_name(kind, option)
    stage = session.metrics.get(STAGE)
    if stage is not None and side_of(type(stage)) == side_of(kind):
        name = STAGE
    elif option is None or not option.labels:
        if attached.flushing is not None:
            session.add_flush(attached.flushing)
        return kind(option, MetricRegistry())
    if name not in session.metrics:
        if session.opened.is_set():
            raise RuntimeError("take this metric in open(), before its saved totals are restored")
        session.add(name, kind(option, session.registry))
    metric = session.metrics[name]
    if not isinstance(metric, kind) or metric.option != option:
        raise MetricConfigError(
            "open() asks for another role or other options than flink.instrument was given"
            if name == STAGE
            else f"{LABELS_KEY}: two functions of one operator take {name} with different "
            "options; give them the same options, or each its own nodeId"
        )
    if attached.flushing is not None:
        session.add_flush(attached.flushing, name)
    return metric
