"""Readings as prometheus_client's metric families."""

from collections.abc import Iterable, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from .._core.groups import MetricRegistry
from .._core.reading import Reading
from ._families import Families
from ._page import lines_of, values_of
from ._service import Keep, select


class PrometheusCollector(Collector):
    """Adds a registry's metrics to a prometheus_client registry that you already serve.

    prometheus_client.REGISTRY.register(PrometheusCollector(registry))

    `labels` are added to every series.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        naming: str = "inlong",
        *,
        labels: Mapping[str, str] | None = None,
        keep: Keep = None,
    ) -> None:
        self._registry = registry
        self._families = Families(naming, labels)
        self._keep = keep

    def describe(self) -> Iterable[Metric]:
        """Promise no names: metrics come and go."""
        return []

    def collect(self) -> Iterable[Metric]:
        """Take a reading, and return its metric families."""
        return self.families(select(self._registry.read(), self._keep))

    def families(self, reading: Reading) -> list[Metric]:
        """Return the metric families of a reading that you have taken."""
        metrics = []
        for family in self._families.of(reading.samples):
            metrics.append(metric := Metric(family.name, family.help, family.type))
            values = iter(values_of(family.type, [reading.samples[i] for i, _ in family.members]))
            for _, labels in family.members:
                for suffix, more, _ in lines_of(family.type):
                    metric.add_sample(family.name + suffix, {**labels.pairs, **more}, next(values))
        return metrics
