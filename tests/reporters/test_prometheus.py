import socket
import subprocess
import time
import urllib.error
from contextlib import ExitStack

import prometheus_client
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.openmetrics import exposition, parser
from prometheus_client.parser import text_string_to_metric_families

from inlong_metrics import (
    CdcExactlyMetric,
    ManualClock,
    MetricConfigError,
    MetricOption,
    MetricRegistry,
    MetricState,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from inlong_metrics._core.groups import group_of
from inlong_metrics.reporters import PrometheusCollector, PrometheusReporter, PushgatewayReporter
from inlong_metrics.reporters._families import Families
from inlong_metrics.reporters._page import Page
from inlong_metrics.reporters._service import _running
from tests.support.helpers import (
    NODE,
    eventually,
    fetch,
    free_port,
    option,
    program,
    scrape,
    series,
    total,
)
from tests.support.prometheus import prometheus, pushgateway

LABELS = '{groupId="g",nodeId="n",streamId="s"}'


def page(registry, naming="inlong"):
    return prometheus_client.generate_latest(PrometheusCollector(registry, naming)).decode()


@pytest.fixture
def restored(registry):
    cdc = CdcExactlyMetric(option(), registry, MetricState({(): {"numRecordsIn": 100}}))
    cdc.table("db", 'a."b\\\n订').output_metrics(2, 20)
    cdc.record_deserialize_delay(1)
    return cdc


def test_inlong_naming(registry, restored):
    text = page(registry)
    for lines in (
        "# HELP inlong_numRecordsIn_total Records read.\n# TYPE inlong_numRecordsIn_total counter\n"
        f"inlong_numRecordsIn_total{LABELS} 2.0\n",
        f"# TYPE inlong_numRecordsIn_exact gauge\ninlong_numRecordsIn_exact{LABELS} 102.0\n",
        "# TYPE inlong_deserializeTime histogram\n",
        f"inlong_deserializeTime_sum{LABELS} 1.0\n",
    ):
        assert lines in text
    assert "_created" not in text
    assert total(text, "inlong_database_table_numRecordsIn_total", table='a."b\\\n订') == 2
    buckets = {s.labels["le"]: s.value for s in series(text, "inlong_deserializeTime_bucket")}
    assert (len(buckets), buckets["0.5"], buckets["1.0"], buckets["+Inf"]) == (32, 0, 1, 1)


def test_flink_naming(registry, restored):
    text = page(registry, "flink")
    scope = "taskmanager_job_task_operator_groupId_streamId_nodeId"
    name = f"flink_{scope}_numRecordsIn"
    assert (
        f"# HELP {name} numRecordsIn (scope: {scope})\n# TYPE {name} gauge\n{name}{LABELS} 102.0\n"
    ) in text
    assert total(text, f"flink_{scope}_database_table_numRecordsIn", table='a."b\\\n订') == 2
    assert total(text, f"flink_{scope}_deserializeTime", quantile="0.999") == 1
    assert not any(suffix in text for suffix in ("_total", "_created", "_sum", " counter\n"))


def test_groups_above_a_node_only_add_labels(registry):
    SourceExactlyMetric(option(), registry.add_group("subtask", 3)).output_metrics(1, 1)
    assert series(page(registry), "inlong_numRecordsIn_total")[0].labels == {**NODE, "subtask": "3"}


def test_a_name_keeps_its_owner_when_a_clash_comes_later(registry):
    collector = PrometheusCollector(registry)
    registry.gauge("x_total").set(5)
    list(collector.collect())
    registry.counter("x").inc()
    text = prometheus_client.generate_latest(collector).decode()
    assert (total(text, "inlong_x_total"), total(text, "inlong_x_counter_total")) == (5, 1)


AWKWARD = st.sampled_from(
    [
        "x",
        "x_total",
        "x_count",
        "x_created",
        "x_exact",
        "x.y",
        "x_y",
        "le",
        "quantile",
        "1",
        "__name__",
        "组",
        "",
        "\ud800",
    ]
)
METRICS = st.lists(
    st.tuples(
        st.lists(st.tuples(AWKWARD.filter(bool), st.none() | AWKWARD), max_size=2),
        st.sampled_from(["counter", "gauge", "meter", "histogram"]),
        AWKWARD.filter(bool),
    ),
    max_size=12,
    unique_by=lambda metric: (tuple(metric[0]), metric[2]),
)


@given(METRICS, st.sampled_from(["inlong", "flink"]), st.booleans())
def test_no_clash_of_names_or_labels_spoils_a_scrape(metrics, naming, in_node):
    registry = MetricRegistry(clock=ManualClock())
    top = (
        group_of(registry.branch.tree.node(registry.branch, (("a", "b"),))) if in_node else registry
    )
    for path, kind, name in metrics:
        group = top
        for step in path:
            group = group.add_group(*step)
        getattr(group, kind)(name)
    text = exposition.generate_latest(PrometheusCollector(registry, naming)).decode()
    found = [s for family in parser.text_string_to_metric_families(text) for s in family.samples]
    identities = {(s.name, frozenset(p for p in s.labels.items() if p[1])) for s in found}
    assert (
        len(identities) == len(found) == sum(not line.startswith("#") for line in text.splitlines())
    )
    assert len(found) >= len(metrics)


def test_promtool_parses_awkward_labels(registry):
    SourceExactlyMetric(MetricOption.parse('组=订"单&le=1&1-a=\\&__b=\ud800'), registry)
    done = subprocess.run(
        [program("promtool"), "check", "metrics"],
        input=page(registry),
        text=True,
        capture_output=True,
    )
    assert done.returncode == 3, done.stderr  # Parsed; it only dislikes InLong's camel case.


def test_collector_joins_an_existing_registry(registry, restored):
    theirs = prometheus_client.CollectorRegistry(auto_describe=True)
    prometheus_client.Counter("own", "", registry=theirs).inc()
    theirs.register(PrometheusCollector(registry, labels={"zone": "a"}))
    assert theirs.get_sample_value("own_total") == 1
    assert theirs.get_sample_value("inlong_numRecordsIn_total", {**NODE, "zone": "a"}) == 2


def test_a_range_skips_busy_ports_and_exhaustion_is_reported(registry):
    with PrometheusReporter(registry, port=0) as first:
        spare = free_port()
        with PrometheusReporter(registry, port=f"{first.port}-{first.port}, {spare}") as second:
            assert second.port == spare
            with pytest.raises(OSError, match=f"no free port in {first.port},{spare}"):
                PrometheusReporter(registry, port=f"{first.port},{spare}").start()
            assert len(series(scrape(spare), "inlong_reporterFailures_total")) == 2
    with PrometheusReporter(registry, port=spare) as again:
        assert scrape(again.port)


@pytest.mark.parametrize(
    "keys", [{"port": p} for p in ("9260-9249", "x", 70000, "", -1)] + [{"naming": "x"}]
)
def test_bad_arguments(registry, keys):
    with pytest.raises(MetricConfigError, match=f"^{next(iter(keys))}: "):
        PrometheusReporter(registry, **keys)


def test_slow_and_abandoned_connections_block_no_scrape(registry, restored, capfd):
    with ExitStack() as stack:
        reporter = stack.enter_context(PrometheusReporter(registry, port=0))
        for number in range(200):
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", reporter.port)))
            slow.sendall(b"GET /metrics HTTP/1.1\r\n" + b"\r\n" * (number % 20 == 0))
            if number % 40 == 0:
                slow.close()
        assert total(scrape(reporter.port), "inlong_numRecordsIn_total") == 2
        assert len(_running[reporter].work._connections) <= 128
        start = time.monotonic()
        reporter.close()
        assert time.monotonic() - start < 2
    assert not capfd.readouterr().err


def test_a_failed_collection_is_an_error_and_is_counted(registry):
    with PrometheusReporter(registry, port=0, keep=lambda _: 1 / 0) as reporter:
        with pytest.raises(urllib.error.HTTPError, match="500"):
            scrape(reporter.port)
        assert reporter.failures == 1


def test_promql_on_a_real_server_across_a_restore(tmp_path):
    registry = MetricRegistry()
    source = SourceExactlyMetric(option(), registry, MetricState({(): {"numRecordsIn": 10**6}}))
    with (
        PrometheusReporter(registry, port=0) as reporter,
        prometheus(tmp_path, reporter.port) as server,
    ):

        def settles(expression, value):
            eventually(lambda: server.value(expression) == value, timeout=40)

        settles("inlong_numRecordsIn_total", 0)
        for milliseconds in range(1, 1001):
            source.output_metrics(1, 10)
            source.record_deserialize_delay(milliseconds)
        settles("sum(inlong_numBytesIn_total)", 10_000)
        for q in (0.5, 0.99):
            estimate = server.value(f"histogram_quantile({q}, inlong_deserializeTime_bucket)")
            assert estimate == pytest.approx(1000 * q, rel=0.03)

        source.close()
        source = SourceExactlyMetric(option(), registry, source.state())
        settles("inlong_numRecordsIn_total", 0)
        source.output_metrics(500, 0)
        settles("inlong_numRecordsIn_exact", 1_001_500)
        # Prometheus extrapolates from the first and last scrapes, less and less as more come.
        increase = "increase(inlong_numRecordsIn_total[5m])"
        eventually(lambda: server.value(increase) == pytest.approx(1500, rel=0.1))


def test_a_real_pushgateway_keeps_last_values_and_processes_apart(registry, restored):
    with pushgateway() as port:
        url = f"127.0.0.1:{port}"
        with PushgatewayReporter(registry, url, "a/job", 0.02) as reporter:
            restored.close()
            pushes = set()

            def pushed_several_times():
                pushes.add(total(scrape(port), "push_time_seconds"))
                return len(pushes) > 3

            eventually(pushed_several_times)
        with PushgatewayReporter(MetricRegistry(), url, "a/job", grouping_key={"shard": "2"}):
            pass
        with PushgatewayReporter(registry, url, "gone", delete_on_close=True):
            pass
        text = scrape(port)
    assert reporter.failures == 0
    assert total(text, "inlong_numRecordsIn_exact", job="a/job", **NODE) == 102
    assert total(text, "inlong_deserializeTime_count") == 1
    assert len(series(text, "push_time_seconds", job="a/job")) == 2
    assert 'job="gone"' not in text


def test_brief_sources_add_up_at_the_pushgateway_beside_an_open_sink(registry):
    sink = SinkExactlyMetric(option("out"), registry)
    with pushgateway() as port:
        with PushgatewayReporter(registry, f"127.0.0.1:{port}", interval=0.02):
            for files in (1, 2, 3):
                with SourceExactlyMetric(option(), registry) as source:
                    source.output_metrics(10, 0)
                sink.invoke(10, 0)
                eventually(
                    lambda n=files: total(scrape(port), "inlong_numRecordsIn_total") == 10 * n
                )
                assert series(scrape(port), "inlong_numRecordsOut_total")
        text = scrape(port)
    assert (
        total(text, "inlong_numRecordsIn_total") == total(text, "inlong_numRecordsOut_total") == 30
    )


def test_labels_that_the_pushgateway_would_refuse_are_delivered(registry):
    for job in "ab":
        registry.add_group("job", job).counter("c").inc()
    with pushgateway() as port:
        with PushgatewayReporter(
            registry, f"127.0.0.1:{port}", grouping_key={"k8s.pod": "p/0"}
        ) as reporter:
            pass
        found = series(scrape(port), "inlong_c_total", k8s_pod="p/0", job="inlong")
    assert (len(found), reporter.failures) == (2, 0)


def test_a_scrape_may_ask_for_names(registry, restored):
    with PrometheusReporter(registry, port=0) as reporter:
        query = "name[]=inlong_numRecordsIn_total&name[]=inlong_deserializeTime_count"
        text = fetch(f"http://127.0.0.1:{reporter.port}/metrics?{query}")
    assert sorted((line for line in text.splitlines() if line[0] != "#"), reverse=True) == [
        f"inlong_numRecordsIn_total{LABELS} 2.0",
        f"inlong_deserializeTime_count{LABELS} 1.0",
    ]


@given(
    st.lists(st.tuples(st.text(min_size=1, max_size=4) | st.just("%d\\"), st.floats()), max_size=4),
    st.sampled_from(["inlong", "flink"]),
)
def test_each_page_says_what_prometheus_client_would(changes, naming):
    registry = MetricRegistry(clock=ManualClock())
    ours, collector = Page(Families(naming, None)), PrometheusCollector(registry, naming)

    def parsed(data):
        families = text_string_to_metric_families(data.decode())
        return [
            (
                f.name,
                f.type,
                f.documentation,
                [(s.name, s.labels, repr(float(s.value))) for s in f.samples],
            )
            for f in families
        ]

    for text, number in changes:
        group = registry.add_group("k", text)
        group.gauge("g", help=f"<{text}>").set(number)
        group.counter("c").inc(len(text))
        group.histogram("h").update(len(text))
        for _ in range(2):
            group.counter("c").inc()
            assert parsed(ours.of(registry.read().samples)) == parsed(
                prometheus_client.generate_latest(collector)
            )
