import json
import re

import pytest

from inlong_metrics import CdcExactlyMetric, MetricRegistry, MetricState, RowKind, SinkExactlyMetric
from inlong_metrics._connector import catalog
from inlong_metrics.integrations.process import ProcessMetrics
from inlong_metrics.reporters import OtlpReporter, PrometheusReporter
from tests.support.dashboards import queries
from tests.support.helpers import eventually, option
from tests.support.prometheus import prometheus

ROWS = [
    "Overview",
    "Latency",
    "Errors",
    "Checkpoints",
    "I/O",
    "CDC",
    "Kafka",
    "Paimon",
    "State",
    "Python process and Flink",
]
# Where the adapters register their metrics; their own tests check these paths.
PLACES = {
    "commitsSucceeded commitsFailed": [("KafkaSourceReader", None)],
    "records-lag": [("KafkaSourceReader", None), ("topic", "t"), ("partition", "0")],
    " ".join(spec.name for spec in catalog.SECTIONS["Kafka"][6:]): [("KafkaConsumer", None)],
    "numWriters usedWriteBufferSizeByte": [("paimon", None), ("table", "t"), ("writeBuffer", None)],
    " ".join(spec.name for spec in catalog.SECTIONS["Paimon"][2:]): [
        ("paimon", None),
        ("table", "t"),
        ("commit", None),
    ],
    " ".join(spec.name for spec in catalog.SECTIONS["Keyed state"]): [("state_name", "s")],
    "auditBacklogRows": [],
}


def everything(registry, state):
    cdc, sink = (
        CdcExactlyMetric(option(), registry, state),
        SinkExactlyMetric(option("out"), registry),
    )
    cdc.table("db", "t", "schema").output_metrics(1, 1, kind=RowKind.INSERT)
    cdc.record_watermark(1_700_000_000_000)
    cdc.set_pending(1)
    cdc.wrap_transform(len)
    with cdc.snapshot(1):
        sink.wrap_write(len)
    cdc.notify_checkpoint_complete(1, 10)
    sink.table("db", "t").invoke(1, 1)
    sink.topic("t").invoke(1, 1)
    for names, path in PLACES.items():
        group = cdc.group
        for key, value in path:
            group = group.add_group(key, value)
        for name in names.split():
            spec = catalog.SPECS[name]
            getattr(group, spec.kind.value)(name, unit=spec.unit)
    return cdc, sink


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_every_query_finds_data_in_a_real_prometheus_and_a_restore_is_no_spike(
    command, tmp_path, naming
):
    dashboard = json.loads(command("dashboard", "--naming", naming)[1])
    assert [panel["title"] for panel in dashboard["panels"] if panel["type"] == "row"] == ROWS
    registry = MetricRegistry()
    nodes, process = everything(registry, None), ProcessMetrics(registry)
    with (
        PrometheusReporter(registry, 0, naming=naming) as reporter,
        prometheus(tmp_path, reporter.port) as server,
    ):
        for _, title, query in queries(dashboard):
            if re.search("JVM|Watermarks|State size", title):
                server.query(query)  # The tests on real Flink see that these find data.
            else:
                eventually(lambda query=query: server.value(f"count({query})") > 0, 30)
        for variable in dashboard["templating"]["list"][1:]:
            selector = re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1]
            assert len(server.query(re.sub(r"\$\{\w+:regex\}", ".*", selector))) == 4
        assert not server.query(next(queries(dashboard, group="other"))[2])

        for node in nodes:
            node.close()
        everything(registry, MetricState({(): {"numRecordsIn": 10**9, "dirtyRecordsOut": 10**9}}))
        by_title = {}
        for _, title, query in queries(dashboard):
            by_title.setdefault(title, query)
        eventually(lambda: server.value(by_title["Records, restored state included"]) == 10**9 + 1)
        scraped = server.value("timestamp(up)")
        eventually(lambda: server.value("timestamp(up)") > scraped)
        assert server.value(by_title["Records per second"]) < 1
        assert server.value(f"max({by_title['Dirty records per second']}) or vector(0)") < 1
    process.close()


def test_every_query_finds_data_that_came_through_otlp(command, tmp_path):
    registry = MetricRegistry()
    _nodes, process = everything(registry, None), ProcessMetrics(registry)
    with (
        prometheus(tmp_path, version_3=True) as server,
        OtlpReporter(registry, f"{server.url}/api/v1/otlp/v1/metrics", 0.2),
    ):
        for _, title, query in queries(json.loads(command("dashboard")[1])):
            if not re.search("JVM|Watermarks|State size", title):
                eventually(lambda query=query: server.value(f"count({query})") > 0)
    process.close()


def test_grafanas_own_models_know_every_field(command):
    models = pytest.importorskip("grafana_foundation_sdk.models.dashboard")
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins

    register_default_plugins()
    ours = json.loads(command("dashboard")[1])
    theirs = json.loads(JSONEncoder().encode(models.Dashboard.from_json(ours)))

    def check(given, kept, path):
        if isinstance(given, dict):
            for key, value in given.items():
                assert key in kept, f"Grafana has no {path}.{key}"
                check(value, kept[key], f"{path}.{key}")
        elif isinstance(given, list):
            for item, other in zip(given, kept, strict=True):
                check(item, other, path)
        else:
            assert given == kept, path

    check(ours, theirs, "dashboard")
    cells = [
        (place["x"] + x, place["y"] + y)
        for place in (panel["gridPos"] for panel in ours["panels"])
        for x in range(place["w"])
        for y in range(place["h"])
    ]
    assert len(cells) == len(set(cells))
