"""Without `flink.enable`: forwards a registry to PyFlink's own metric group, in process mode."""

import math
import weakref
from functools import partial
from typing import Any

from .. import _foreign
from .._core.distribution import MAIN_QUANTILES
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError
from .._core.reading import Kind, Path, Sample
from ._changes import filtered, with_checksum

_STATISTICS = {**MAIN_QUANTILES, "max": 1}

_owners: "weakref.WeakValueDictionary[tuple[int, Path], _Forwarder]" = weakref.WeakValueDictionary()


def registry_for(context: Any) -> MetricRegistry:
    """Return a registry whose metrics show in the metric group of a function's context."""
    if _foreign.in_thread_mode():
        raise MetricConfigError(
            "python.execution-mode: in thread mode PyFlink's own metrics are unsafe or are not "
            "exported. Call flink.enable(env) before the job is submitted."
        )
    group = _foreign.metric_group(context)
    if group is None:  # python.metric.enabled is false.
        return MetricRegistry()
    if not hasattr(group, "inlong_forwarder"):
        group.inlong_forwarder = _Forwarder(group)
    registry: MetricRegistry = group.inlong_forwarder.registry
    return registry


class _Forwarder:
    """Runs as a gauge, which is PyFlink's only hook at the end of a bundle.

    It is the only writer of PyFlink's counters: they lose counts when fed from two places.
    """

    def __init__(self, root: Any) -> None:
        self.registry = MetricRegistry()
        self._groups: dict[Path, Any] = {(): root}
        self._looks: dict[tuple[Path, str | None, str], Path] = {}
        self._counters: dict[tuple[Path, str], Any] = {}
        self._forwarded: dict[tuple[Any, str], int] = {}
        self._gauges: dict[tuple[Path, str], int] = {}
        root.gauge("inlongForwardedSeries", self._forward)

    def _forward(self) -> int:
        samples = self.registry.read().samples
        before, self._forwarded = self._forwarded, {}
        for sample in samples:
            path, name = sample.scope.path, sample.spec.name
            if sample.histogram is not None:
                # PyFlink's gauges hold whole numbers, and its distributions read 0 in Prometheus.
                scale, stem = (1000, f"{name}Micros") if sample.spec.unit == "ms" else (1, name)
                self._set(path, f"{name}_count", sample.since_start)
                for statistic, q in _STATISTICS.items():
                    self._set(
                        path, f"{stem}_{statistic}", scale * sample.histogram.recent.quantile(q)
                    )
            elif sample.spec.kind is Kind.GAUGE:
                self._set(path, name, sample.value)
            else:
                key = (sample.scope, name)
                self._forwarded[key] = sample.since_start
                self._adder(sample)(sample.since_start - before.get(key, 0))
        return len(samples)

    def _adder(self, sample: Sample) -> Any:
        key = path, name = sample.scope.path, sample.spec.name
        if key not in self._counters:
            self._refuse_twin(path[: sample.scope.node_depth])
            group = self._group(path)
            is_meter = sample.spec.kind is Kind.METER
            self._counters[key] = (
                group.meter(name).mark_event if is_meter else group.counter(name).inc
            )
        return self._counters[key]

    def _set(self, path: Path, name: str, value: float) -> None:
        if (path, name) not in self._gauges:
            self._group(path).gauge(name, partial(self._gauges.__getitem__, (path, name)))
        self._gauges[path, name] = round(value) if math.isfinite(value) else 0

    def _group(self, path: Path) -> Any:
        if path not in self._groups:
            # PyFlink joins a path with dots, so those in a value could make two paths one.
            key, value = (part and part.replace(".", "_") for part in path[-1])
            if value and self._looks.setdefault((path[:-1], key, filtered(value)), path) != path:
                value = with_checksum(path[-1][1] or "").replace(".", "_")
            self._groups[path] = self._group(path[:-1]).add_group(key, value)
        return self._groups[path]

    def _refuse_twin(self, labels: Path) -> None:
        """Fused functions share one scope, where equal labels would lose one side's counts."""
        self._operator = _foreign.fused_operator()  # Held, so that no other object gets its id.
        if self._operator and _owners.setdefault((id(self._operator), labels), self) is not self:
            raise MetricConfigError(
                f"inlong.metric.labels: two chained functions have the labels {dict(labels)}; "
                "give each its own nodeId, or call flink.enable(env) to have them share one node"
            )
