"""Readings as OTLP requests.

The SDK's own encoder builds several objects for each point, which is most of an export's cost.
Here a group's attributes are encoded once, and points go straight into the request.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2

from .._core.distribution import EMPTY, SCALE, ZERO_BUCKET, Distribution
from .._core.reading import Kind, Reading, Sample, Scope, Spec
from . import _naming as naming
from ._families import BOUNDS, bucket_counts

_REQUEST_BYTES = 1_000_000  # Well below gRPC's default limit of 4 MiB.
_POINT_BYTES = 40
_LARGEST_INT = 2**63 - 1
_MAX_BUCKETS = 320

Sent = dict[tuple[Scope, str], tuple[int, Any]]
"""For delta temporality: when each series was last sent, in ns, and its value then."""


class Encoder:
    def __init__(
        self,
        resource: Mapping[str, Any],
        labels: Mapping[str, str],
        delta: bool,
        exponential: bool,
        most_points: float,
    ) -> None:
        self._exponential = exponential
        self._most_points = most_points
        self._resource = resource
        self._delta = delta
        self._temporality = metrics_pb2.AggregationTemporality.Value(
            "AGGREGATION_TEMPORALITY_" + ("DELTA" if delta else "CUMULATIVE")
        )
        self._names = naming.SeriesNames(
            lambda scope: naming.dotted(scope, labels), partial(_encoded_attributes, exponential)
        )

    def batches(self, reading: Reading, sent: Sent) -> Iterator["Batch"]:
        now = int(reading.time * 1e9)
        batch = Batch(self._resource, self._temporality)
        field = "exponential_histogram" if self._exponential else "histogram"
        for sample, prefix, (attributes, histogram_attributes) in self._names.of(reading.samples):
            spec, scope, value, count, histogram = sample
            start, is_counter = int(scope.start_time * 1e9), spec.kind is Kind.COUNTER
            for exact in (
                (False, True) if is_counter and naming.shows_exact(spec, scope) else (False,)
            ):
                if batch.size > _REQUEST_BYTES or batch.points_added >= self._most_points:
                    yield batch
                    batch = Batch(self._resource, self._temporality)
                batch.size += _POINT_BYTES + len(attributes)
                if histogram is not None:
                    start, added = self._since_sent(
                        sample, histogram.lifetime, start, now, sent, batch
                    )
                    point = batch.points(prefix, spec, field).add()
                    point.MergeFromString(histogram_attributes)
                    point.start_time_unix_nano, point.time_unix_nano = start, max(start, now)
                    batch.size += _fill_histogram(point, added, self._exponential)
                elif is_counter and not exact:
                    start, count = self._since_sent(sample, count, start, now, sent, batch)
                    _add_number(batch.points(prefix, spec, "sum"), attributes, start, now, count)
                else:
                    points = batch.points(prefix, spec, "gauge")
                    _add_number(points, attributes, 0 if exact else start, now, value)
        if batch.size:
            yield batch

    def _since_sent(
        self, sample: Sample, total: Any, start: int, now: int, sent: Sent, batch: "Batch"
    ) -> tuple[int, Any]:
        if not self._delta:
            return start, total
        key = (sample.scope, sample.spec.name)
        batch.sent[key] = (max(start, now), total)
        if isinstance(total, Distribution):
            start, earlier = sent.get(key, (start, EMPTY))
            return start, total.since(earlier) if total.size >= earlier.size else EMPTY
        start, earlier = sent.get(key, (start, 0))
        return start, max(0, total - earlier)


class Batch:
    """One request, and what to add to `sent` once it has been delivered."""

    def __init__(self, resource: Mapping[str, Any], temporality: int) -> None:
        self.request: Any = ExportMetricsServiceRequest()
        self.size = self.points_added = 0
        self.sent: Sent = {}
        self._temporality = temporality
        self._points: dict[tuple[str, object, str], Any] = {}
        resource_metrics = self.request.resource_metrics.add()
        _add_attributes(resource_metrics.resource, resource)
        self._scope = resource_metrics.scope_metrics.add()
        self._scope.scope.name = "inlong_metrics"

    def points(self, prefix: str, spec: Spec, field: str) -> Any:
        """Return the list to which the caller adds one point."""
        self.points_added += 1
        key = (prefix, spec[:4], field)
        points = self._points.get(key)
        if points is None:
            exact = ".exact" if field == "gauge" and spec.kind is Kind.COUNTER else ""
            metric = self._scope.metrics.add(
                name=f"{prefix}.{spec.name}{exact}", description=spec.help, unit=spec.unit
            )
            self.size += metric.ByteSize()
            data = getattr(metric, field)
            if field != "gauge":
                data.aggregation_temporality = self._temporality
            if field == "sum":
                data.is_monotonic = True
            points = self._points[key] = data.data_points
        return points


def _add_number(points: Any, attributes: bytes, start: int, now: int, value: float) -> None:
    point = points.add()
    point.MergeFromString(attributes)
    point.start_time_unix_nano = start
    point.time_unix_nano = now if now > start else start
    if type(value) is float or abs(value) > _LARGEST_INT:
        point.as_double = value
    else:
        point.as_int = int(value)


def _fill_histogram(point: Any, distribution: Distribution, exponential: bool) -> int:
    """Return about how many bytes were added."""
    point.count, point.sum = distribution.size, distribution.total
    if distribution.size:
        point.min, point.max = distribution.quantile(0), distribution.quantile(1)
    if not exponential:
        point.explicit_bounds.extend(BOUNDS)
        point.bucket_counts.extend(bucket_counts(distribution))
        return 16 * len(BOUNDS)
    buckets = dict(distribution.buckets)
    point.zero_count = buckets.pop(ZERO_BUCKET, 0)
    point.scale = SCALE
    if not buckets:
        return 0
    least, greatest, shift = min(buckets), max(buckets), 0
    while (greatest >> shift) - (least >> shift) >= _MAX_BUCKETS:
        shift += 1
    offset = least >> shift
    counts = [0] * ((greatest >> shift) - offset + 1)
    for bucket, count in buckets.items():
        counts[(bucket >> shift) - offset] += count
    point.scale, point.positive.offset = SCALE - shift, offset
    point.positive.bucket_counts.extend(counts)
    return 4 * len(counts)


def _add_attributes(message: Any, attributes: Mapping[str, Any]) -> Any:
    fields = {bool: "bool_value", int: "int_value", float: "double_value"}
    for key, value in attributes.items():
        field = fields.get(type(value))
        setattr(
            message.attributes.add(key=key).value,
            field or "string_value",
            value if field else str(value),
        )
    return message


def _encoded_attributes(exponential: bool, labels: Mapping[str, str]) -> tuple[bytes, bytes]:
    number = _add_attributes(metrics_pb2.NumberDataPoint(), labels)
    kind = (
        metrics_pb2.ExponentialHistogramDataPoint if exponential else metrics_pb2.HistogramDataPoint
    )
    histogram = kind(attributes=number.attributes)
    return number.SerializeToString(), histogram.SerializeToString()
