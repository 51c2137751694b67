"""Apache InLong's connector metrics for PyFlink jobs and Python connectors."""

from ._connector.cdc import CdcExactlyMetric
from ._connector.dirty.record import SKIPPED, DirtyRecord, DirtySink, DirtyType
from ._connector.dirty.sinks import JsonLinesDirtySink
from ._connector.options import MetricOption, RegisteredMetric
from ._connector.rows import RowKind
from ._connector.sink import SinkExactlyMetric
from ._connector.sizes import estimate_size
from ._connector.source import SourceExactlyMetric
from ._connector.state import MetricState
from ._core.clock import ManualClock
from ._core.errors import MetricConfigError
from ._core.group import MetricGroup
from ._core.histograms import Histogram
from ._core.instruments import Counter, Gauge, Meter
from ._core.registry import MetricRegistry

__all__ = [
    "SKIPPED",
    "CdcExactlyMetric",
    "Counter",
    "DirtyRecord",
    "DirtySink",
    "DirtyType",
    "Gauge",
    "Histogram",
    "JsonLinesDirtySink",
    "ManualClock",
    "Meter",
    "MetricConfigError",
    "MetricGroup",
    "MetricOption",
    "MetricRegistry",
    "MetricState",
    "RegisteredMetric",
    "RowKind",
    "SinkExactlyMetric",
    "SourceExactlyMetric",
    "estimate_size",
]
