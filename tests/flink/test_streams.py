"""Java sources and sinks of the DataStream API."""

import json
import socket
import time
from operator import attrgetter

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Duration, Encoder, SimpleStringSchema, Types, WatermarkStrategy
from pyflink.datastream import SinkFunction, SourceFunction
from pyflink.datastream.connectors.file_system import (
    FileSink,
    FileSource,
    RollingPolicy,
    StreamFormat,
)
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
from pyflink.java_gateway import get_gateway
from pyflink.version import __version__ as flink_version

from inlong_metrics import MetricConfigError, flink
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.helpers import eventually
from tests.support.kafka import kafka

LINES = [f"北京 {number}" for number in range(1000)]
SIZE = sum(len(line.encode()) for line in LINES)
LEGACY = "" if flink_version.startswith("1.") else ".legacy"
NO_WATERMARKS = WatermarkStrategy.no_watermarks


def file_sink(path):
    rows = FileSink.for_row_format(str(path), Encoder.simple_string_encoder())
    return rows.with_rolling_policy(RollingPolicy.on_checkpoint_rolling_policy()).build()


@pytest.mark.parametrize("runtime", ["streaming", "batch"])
def test_a_bounded_job_has_totals_and_logs_them(runtime, tmp_path, flink_log):
    env = jobs.environment(jobs.settings("process") | {"execution.runtime-mode": runtime})
    jobs.write_lines(tmp_path / "in" / "lines", LINES)
    text = FileSource.for_record_stream_format(
        StreamFormat.text_line_format(), str(tmp_path / "in")
    ).build()
    lines = flink.from_source(env, text, NO_WATERMARKS(), "lines", labels("in", group=runtime))
    shared = file_sink(tmp_path / "out")
    flink.sink_to(lines.rebalance(), shared, labels("out"))
    lines.sink_to(shared)
    numbers = flink.from_source(
        env,
        NumberSequenceSource(1, 50),
        NO_WATERMARKS(),
        "numbers",
        labels("numbers"),
        Types.LONG(),
    )
    texts = flink.serialize(numbers, str, labels("python"), output_type=Types.STRING())
    discarding = SinkFunction(
        "org.apache.flink.streaming.api.functions.sink" + LEGACY + ".DiscardingSink"
    )
    flink.sink_to(texts, discarding, labels("function"))
    result = env.execute()

    def counts(node, side):
        totals = flink.totals(result, nodeId=node)
        return totals[f"numRecords{side}"], totals[f"numBytes{side}"]

    assert counts("in", "In") == counts("out", "Out") == (1000, SIZE)
    assert sorted(jobs.lines_in(tmp_path / "out")) == sorted(2 * LINES)
    assert counts("numbers", "In") == (50, 400)
    assert counts("python", "Out") == counts("function", "Out") == (50, 91)
    assert "numDeserializeError" not in flink.totals(result, nodeId="in")
    logged = [line for line in flink_log().splitlines() if f'"groupId": "{runtime}"' in line]
    counters = [json.loads(line[line.index("[{") :])[0]["counters"] for line in logged]
    assert sum(subtask["numRecordsIn"] for subtask in counters) == 1000


def test_totals_are_exact_after_subtasks_have_finished_and_others_fail(tmp_path):
    values = jobs.settings("process") | jobs.ON_REQUEST | {"python.fn-execution.bundle.size": 10}
    env = jobs.environment(values | {"execution.checkpointing.interval": "200 ms"})
    markers = {number: tmp_path / f"crash at {number}" for number in (1500, 1900)}
    for marker in markers.values():
        marker.touch()

    def slow_in_one_subtask(number):
        time.sleep(0.006 * (number > 1000))
        return 1 // 0 if number in markers and jobs.once(markers[number]) else number

    def numbers(name, last):
        source = NumberSequenceSource(1, last)
        return flink.from_source(env, source, NO_WATERMARKS(), name, labels(name), Types.LONG())

    slow = flink.deserialize(
        numbers("long", 2000), slow_in_one_subtask, labels("stage"), output_type=Types.LONG()
    )
    both = slow.union(numbers("short", 50)).rebalance().map(str, Types.STRING())
    flink.sink_to(both, file_sink(tmp_path / "out"), labels("out"))
    result = env.execute()

    assert not any(marker.exists() for marker in markers.values())
    totals = {node: flink.totals(result, nodeId=node) for node in ("long", "stage", "short")}
    assert [node["numRecordsIn"] for node in totals.values()] == [2000, 2000, 50]
    assert totals["long"]["numRecordsInForMeter"] < 1000  # The finished half was not read again.
    assert flink.totals(result)["numRecordsOut"] == len(jobs.lines_in(tmp_path / "out")) == 2050


def test_totals_are_there_when_no_measured_node_runs_again_after_a_failure(tmp_path):
    values = jobs.settings("process", 1) | jobs.ON_REQUEST | {"python.fn-execution.bundle.size": 1}
    env = jobs.environment(values | {"execution.checkpointing.interval": "100 ms"})
    (marker := tmp_path / "crash").touch()

    def slow(number):
        time.sleep(0.01 * bool(marker.exists()))
        return 1 // 0 if number == 400 and jobs.once(marker) else number

    short = flink.deserialize(
        env.from_collection([1, 2]), int, labels("in"), output_type=Types.LONG()
    )
    long = env.from_source(NumberSequenceSource(1, 410), NO_WATERMARKS(), "long", Types.LONG())
    short.union(long.map(slow, Types.LONG())).rebalance().map(str)
    totals = flink.totals(env.execute())
    assert (totals["numRecordsIn"], marker.exists()) == (2, False)


def test_kafka_with_a_schema_and_a_python_stage(tmp_path):
    from pyflink.datastream.connectors import kafka as connector

    values = jobs.settings("process", 1) | {"pipeline.jars": jobs.connector_jars()}
    with kafka(tmp_path) as broker:
        broker.create("in", "out", partitions=1)
        broker.write("in", LINES, timestamp=int(time.time() - 3600) * 1000)
        env = jobs.environment(values)
        env.add_jars(*values["pipeline.jars"].split(";"))
        source = (
            connector.KafkaSource.builder()
            .set_bootstrap_servers(broker.address)
            .set_topics("in")
            .set_value_only_deserializer(SimpleStringSchema())
            .build()
        )
        records = (
            connector.KafkaRecordSerializationSchema.builder()
            .set_topic("out")
            .set_value_serialization_schema(SimpleStringSchema())
            .build()
        )
        sink = connector.KafkaSink.builder().set_bootstrap_servers(broker.address)
        watermarks = WatermarkStrategy.for_monotonous_timestamps()
        lines = flink.from_source(env, source, watermarks, "kafka", labels("in"))
        words = flink.deserialize(lines, str.split, labels("split"))
        last = flink.serialize(words, min, labels("min"), output_type=Types.STRING())
        flink.sink_to(last, sink.set_record_serializer(records).build(), labels("out"))
        with jobs.running(values, env.execute_async) as job:
            job.shows("numSerializeSuccess", 1000, "out", timeout=60)
            job.shows("numDeserializeSuccess", 1000)
            job.shows("numBytesIn", SIZE)
            eventually(lambda: len(broker.read("out")) == 1000)
            job.shows("numBytesOut", sum(len(m.value()) for m in broker.read("out")), "out")
            for name, nodes in {
                "currentEmitEventTimeLag": ("in", "split"),
                "watermarkLag": ("in", "split"),
                "currentEndToEndLag": ("min", "out"),
            }.items():
                for node in nodes:
                    eventually(lambda n=name, of=node: 3.6e6 <= job.by_subtask(n, of)[0] < 3.9e6)


def test_mistakes_fail_when_the_job_is_built(tmp_path):
    env = jobs.environment(jobs.settings("process"))
    numbers = NumberSequenceSource(1, 5)
    with pytest.raises(MetricConfigError, match="did you mean"):
        flink.from_source(env, numbers, NO_WATERMARKS(), "n", {"inlong.metrics.labels": "a=1"})
    with pytest.raises(TypeError, match="must be a Source"):
        flink.from_source(env, [1], NO_WATERMARKS(), "n", labels("in"))
    with pytest.raises(TypeError, match="TableEnvironment"):
        flink.enable("env")


def test_a_source_function(tmp_path):
    env = jobs.environment(jobs.settings("process", 1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        package = attrgetter("org.apache.flink.streaming.api.functions.source" + LEGACY)
        reader = package(get_gateway().jvm).SocketTextStreamFunction(*server.getsockname(), "\n", 0)
        lines = flink.from_source(
            env, SourceFunction(reader), None, "lines", labels("in"), Types.STRING()
        )
        lines.sink_to(file_sink(tmp_path))
        client = env.execute_async()
        with server.accept()[0] as connection:
            connection.sendall("".join(f"{line}\n" for line in ["ab", "cde"] * 500).encode())
        totals = flink.totals(client.get_job_execution_result().result(), nodeId="in")
    assert (totals["numRecordsIn"], totals["numBytesIn"]) == (1000, 2500)


def test_metrics_go_off_and_on_again_and_are_rescaled_in_a_job_without_uids(tmp_path):
    (tmp_path / "in").mkdir()
    restore = {}
    for number, (parallelism, expected) in enumerate([(2, 100), (2, []), (1, [200])]):
        values = jobs.settings("process", parallelism) | restore
        env = jobs.environment(values | {"execution.checkpointing.interval": "200 ms"})
        text = FileSource.for_record_stream_format(
            StreamFormat.text_line_format(), str(tmp_path / "in")
        ).monitor_continuously(Duration.of_millis(100))
        given = labels if expected else lambda node: None
        lines = flink.from_source(env, text.build(), NO_WATERMARKS(), "lines", given("in"))
        for node in ("a", "b"):
            flink.sink_to(lines, file_sink(tmp_path / node), given(node))
        jobs.feed(tmp_path, range(100 * number, 100 * number + 100))
        with jobs.running(values, env.execute_async) as job:
            eventually(lambda n=number: len(jobs.lines_in(tmp_path / "b")) == 100 * (n + 1), 60)
            job.shows("numRecordsIn", expected)
            job.shows("numRecordsOut", expected, "a")
            restore["execution.savepoint.path"] = job.savepoint(tmp_path / "savepoints")
    assert sorted(jobs.lines_in(tmp_path / "a")) == sorted(map(jobs.record, range(300)))
