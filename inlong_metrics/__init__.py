"""Apache InLong's connector metrics for PyFlink jobs and Python connectors."""

from typing import TYPE_CHECKING

from ._connector.audit.ledger import AuditPacket, AuditRow
from ._connector.base import ExactlyMetric
from ._connector.dirty_record import (
    SKIPPED,
    DirtyRecord,
    DirtySink,
    DirtyType,
    Skipped,
    without_skipped,
)
from ._connector.options import AuditOption, DirtyOption, MetricOption, RegisteredMetric, S3Option
from ._connector.records import RowKind
from ._connector.sink import SinkExactlyMetric, SinkTable
from ._connector.sizes import estimate_size
from ._connector.source import SourceExactlyMetric
from ._connector.state import MetricState
from ._core.clock import Clock, ManualClock
from ._core.endings import flush_on_sigterm
from ._core.groups import MetricGroup, MetricRegistry
from ._core.instruments import Counter, Gauge, Histogram, Meter
from ._core.lazy import on_first_use
from ._core.messages import MetricConfigError
from ._core.stopwatch import Stopwatch
from ._core.version import VERSION as __version__

if TYPE_CHECKING:
    from ._connector.cdc import CdcExactlyMetric, CdcTable
    from ._connector.dirty_sinks import JsonLinesDirtySink
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "CdcExactlyMetric": "_connector.cdc",
            "CdcTable": "_connector.cdc",
            "JsonLinesDirtySink": "_connector.dirty_sinks",
        },
    )

__all__ = [
    "SKIPPED",
    "AuditOption",
    "AuditPacket",
    "AuditRow",
    "CdcExactlyMetric",
    "CdcTable",
    "Clock",
    "Counter",
    "DirtyOption",
    "DirtyRecord",
    "DirtySink",
    "DirtyType",
    "ExactlyMetric",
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
    "S3Option",
    "SinkExactlyMetric",
    "SinkTable",
    "Skipped",
    "SourceExactlyMetric",
    "Stopwatch",
    "__version__",
    "estimate_size",
    "flush_on_sigterm",
    "without_skipped",
]
