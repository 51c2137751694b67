import re

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from inlong_metrics import MetricConfigError, MetricRegistry, MetricState, SourceExactlyMetric
from inlong_metrics.reporters import OtlpReporter, attach_meter_provider
from tests.support.helpers import NODE, eventually, option
from tests.support.prometheus import prometheus
from tests.support.receivers import GrpcReceiver, HttpReceiver, attributes

START = 1_700_000_000 * 10**9
CUMULATIVE, DELTA = 2, 1


@pytest.fixture(params=[HttpReceiver, GrpcReceiver])
def receiver(request):
    with request.param() as running:
        yield running


@pytest.fixture
def source(registry):
    return SourceExactlyMetric(option(), registry, MetricState({(): {"numRecordsIn": 100}}))


def exporter(registry, receiver, **more):
    return OtlpReporter(registry, receiver.endpoint, 3600, protocol=receiver.protocol, **more)


def test_payload(registry, clock, source, receiver):
    source.output_metrics(2, 20)
    source.group.add_group("topic", "a.订").gauge("depth").set(2**70)
    for milliseconds in (0, 1, 1.1, 1.3):
        source.record_deserialize_delay(milliseconds)
    clock.advance(5)
    with exporter(registry, receiver, resource={"service.name": "etl"}, compression="gzip"):
        pass

    (records,) = receiver.metrics("inlong.numRecordsIn")
    (point,) = records.sum.data_points
    assert (records.unit, records.sum.is_monotonic) == ("{record}", True)
    assert (point.as_int, attributes(point)) == (2, NODE)
    assert records.sum.aggregation_temporality == CUMULATIVE
    assert point.start_time_unix_nano == pytest.approx(START, abs=10**5)
    assert point.time_unix_nano == START + 5 * 10**9
    assert receiver.metrics("inlong.numRecordsIn.exact")[0].gauge.data_points[0].as_int == 102
    assert receiver.points("inlong.numBytesInPerSecond")[0].as_double == 20 / 60
    (depth,) = receiver.points("inlong.topic.depth")
    assert (depth.as_double, attributes(depth)["topic"]) == (2.0**70, "a.订")
    (times,) = receiver.points("inlong.deserializeTime")
    assert (times.count, times.min, times.max) == (4, 0, 1.3)
    buckets = zip(times.explicit_bounds, times.bucket_counts, strict=False)
    assert {bound: count for bound, count in buckets if count} == {2**-10: 1, 1: 1, 2: 2}
    assert len(times.bucket_counts) == len(times.explicit_bounds) + 1
    assert times.sum == pytest.approx(3.4)
    resource = attributes(receiver.requests()[0].resource_metrics[0].resource)
    assert resource["service.name"] == "etl"
    assert resource["service.instance.id"]


def test_delta_points_join_up_and_leave_restored_totals_out(registry, clock, source, receiver):
    reporter = exporter(registry, receiver, temporality="delta", timeout=0.3)
    for rows, status in ((2, 200), (3, 503), (4, 200), (0, 200)):
        receiver.status = status
        with reporter:
            source.output_metrics(rows, 0)
            source.record_deserialize_delay(rows)
            clock.advance(1)
    points = receiver.points("inlong.numRecordsIn")
    assert [point.as_int for point in points] == [2, 7, 0]
    assert [p.start_time_unix_nano for p in points[1:]] == [p.time_unix_nano for p in points[:-1]]
    assert [(p.count, p.sum) for p in receiver.points("inlong.deserializeTime")] == [
        (1, 2),
        (2, 7),
        (1, 0),
    ]
    assert receiver.metrics("inlong.numRecordsIn")[0].sum.aggregation_temporality == DELTA


def test_delta_counts_every_life_of_reopened_labels_and_then_forgets_it(registry, receiver):
    with exporter(registry, receiver, temporality="delta") as reporter:
        for rows in (1, 2, 4):
            with SourceExactlyMetric(option(), registry) as source:
                source.output_metrics(rows, 0)
    assert [point.as_int for point in receiver.points("inlong.numRecordsIn")] == [1, 2, 4]
    assert {scope.path[0][0] for scope, _ in reporter._export._sent} == {"reporter"}


def test_a_large_export_fits_grpcs_message_limit(registry, receiver):
    for number in range(5000):
        registry.add_group("key", f"{number:01000}").counter("c").inc()
    with exporter(registry, receiver):
        pass
    assert sum(point.as_int for point in receiver.points("inlong.c")) == 5000


def test_standard_variables(registry, source, receiver, monkeypatch):
    for name, value in {
        "EXPORTER_OTLP_ENDPOINT": receiver.url,
        "EXPORTER_OTLP_PROTOCOL": receiver.protocol,
        "EXPORTER_OTLP_HEADERS": "x-key=a%20b",
        "EXPORTER_OTLP_TIMEOUT": "5000",
        "EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "Delta",
        "METRIC_EXPORT_INTERVAL": "50",
        "SERVICE_NAME": "etl",
        "RESOURCE_ATTRIBUTES": "service.instance.id=one",
    }.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    with OtlpReporter(registry, headers={"X-Other": "c"}) as reporter:
        eventually(lambda: len(receiver.bodies) > 1)
    assert (reporter.interval, reporter.timeout) == (0.05, 5)
    assert {"x-key": "a b", "x-other": "c"}.items() <= receiver.headers[0].items()
    assert set(receiver.paths) <= {"/v1/metrics"}
    assert receiver.metrics("inlong.numRecordsIn")[0].sum.aggregation_temporality == DELTA
    resource = attributes(receiver.requests()[0].resource_metrics[0].resource)
    assert (resource["service.name"], resource["service.instance.id"]) == ("etl", "one")

    sent = len(receiver.bodies)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    OtlpReporter(registry).start().close()
    assert len(receiver.bodies) == sent


@pytest.mark.parametrize(
    ("name", "value"),
    [("HEADERS", "Bearer hunter2"), ("ENDPOINT", "http://me:hunter2/x@h")],
)
def test_a_bad_variable_names_itself_and_shows_no_secret(
    registry, monkeypatch, caplog, name, value
):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with pytest.raises(MetricConfigError, match=f"^OTEL_EXPORTER_OTLP_{name}: ") as raised:
        OtlpReporter(registry)
    assert "hunter2" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    ("name", "value"), [("PROTOCOL", "http/json"), ("TIMEOUT", "soon"), ("COMPRESSION", "zip")]
)
def test_an_unknown_value_of_a_variable_is_named_and_ignored(
    registry, monkeypatch, caplog, name, value
):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with HttpReceiver() as receiver, OtlpReporter(registry, receiver.endpoint):
        registry.counter("c").inc()
    assert len(receiver.points("inlong.c")) == 1
    assert caplog.messages[0].startswith(f"OTEL_EXPORTER_OTLP_{name}: ")


def test_a_timeout_of_zero_is_no_limit(registry, source, receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
    exporter(registry, receiver).start().close()
    assert (len(receiver.points("inlong.numRecordsIn")), caplog.text) == (1, "")


def test_the_standard_variable_chooses_exponential_histograms(
    registry, source, receiver, monkeypatch
):
    variable = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
    monkeypatch.setenv(variable, "base2_exponential_bucket_histogram")
    with exporter(registry, receiver):
        for milliseconds in (0, 1, 1.1, 1.3):
            source.record_deserialize_delay(milliseconds)
    (times,) = receiver.points("inlong.deserializeTime")
    assert (times.count, times.zero_count, times.scale, times.max) == (4, 1, 2, 1.3)
    assert (times.positive.offset, list(times.positive.bucket_counts)) == (-1, [1, 1, 1])


def test_rejected_points_are_a_failure_and_are_not_sent_again(registry, source, receiver, caplog):
    rejected = {"rejected_data_points": 3, "error_message": "too\nold"}
    receiver.answer = ExportMetricsServiceResponse(partial_success=rejected).SerializeToString()
    with exporter(registry, receiver) as reporter:
        pass
    assert (reporter.failures, len(receiver.asked_at)) == (1, 1)
    assert re.search("3 are lost .too.+old", caplog.messages[0])


def test_a_bad_request_is_never_sent_again(registry, source, receiver, caplog):
    reporter = exporter(registry, receiver, temporality="delta")
    receiver.next_statuses.append(400)
    for rows in (2, 3):
        with reporter:
            source.output_metrics(rows, 0)
    assert [point.as_int for point in receiver.points("inlong.numRecordsIn")] == [3]
    assert "numRecordsIn +2" in caplog.text


def test_the_receivers_pause_is_kept(registry, source, receiver):
    receiver.retry_delay = 1
    receiver.next_statuses.append(429)
    exporter(registry, receiver).start().close()
    first, second = receiver.asked_at
    assert second - first >= 1
    assert receiver.points("inlong.numRecordsIn")


@pytest.mark.parametrize(("status", "followed"), [(307, 1), (308, 1), (301, 0), (302, 0)])
def test_a_redirect_keeps_the_body_or_is_a_failure(registry, source, status, followed):
    with HttpReceiver() as first, HttpReceiver() as second:
        first.status, first.answer_headers = status, {"Location": second.endpoint}
        with exporter(registry, first, headers={"x-key": "secret"}) as reporter:
            pass
    assert (len(second.points("inlong.numRecordsIn")), reporter.failures) == (
        followed,
        1 - followed,
    )
    assert not any("x-key" in headers for headers in second.headers)


def test_batch_size_is_the_most_points_in_a_request(registry, receiver):
    for number in range(25):
        registry.add_group("key", number).counter("c").inc()
    with exporter(registry, receiver, batch_size=10, keep=lambda sample: sample.spec.name == "c"):
        pass
    assert [len(metric.sum.data_points) for metric in receiver.metrics("inlong.c")] == [10, 10, 5]


def test_a_default_prometheus_3_stores_what_the_defaults_send(tmp_path):
    registry = MetricRegistry()
    with prometheus(tmp_path, version_3=True) as server:
        with OtlpReporter(registry, f"{server.url}/api/v1/otlp/v1/metrics") as reporter:
            source = SourceExactlyMetric(option(), registry)
            source.output_metrics(2, 20)
            source.record_deserialize_delay(3)
        assert reporter.failures == 0
        eventually(lambda: server.value('inlong_numRecordsIn_total{nodeId="n"}') == 2)
        assert (
            server.value("histogram_quantile(1, inlong_deserializeTime_milliseconds_bucket)") == 4
        )


def test_attaching_to_a_meter_provider(registry, source):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    attachment = attach_meter_provider(registry, provider)

    def collected():
        data = reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        return {m.name: m.data.data_points[0] for scope in scopes for m in scope.metrics}

    for count in (1, 2):
        source.output_metrics(1, 0)
        source.record_deserialize_delay(8)
        source.group.counter(f"addedLater{count}").inc()
        points = collected()
        assert (points["inlong.numRecordsIn"].value, points["inlong.numRecordsIn"].attributes) == (
            count,
            NODE,
        )
        assert points["inlong.numRecordsIn.exact"].value == 100 + count
        assert points[f"inlong.addedLater{count}"].value == 1
        assert (
            points["inlong.deserializeTime.count"].value,
            points["inlong.deserializeTime.p99"].value,
        ) == (count, 8)
    attachment.close()
    assert not collected()
    provider.shutdown()
