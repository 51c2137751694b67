"""Ways to get metrics out. Each backend is imported when its reporter is first used."""

from typing import TYPE_CHECKING

from .._core.distribution import Distribution
from .._core.lazy import on_first_use
from .._core.reading import HistogramValue, Kind, Reading, Sample, Scope, Spec
from ._service import Service

if TYPE_CHECKING:
    from ._config import Reporters, start_reporters
    from ._log import LogReporter
    from ._meter_provider import Attachment, attach_meter_provider
    from ._otlp import OtlpReporter
    from ._prometheus import PrometheusReporter
    from ._prometheus_collector import PrometheusCollector
    from ._pushgateway import PushgatewayReporter
    from ._scheduled import Reporter, ScheduledReporter

__all__ = [
    "Attachment",
    "Distribution",
    "HistogramValue",
    "Kind",
    "LogReporter",
    "OtlpReporter",
    "PrometheusCollector",
    "PrometheusReporter",
    "PushgatewayReporter",
    "Reading",
    "Reporter",
    "Reporters",
    "Sample",
    "ScheduledReporter",
    "Scope",
    "Service",
    "Spec",
    "attach_meter_provider",
    "start_reporters",
]

_MODULES = {
    "LogReporter": "_log",
    "Reporter": "_scheduled",
    "ScheduledReporter": "_scheduled",
    "Attachment": "_meter_provider",
    "OtlpReporter": "_otlp",
    "PrometheusCollector": "_prometheus_collector",
    "PrometheusReporter": "_prometheus",
    "PushgatewayReporter": "_pushgateway",
    "Reporters": "_config",
    "attach_meter_provider": "_meter_provider",
    "start_reporters": "_config",
}

if not TYPE_CHECKING:
    __getattr__ = on_first_use(__name__, _MODULES)
