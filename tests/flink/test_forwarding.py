"""Functions without flink.enable, whose metrics go through PyFlink's own group."""

import json

import pytest

pytest.importorskip("pyflink")
from pyflink.datastream import MapFunction
from pyflink.table import EnvironmentSettings, TableEnvironment

from examples import flink_sql_udf
from inlong_metrics import flink
from tests.flink import jobs
from tests.flink.jobs import labels


class Parse(MapFunction):
    def __init__(self, options):
        self.options = options

    def open(self, context):
        self.source = flink.source_metric(context, self.options)
        self.decode = self.source.wrap_deserialize(json.loads)

    def map(self, line):
        self.source.group.gauge("ratio").set(2.6)
        self.source.group.gauge("unknown", lambda: None)
        for table in ("a-b", "a_b", "a.b"):
            self.source.group.add_group("table", table).counter("rows").inc()
        return json.dumps(self.decode(line))


def test_a_datastream_function(tmp_path):
    values = jobs.settings("process")
    env = jobs.environment(values)
    jobs.watched_lines(env, tmp_path).map(Parse(labels("in"))).map(Parse(labels("next")))
    with jobs.running(values, env.execute_async) as job:
        for end in (5000, 10_000):
            jobs.feed(tmp_path, range(end - 5000, end))
            job.shows("numRecordsIn", end)
        job.shows("numRecordsIn", 10_000, "next")
        job.shows("numDeserializeError", [0, 0])
        job.shows("table_rows", 30_000)
        job.shows("ratio", [3, 3])
        job.shows("deserializeTime_count", 10_000)
        assert min(job.by_subtask("deserializeTimeMicros_p99")) >= 1


def sql_job(values, folder):
    tables = TableEnvironment.create(
        EnvironmentSettings.new_instance().with_configuration(jobs.configuration(values)).build()
    )
    flink_sql_udf.register(tables)
    (folder / "orders").write_text('{"amount": 1}\n' * 99 + "{\n")
    tables.execute_sql(
        f"CREATE TABLE lines (line STRING) WITH ('connector'='filesystem', 'path'='{folder}', "
        "'format'='raw', 'source.monitor-interval'='1 s')"
    )
    tables.execute_sql("CREATE TABLE nowhere (amount BIGINT) WITH ('connector'='blackhole')")
    return tables.execute_sql("INSERT INTO nowhere SELECT amount(line) FROM lines")


def test_the_sql_example(tmp_path):
    values = jobs.settings("process")
    with jobs.running(values, sql_job(values, tmp_path).get_job_client) as job:
        job.shows("numRecordsIn", 99, "sql")
        job.shows("dirtyRecordsOut", 1, "sql")


def test_a_table_udf_in_thread_mode_fails_and_says_why(tmp_path):
    with pytest.raises(Exception, match=r"Call flink.enable\(env\)"):
        sql_job(jobs.settings("thread"), tmp_path).wait(60_000)


@pytest.mark.parametrize(
    ("mode", "second", "message"),
    [
        ("process", labels("in"), "two chained functions"),
        (
            "process",
            labels("x", **{"metrics.audit.proxy.hosts": "127.0.0.1:1"}),
            "audit follows checkpoints",
        ),
        ("thread", {}, "flink.enable"),
    ],
    ids=["equal labels", "audit", "thread mode"],
)
def test_what_would_be_a_wrong_count_fails_the_job(mode, second, message):
    env = jobs.environment(jobs.settings(mode))
    jobs.lines_of(env, range(9)).map(Parse(labels("in"))).map(Parse(second))
    with pytest.raises(Exception, match=message):
        env.execute()


def test_with_pyflinks_metrics_disabled_the_job_runs():
    env = jobs.environment(jobs.settings("process", **{"python.metric.enabled": "false"}))
    assert (
        len(list(jobs.lines_of(env, range(9)).map(Parse(labels("in"))).execute_and_collect())) == 9
    )
