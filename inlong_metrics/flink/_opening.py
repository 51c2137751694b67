"""Gives a user's function its source or sink, in `open()`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from .._connector.base import ExactlyMetric
from .._connector.cdc import CdcExactlyMetric
from .._connector.options import HOSTS_KEY, MetricOption
from .._connector.sink import SinkExactlyMetric
from .._connector.source import SourceExactlyMetric
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError
from ._forwarding import registry_for

Options = MetricOption | Mapping[str, Any] | None
MetricT = TypeVar("MetricT", bound=ExactlyMetric)

ATTACHED = "inlong_metric"
"""The attribute of a context that holds the metric of an instrumented function."""


def as_option(options: Options) -> MetricOption | None:
    return options if isinstance(options, MetricOption) else MetricOption.from_options(options)


def source_metric(context: Any, options: Options) -> SourceExactlyMetric:
    """Return the source metrics of the function that is opening with `context`.

    Under `flink.instrument` they follow checkpoints. Otherwise (in a Table UDF, say) they go to
    PyFlink's metric group, and totals restart on failover.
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
    attached = getattr(context, ATTACHED, None)
    if attached is not None:
        if not isinstance(attached, kind) or attached.option != option:
            raise MetricConfigError(
                "open() asks for another role or other options than flink.instrument was given"
            )
        return attached
    if option is not None and option.audit is not None:
        raise MetricConfigError(
            f"{HOSTS_KEY}: audit follows checkpoints, which only flink.deserialize, "
            "flink.serialize and flink.instrument can see"
        )
    reported = option is not None and option.labels
    return kind(option, registry_for(context) if reported else MetricRegistry())
