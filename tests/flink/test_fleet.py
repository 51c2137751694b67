"""Incidents and healthy jobs on real Flink, judged by `doctor` and by the rules."""

import ctypes
import json
import time
from contextlib import closing, contextmanager

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream.connectors.number_seq import NumberSequenceSource

from inlong_metrics import flink
from tests.flink import jobs, sql
from tests.support.helpers import eventually
from tests.support.judges import alerting, alerts, command, doctor, findings
from tests.support.postgres import postgres

CHECKPOINTS = {"execution.checkpointing.interval": "1 s"}
ORDERS = {"connector": "datagen", "rows-per-second": 50}


def labels(stream, node, **more):
    return {"inlong.metric.labels": f"groupId=g&streamId={stream}&nodeId={node}", **more}


@contextmanager
def judged(folder, values, start):
    with (
        alerting(folder, values["metrics.reporter.prom.port"], naming="flink") as server,
        jobs.running(values, start) as job,
    ):
        yield job, server


def is_named(job, server, stream, code, *also_true):
    eventually(lambda: (stream, code) in alerts(server), 60, pause=0.5)
    said = findings(doctor(f":{job.port}", "--readings", 3))
    assert (stream, code) in said
    assert said | alerts(server, ever=True) <= {(stream, each) for each in (code, *also_true)}


def test_a_sql_window_is_healthy(tmp_path):
    values = jobs.settings("thread", 1, **CHECKPOINTS)
    tables = sql.table_environment(values)
    sql.create(tables, "orders", "id INT, seen AS PROCTIME()", ORDERS | labels("window", "in"))
    sql.create(tables, "hourly", "n BIGINT", {"connector": "blackhole"} | labels("window", "out"))
    query = "hourly SELECT COUNT(*) FROM orders GROUP BY TUMBLE(seen, INTERVAL '300' DAY(3))"
    with judged(tmp_path, values, lambda: sql.insert(tables, query).get_job_client()) as (
        job,
        server,
    ):
        scrapes = f"count_over_time({jobs.PREFIX}lastCheckpointId{{nodeId='out'}}[1h])"
        eventually(lambda: server.value(scrapes) > 16, 60, pause=0.5)
        assert doctor(f":{job.port}", server.url)["verdict"] == "healthy"
        assert alerts(server, ever=True) == set()


def test_a_jdbc_write_that_waits_for_a_lock_is_hung(tmp_path):
    psycopg2 = pytest.importorskip("psycopg2")
    values = jobs.settings("thread", 1, **{"pipeline.jars": jobs.connector_jars()})
    with postgres() as url, closing(psycopg2.connect(url)) as database:
        database.cursor().execute("CREATE TABLE stored (id int)")
        database.commit()
        tables = sql.table_environment(values)
        jdbc = {
            "connector": "jdbc",
            "url": f"jdbc:{url}",
            "table-name": "stored",
            "sink.buffer-flush.max-rows": 1,
        }
        sql.create(tables, "orders", "id INT", ORDERS | labels("jdbc", "in"))
        sql.create(tables, "stored", "id INT", jdbc | labels("jdbc", "out"))
        with judged(
            tmp_path,
            values,
            lambda: sql.insert(tables, "stored SELECT * FROM orders").get_job_client(),
        ) as (job, server):
            eventually(lambda: job.by_subtask("numRecordsOut", "out")[0] > 0, 60)
            database.cursor().execute("LOCK TABLE stored")
            try:
                is_named(job, server, "jdbc", "hung")
            finally:
                database.rollback()
            job.shows("oldestCallAge", [0], "out")


def test_a_parser_that_holds_the_interpreter_is_hung(tmp_path):
    def parse(number, marker=str(tmp_path / "hang")):
        if jobs.once(marker):
            ctypes.PyDLL(None).sleep(14)  # As a regular expression that backtracks would.
        time.sleep(0.01)
        return number

    values = jobs.settings("thread", 1, **CHECKPOINTS)
    env = jobs.environment(values)
    env.get_checkpoint_config().enable_unaligned_checkpoints()
    numbers = env.from_source(
        NumberSequenceSource(0, 10**9), WatermarkStrategy.no_watermarks(), "n", Types.LONG()
    )
    flink.serialize(
        flink.deserialize(numbers, parse, labels("gil", "in")), str, labels("gil", "out")
    )
    with judged(tmp_path, values, env.execute_async) as (job, server):
        eventually(lambda: job.by_subtask("numCompletedSnapshots")[0] > 0, 60)
        assert job.by_subtask("isBounded") == [1]
        unaligned = command("reconcile", f":{job.port}", "--readings", 1)
        assert (unaligned.returncode, "no completed, aligned checkpoint" in unaligned.stdout) == (
            3,
            True,
        )
        (tmp_path / "hang").touch()
        is_named(job, server, "gil", "hung")


def test_exactly_the_dropped_records_are_lost_under_load_and_through_a_failover(tmp_path):
    def crash_once(row, marker=str(tmp_path / "crash")):
        if row["id"] == 130_001 and jobs.once(marker):
            raise RuntimeError("crash")
        return row

    (tmp_path / "crash").touch()
    values = jobs.settings(
        "process", **jobs.ON_REQUEST | CHECKPOINTS | {"execution.checkpointing.timeout": "60 s"}
    )
    env = jobs.environment(values)
    lines = jobs.watched_lines(env, tmp_path)
    opted_in = {"inlong.metric.reconcile": "true", "dirty.ignore": "true"}
    rows = (
        flink.deserialize(lines, json.loads, labels("s", "in", **opted_in))
        .map(crash_once)
        .rebalance()
    )
    flink.serialize(rows, json.dumps, labels("s", "sound"))
    flink.serialize(rows.filter(lambda row: row["id"] % 10_000), json.dumps, labels("s", "lossy"))
    under_load = []
    with judged(tmp_path, values, env.execute_async) as (job, server):

        def reconciled(expected):
            done = command("reconcile", "--json", f":{job.port}", "--interval", 0.3)
            lossy, sound = json.loads(done.stdout or "[{}, {}]")
            under_load.append((sound.get("in"), sound.get("lost")))
            assert [lossy.get("in"), sound.get("in"), lossy.get("lost"), done.returncode] == [
                expected,
                expected,
                expected // 10_000,
                1,
            ]

        for last in (50_000, 150_000):
            lines = [*map(jobs.record, range(50_000 * (last > 50_000), last)), "{"]
            jobs.write_lines(tmp_path / "in" / str(last), lines)
            eventually(lambda last=last: reconciled(last), 90)
        assert job.by_subtask("numRestarts") == [1, 1]
        assert {lost for _, lost in under_load} - {None} == {0}
        eventually(lambda: ("s", "records_lost") in alerts(server))
        rows = server.query("max_over_time(inlong_node:lostRecords:sum[1h])")
        lost = {labels["nodeId"]: n for labels, n in rows}
        assert lost == {"sound": 0, "lossy": 15}
        assert ("s", "records_lost") in findings(doctor(job.rest))
