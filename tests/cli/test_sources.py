"""Whatever the source, each node is seen once."""

import gzip
import json
import time

import pytest

from inlong_metrics import MetricOption, MetricRegistry, SinkExactlyMetric, SourceExactlyMetric
from inlong_metrics._cli.sources.rest import Rest
from inlong_metrics.reporters import OtlpReporter, PrometheusReporter
from inlong_metrics.reporters._log import format_report
from tests.cli.reports import OPERATOR, java_report
from tests.support.helpers import NODE, eventually, free_port, option, scrape
from tests.support.prometheus import prometheus

FLINK = "flink_taskmanager_job_task_operator_groupId_streamId_nodeId_"


@pytest.fixture
def counts(command):
    def read(*sources):
        status, output, errors = command("top", "--json", *sources)
        assert status == 0, errors
        rows = json.loads(output)
        return [
            (r["labels"], r["metrics"].get("numRecordsIn", r["metrics"].get("numRecordsOut")))
            for r in rows
        ]

    return read


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (
            'subtask_index="0",task_attempt_num="1",tm_id="a"',
            'subtask_index="0",task_attempt_num="0",tm_id="b"',
            [1],
        ),
        ('subtask_index="0",job_id="a"', 'subtask_index="0",job_id="b"', [1, 2]),
        ('subtask_index="0",operator_id="a"', 'subtask_index="0",operator_id="b"', [1, 2]),
        ('subtask_index="0",instance="a"', 'subtask_index="0",instance="b"', [1, 2]),
        (
            'task_attempt_id="a",task_attempt_num="1"',
            'task_attempt_id="b",task_attempt_num="0"',
            [1, 2],
        ),
    ],
)
def test_series_that_differ_only_in_flinks_labels(counts, tmp_path, first, second, expected):
    own = 'groupId="g",streamId="s",nodeId="n",job_name="j",operator_name="o"'
    lines = [
        f"{FLINK}numRecordsIn{{{own},{more}}} {n}\n" for n, more in enumerate([first, second], 1)
    ]
    (tmp_path / "page").write_text("".join(lines))
    assert counts(tmp_path / "page") == [(NODE, count) for count in expected]


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_a_saved_page_with_a_users_label_host(counts, registry, tmp_path, naming):
    SinkExactlyMetric(option(), registry)
    for count, host in enumerate("ab", 1):
        SinkExactlyMetric(option(f"n&host={host}"), registry).invoke(count, 0)
    with PrometheusReporter(registry, 0, naming=naming) as reporter:
        page = scrape(reporter.port)
    (tmp_path / "page").write_text(page)
    (tmp_path / "page.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + page.replace("\n", "\r\n").encode())
    )
    expected = [(NODE, 0), (NODE | {"host": "a"}, 1), (NODE | {"host": "b"}, 2)]
    assert counts(tmp_path / "page") == counts(tmp_path / "page.gz") == expected


def test_a_gzipped_log(counts, command, tmp_path):
    (tmp_path / "log").write_bytes(packed := gzip.compress(java_report(5).encode()))
    assert counts(tmp_path / "log") == [(NODE, 5)]
    (tmp_path / "log").write_bytes(packed[:-20])
    assert "damaged or cut off" in command("top", tmp_path / "log")[2]


@pytest.mark.parametrize("scope", ["flink.operator", "flink.operator.3", "10.0.0.5.job.op.1", "op"])
def test_logs_under_other_scope_formats(counts, tmp_path, scope):
    (tmp_path / "log").write_text(
        java_report(5).replace(OPERATOR, scope).replace("Id.n.", "Id.jobmanager.")
    )
    assert counts(tmp_path / "log") == [(NODE | {"nodeId": "jobmanager"}, 5)]


def test_nodes_that_a_log_cannot_tell_apart_are_refused_by_name(command, registry, tmp_path):
    for node in ("a.b", "a_b"):
        SinkExactlyMetric(option(node), registry)
    (tmp_path / "log").write_text(format_report(registry.read()))
    status, _, errors = command("top", tmp_path / "log")
    assert (status, "several nodes are logged as groupId.g.streamId.s.nodeId.a_b" in errors) == (
        2,
        True,
    )


def test_a_port_range_and_a_dead_address_among_several(counts, command, registry):
    SinkExactlyMetric(option(), registry).invoke(3, 0)
    first, middle, last = free_port(), free_port(), free_port()
    with PrometheusReporter(registry, first), PrometheusReporter(registry, last):
        assert counts(f"127.0.0.1:{first}-{last}") == [(NODE, 3)] * 2
        assert command("top", f":{first}-{last}")[2] == ""
        status, output, errors = command("top", f":{middle}", f":{last}")
        assert (status, "g/s/n" in output, "cannot be reached" in errors) == (0, True, True)
    assert "no port of" in command("top", f":{first}-{last}")[2]


def test_one_request_tells_that_an_address_is_a_reporter(counts, registry):
    SinkExactlyMetric(option(), registry).invoke(3, 0)
    scrapes = []
    registry.gauge("scrapes", lambda: scrapes.append(None))
    with PrometheusReporter(registry, 0) as reporter:
        assert (counts(f":{reporter.port}"), len(scrapes)) == ([(NODE, 3)], 2)


def test_a_prometheus_server_that_was_fed_through_otlp(command, tmp_path):
    registry = MetricRegistry()
    source = SourceExactlyMetric(MetricOption.parse("groupId=g&streamId=s&nodeId=n"), registry)
    with prometheus(tmp_path, version_3=True) as server:
        with OtlpReporter(registry, f"{server.url}/api/v1/otlp/v1/metrics"):
            source.output_metrics(2, 20, time.time() * 1000 - 9000)
            source.record_deserialize_delay(4)
        (row,) = eventually(lambda: json.loads(command("top", "--json", server.url)[1] or "[]"))
    metrics = row["metrics"]
    assert (row["labels"], metrics["numRecordsIn"], metrics["numBytesIn"]) == (NODE, 2, 20)
    assert (
        round(metrics["currentEmitEventTimeLag"], -3),
        round(metrics["deserializeTime_p99"]),
    ) == (9000, 4)


def test_long_ids_keep_requests_within_flinks_limit():
    asked = []
    identifiers = [f"0.o.groupId.{'订' * 200}.metric{number}" for number in range(9)]
    list(Rest(lambda path: asked.append(path) or [], "")._values("/jobs/x", identifiers))
    assert (max(map(len, asked)) < 3900, sum(path.count("metric") for path in asked)) == (True, 9)
