import inspect
import json
import socket
from contextlib import suppress

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Types
from pyflink.datastream import FlatMapFunction, MapFunction, OutputTag
from pyflink.table import StreamTableEnvironment

from inlong_metrics import __version__, flink
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.audit_server import AuditServer


class Twice(FlatMapFunction):
    def __init__(self, options):
        self.options = options

    def open(self, context):
        self.source = flink.source_metric(context, self.options)

    def flat_map(self, row):
        self.source.output_metrics(2, 0)
        return [row, row]


def words(text):
    yield from map(int, text.split())


@pytest.mark.parametrize(
    ("mode", "more"),
    [
        ("process", {"execution.checkpointing.interval": "1 h"}),
        ("thread", {"execution.checkpointing.interval": "1 h"}),
        ("thread", {}),
        ("process", {"execution.checkpointing.interval": "1 h", "execution.runtime-mode": "BATCH"}),
    ],
    ids=["process", "thread", "no checkpoints", "batch"],
)
def test_the_last_partial_batch_is_flushed_and_all_is_audited(mode, more, tmp_path):
    env = jobs.environment(jobs.settings(mode, **more))
    with AuditServer() as audit:
        source, twice, sink = (
            labels(key, **{"metrics.audit.proxy.hosts": audit.address, "metrics.audit.key": key})
            for key in "123"
        )
        rows = flink.deserialize(jobs.lines_of(env, range(2345)), json.loads, source)
        rows = flink.instrument(rows, Twice(twice), twice, role="source")
        flink.instrument(rows, jobs.Troublemaker(tmp_path, sink), sink, role="sink")
        env.execute()
        assert [audit.count(key) for key in (1, 2, 3)] == [2345, 4690, 4690]


def test_a_flush_that_fails_at_the_end_fails_the_job_even_with_metrics_off(mode, tmp_path):
    env = jobs.environment(jobs.settings(mode))
    (tmp_path / "fail").touch()
    rows = jobs.lines_of(env, range(10)).map(json.loads)
    flink.instrument(rows, jobs.Troublemaker(tmp_path, {}), {}, role="sink")
    with pytest.raises(Exception, match="the flush failed"):
        env.execute()


def test_dirty_records_are_skipped_and_come_out_at_the_side(mode):
    env = jobs.environment(jobs.settings(mode))
    side = {"dirty.ignore": "true", "dirty.side-output.enable": "true"}
    tags = [OutputTag(name, Types.STRING()) for name in ("unread", "unwritten", "unused")]
    lines = env.from_collection(['"1 2"', "{", '""', '"3 x"'], Types.STRING()).rebalance().map(str)
    texts = flink.deserialize(lines, json.loads, labels("in", **side), dirty_tag=tags[0])
    numbers = flink.deserialize(texts, words, side, dirty_tag=tags[2])
    out = flink.serialize(
        numbers.key_by(bool),
        lambda n: str(6 // (n - 1)),
        labels("out", **side),
        output_type=Types.STRING(),
        dirty_tag=tags[1],
    )
    results = out.union(
        texts.get_side_output(tags[0]), out.get_side_output(tags[1])
    ).execute_and_collect()
    found = [json.loads(result) for result in results]
    assert sorted(n for n in found if isinstance(n, int)) == [3, 6]
    dirty = {(record["type"], record["data"]) for record in found if isinstance(record, dict)}
    assert dirty == {("DeserializeError", "{"), ("SerializeError", "1")}


def test_a_stage_may_feed_a_table():
    env = jobs.environment(jobs.settings("process"))
    tables = StreamTableEnvironment.create(env)
    with AuditServer() as audit:
        options = labels("in", **{"metrics.audit.proxy.hosts": audit.address})
        sizes = flink.deserialize(
            jobs.lines_of(env, range(5)), len, options, output_type=Types.INT()
        )
        assert len(list(tables.from_data_stream(sizes).execute().collect())) == 5
        assert audit.count() == 5


def test_a_chain_broken_afterwards_fails_at_once_and_says_why(mode):
    env = jobs.environment(jobs.settings(mode))
    stripped = jobs.lines_of(env, range(5)).map(str.strip)
    flink.deserialize(stripped, json.loads, labels("in"))
    stripped.set_parallelism(3)
    with pytest.raises(Exception, match=r"must be chained to it, but is in another task"):
        env.execute()


class Stranger(MapFunction):
    """Reaches the companion's port before the stage does, without its token."""

    def open(self, context):
        token, port = context.get_job_parameter("inlong-metrics", "").split("@")
        self.connections = [socket.create_connection(("127.0.0.1", int(port))) for _ in range(2)]
        hello = json.dumps({"version": __version__, "type": "hello", "token": token[::-1]}).encode()
        self.connections[0].sendall(len(hello).to_bytes(4, "big") + hello)
        self.port = int(port)

    def map(self, line):
        for connection in self.connections:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", self.port))
        return line


def test_the_channel_admits_only_its_own_worker():
    env = jobs.environment(jobs.settings("process", 1))
    rows = flink.deserialize(jobs.lines_of(env, [1]).map(Stranger()), json.loads, labels("in"))
    assert [row["id"] for row in rows.execute_and_collect()] == [1]


def test_a_worker_on_another_release_says_so(monkeypatch):
    monkeypatch.setenv("_python_worker_execution_mode", "process")
    monkeypatch.setattr("inlong_metrics.flink._functions.VERSION", "9.9")
    env = jobs.environment(jobs.settings("process", 1))
    flink.deserialize(jobs.lines_of(env, [1]), json.loads, labels("in"))
    with pytest.raises(Exception, match=f"built with inlong-metrics 9.9, but .* has {__version__}"):
        env.execute()


def test_values_that_stop_coming_fail_the_job(monkeypatch, tmp_path):
    monkeypatch.setattr("inlong_metrics.flink._changes._figures", lambda sample: {"kind": "odd"})
    env = jobs.environment(jobs.settings("process", 1))
    flink.deserialize(jobs.watched_lines(env, tmp_path), json.loads, labels("in"))
    with pytest.raises(Exception, match="metrics stopped updating"):
        env.execute()


def callers(_):
    return " ".join(frame.function for frame in inspect.stack(0))


def test_none_of_pyflinks_generators_stands_between_a_record_and_its_stage(mode):
    env = jobs.environment(jobs.settings(mode, 1))
    lines = env.from_collection(["a line"], Types.STRING())
    (stack,) = flink.deserialize(lines, callers, labels("in")).execute_and_collect()
    assert stack.split()[:2] == ["callers", "reading"]
    assert {"process_element_func", "wrapped_func"}.isdisjoint(stack.split())
