"""Gives a peer the very series that ours sends: the same names, labels and kinds."""

import random
from collections import defaultdict

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import Observation
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import Counter, Histogram
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from prometheus_client.parser import text_string_to_metric_families

from . import peers


def prometheus(page, module):
    """Return a registry of `module`, which is prometheus_client or promrs, with a page's series."""
    registry, chance = module.CollectorRegistry(), random.Random(1)

    def child(families, kind, name, text, labels, **more):
        if name not in families:
            families[name] = kind(name, text, list(labels), registry=registry, **more)
        return families[name].labels(*labels.values())

    families = {}
    for family in text_string_to_metric_families(page):
        text = family.documentation
        bounds = sorted({float(s.labels["le"]) for s in family.samples if "le" in s.labels})
        for name, labels, value, *_ in family.samples:
            if not labels:
                module.Gauge(name, text, registry=registry).set(value)
            elif family.type == "counter":
                child(families, module.Counter, name, text, labels).inc(value)
            elif family.type != "histogram":
                # Neither client has quantiles, so each line of a summary is a gauge.
                child(families, module.Gauge, name, text, labels).set(value)
            elif name.endswith("_count"):
                histogram = child(
                    families, module.Histogram, family.name, text, labels, buckets=bounds[:-1]
                )
                for _ in range(int(value)):
                    histogram.observe(chance.lognormvariate(-3, 1))
    return registry


def lines(page):
    return sum(1 for line in page.splitlines() if line and not line.startswith("#"))


def points(bodies):
    """Return the data points of OTLP requests, by their metric's kind, name, unit and text."""
    found = defaultdict(list)
    for body in bodies:
        for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
                kind = metric.WhichOneof("data")
                key = (kind, metric.name, metric.unit, metric.description)
                found[key] += getattr(metric, kind).data_points
    return found


class Sdk:
    """The OpenTelemetry SDK with the series of some OTLP requests."""

    def __init__(self, bodies, url, temporality):
        sent, self._chance, self._records = points(bodies), random.Random(1), []
        exponential = any(key[0] == "exponential_histogram" for key in sent)
        exporter = OTLPMetricExporter(
            url,
            preferred_temporality=dict.fromkeys(
                (Counter, Histogram), AggregationTemporality[temporality.upper()]
            ),
            preferred_aggregation=(
                {Histogram: ExponentialBucketHistogramAggregation(max_scale=2)}
                if exponential
                else None
            ),
        )
        reader = PeriodicExportingMetricReader(exporter, float("inf"))
        self.export, self._provider = reader.collect, peers.sdk_provider(reader)
        meter = self._provider.get_meter("benchmark")
        for (kind, name, unit, text), members in sent.items():
            labels = [{a.key: a.value.string_value for a in p.attributes} for p in members]
            if kind == "gauge":  # As in ours, a gauge is read by the report.
                seen = [Observation(1000.0, own) for own in labels]
                meter.create_observable_gauge(name, [lambda _, seen=seen: seen], unit, text)
            elif kind == "sum":
                self._records.append((meter.create_counter(name, unit, text).add, labels, 1))
            else:
                bounds = getattr(members[0], "explicit_bounds", None)
                histogram = meter.create_histogram(
                    name, unit, text, explicit_bucket_boundaries_advisory=bounds and list(bounds)
                )
                self._records.append((histogram.record, labels, 50))

    def use(self):
        for record, label_sets, times in self._records:
            for labels in label_sets * times:
                record(self._chance.lognormvariate(-3, 1), labels)
