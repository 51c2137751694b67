import json
import os
import socket

import pytest

from inlong_metrics import MetricConfigError, SourceExactlyMetric
from inlong_metrics.reporters import LogReporter, start_reporters
from inlong_metrics.reporters._factories import parse_filters
from tests.support.helpers import free_port, option, scrape, total
from tests.support.receivers import GrpcReceiver, HttpReceiver, attributes

SLF4J = "org.apache.flink.metrics.slf4j.Slf4jReporter"
PROMETHEUS = "org.apache.flink.metrics.prometheus.PrometheusReporterFactory"
PUSHGATEWAY = "org.apache.flink.metrics.prometheus.PrometheusPushGatewayReporterFactory"
OTEL = "org.apache.flink.metrics.otel.OpenTelemetryMetricReporterFactory"
TWO_LINES = f"metrics.reporter.slf4j.class: {SLF4J}\nmetrics.reporter.slf4j.interval: 60 SECONDS\n"


def section(name, **settings):
    return {f"metrics.reporter.{name}.{key.replace('_', '.')}": v for key, v in settings.items()}


@pytest.mark.parametrize(
    "text",
    [
        TWO_LINES,
        "\ufeff" + TWO_LINES.replace("\n", "  # why\r\n"),
        "# notes\nenv.java.opts: -Da=b: *c\n\n" + TWO_LINES.replace("metrics.r", "  metrics.r"),
        TWO_LINES.replace("60 SECONDS", "'60 SECONDS'")
        + "metrics.reporter.slf4j.filter.includes: *:num*\n",
        f"env:\n  java: {{}}\nmetrics:\n  reporter:\n    slf4j:\n      factory.class: {SLF4J}Factory\n      interval: 60000\n",
        f"metrics.reporter.slf4j:\n  class: {SLF4J}\n  interval: 1 min\n  filter:\n    includes:\n      - '*:num*'\n",
        "---\njobmanager:\n  rpc:\n    port: 6123\n" + TWO_LINES,
        json.dumps(section("slf4j", **{"class": SLF4J, "interval": "PT1M"})),
    ],
    ids=range(8),
)
def test_files_as_users_have_them(registry, tmp_path, caplog, text):
    (tmp_path / "config.yaml").write_bytes(text.encode())
    with start_reporters(registry, tmp_path) as started:
        registry.counter("numbers").inc(3)
        assert (type(started["slf4j"]), started["slf4j"].interval) == (LogReporter, 60)
    assert "numbers: 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (TWO_LINES.encode("utf-16"), "not UTF-8"),
        (
            b"metrics.reporter.a.password=hunter2",
            "'key: value' on the line of 'metrics.reporter.a.password'",
        ),
        (b"metrics:\n  a: b\n\tpassword: hunter2", "not valid YAML at line 3"),
        (b"metrics: &a\n  b: *a", "not valid YAML"),
        (b"metrics: " + b"{a: " * 30 + b"}" * 30, "nests over"),
        (b"#" * 2**21, "over the limit"),
    ],
    ids=range(7),
)
def test_bad_files(registry, tmp_path, content, message):
    if content:
        (tmp_path / "flink-conf.yaml").write_bytes(content)
    with pytest.raises(MetricConfigError, match=message) as raised:
        start_reporters(registry, tmp_path / "flink-conf.yaml")
    assert "hunter2" not in str(raised.value)


def test_every_class_of_flinks(registry):
    SourceExactlyMetric(option(), registry).output_metrics(3, 0)
    with HttpReceiver() as gateway, HttpReceiver() as http, GrpcReceiver() as grpc:
        config = {
            **section("p", factory_class=PROMETHEUS, port=0, scope_variables_additional="zone:a"),
            **section(
                "g",
                factory_class=PUSHGATEWAY,
                hostUrl=gateway.url,
                jobName="j",
                groupingKey="k=v",
                randomJobNameSuffix=False,
            ),
            **section(
                "h",
                factory_class=OTEL,
                exporter_endpoint=http.url,
                exporter_protocol="HTTP",
                service_name="etl",
            ),
            **section("o", factory_class=OTEL, exporter_endpoint=grpc.url, exporter_timeout="5s"),
            **section("jmx", factory_class="org.apache.flink.metrics.jmx.JMXReporterFactory"),
            "metrics.reporters": "p, g,h,o",
        }
        with start_reporters(registry, config) as started:
            assert total(scrape(started["p"].port), "inlong_numRecordsIn_total", zone="a") == 3
    assert (gateway.paths, http.paths) == (["/metrics/job/j/k/v"], ["/v1/metrics"])
    assert attributes(http.requests()[0].resource_metrics[0].resource)["service.name"] == "etl"
    assert grpc.points("inlong.numRecordsIn")[0].as_int == 3


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"factory.class": PROMETHEUS.replace("sReporter", "sReportr")}, "factory.class"),
        ({"factory.clas": SLF4J}, "factory.clas"),
        ({"class": OTEL, "batch.size": "many"}, r"batch\.size"),
        ({"class": SLF4J, "interval": "2 mins"}, "interval"),
        ({"class": SLF4J, "intervall": "2 s"}, "intervall"),
        ({"class": SLF4J, "filter.excludes": "*:*:countr"}, "filter.excludes"),
        ({"class": PROMETHEUS, "port": "9-1"}, "port"),
        ({"class": PUSHGATEWAY}, "hostUrl"),
        ({"class": OTEL, "exporter.protocol": "udp"}, "exporter.protocol"),
    ],
)
def test_a_bad_setting_names_itself_and_nothing_starts(registry, caplog, settings, key):
    config = section("good", **{"class": SLF4J}) | section("bad", **settings)
    with pytest.raises(MetricConfigError, match=rf"^metrics\.reporter\.bad\.{key}: "):
        start_reporters(registry, config)
    assert not registry.read().samples
    assert not caplog.records


def test_what_only_the_jvm_can_use_is_passed_over_in_one_line(registry, caplog):
    with HttpReceiver() as receiver:
        config = {
            **section("p", factory_class=PROMETHEUS, port=0, allowList="num"),
            **section(
                "jmx", factory_class="org.apache.flink.metrics.jmx.JMXReporterFactory", port=1
            ),
            **section(
                "dog",
                factory_class="org.apache.flink.metrics.datadog.DatadogHttpReporterFactory",
                apikey="hunter2",
            ),
            **section("own", factory_class="com.example.Slf4jReporter"),
            **section(
                "o",
                factory_class=OTEL,
                exporter_endpoint=receiver.url,
                exporter_protocol="HTTP",
                exporter_timeout=0,
                batch_size=2,
            ),
            "metrics.reporter.o.export-completion-timeout-millis": 5,
        }
        with start_reporters(registry, config) as started:
            assert list(started) == ["p", "o"]
    (line,) = caplog.messages
    assert line.endswith(
        "p.allowList, jmx (JMXReporter), dog (DatadogHttpReporter), own (Slf4jReporter), "
        "o.export-completion-timeout-millis"
    )
    assert len(receiver.bodies) > 1


@pytest.mark.parametrize(
    "lines",
    [
        "metrics.reporter.p.scope.variables.additional.env: prod 1\n",
        'metrics.reporter.p.scope.variables.additional: "{env: prod 1}"\n',
        "metrics.reporter.p.scope.variables.additional: env:prod\n  1\n",
        "metrics:\n  reporter.p.scope.variables.additional:\n    env: prod 1\n",
    ],
)
def test_labels_as_flink_2_reads_them_and_from_the_newer_file(registry, tmp_path, lines):
    (tmp_path / "flink-conf.yaml").write_text(TWO_LINES)
    (tmp_path / "config.yaml").write_text(
        f"metrics.reporter.p.factory.class: {PROMETHEUS}\nmetrics.reporter.p.port: 0\n{lines}"
    )
    registry.counter("c").inc()
    with start_reporters(registry, tmp_path) as started:
        assert total(scrape(started["p"].port), "inlong_c_total", env="prod 1") == 1


def test_a_random_job_name_keeps_processes_apart_under_one_instance(registry):
    with HttpReceiver() as gateway:
        config = section(
            "g", factory_class=PUSHGATEWAY, hostUrl=gateway.url, groupingKey="instance=a"
        )
        start_reporters(registry, config).close()
    assert gateway.paths == [
        f"/metrics/job/inlong/instance/a/process/{socket.gethostname()}%3A{os.getpid()}"
    ]


def test_a_busy_port_stops_those_that_had_started(registry):
    port = free_port()
    config = section("a", factory_class=PROMETHEUS, port=port) | section(
        "b", factory_class=PROMETHEUS, port=port
    )
    with pytest.raises(OSError, match=r"metrics\.reporter\.b: no free port"):
        start_reporters(registry, config)
    socket.create_server(("127.0.0.1", port)).close()
    assert not registry.read().samples


@pytest.mark.parametrize(
    ("includes", "excludes", "kept"),
    [
        ("*:numRecords*:counter", "*:*Meter;*:*Errors", {"numRecordsIn"}),
        (["*.operator.*.nodeId:num*In", "own"], None, {"numRecordsIn", "numBytesIn", "hits"}),
        (None, "*nodeId", {"hits"}),
        ("*:hits,deserialize*:histogram,Counter", "", {"hits", "deserializeTime"}),
    ],
)
def test_filters(registry, includes, excludes, kept):
    SourceExactlyMetric(option(), registry)
    registry.add_group("own").counter("hits")
    keep = parse_filters(includes, excludes)
    assert {sample.spec.name for sample in filter(keep, registry.read().samples)} == kept


def test_a_third_party_reporter_plugs_in(registry, tmp_path, monkeypatch):
    (tmp_path / "counting_plugin.py").write_text(
        "class Reporter:\n"
        "    def __init__(self, settings): self.file = open(settings['path'], 'w')\n"
        "    def report(self, reading): print(reading.samples[0].value, file=self.file)\n"
        "    def close(self): self.file.close()\n"
    )
    metadata = tmp_path / "counting_plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: counting-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[inlong_metrics.reporters]\ncounting = counting_plugin:Reporter\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with start_reporters(registry, section("c", factory_class="counting", path=tmp_path / "out")):
        registry.counter("c").inc(6)
    assert (tmp_path / "out").read_text() == "6\n"


def test_a_configuration_without_reporters_says_so(registry, caplog):
    assert start_reporters(registry, {"parallelism.default": 2}) == {}
    assert "No reporter is started" in caplog.text
