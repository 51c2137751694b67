"""`top`, `doctor` and the dashboard against real Flink."""

import json
import os
import time
from pathlib import Path

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Duration, Types, WatermarkStrategy

from inlong_metrics import flink
from inlong_metrics._cli import dashboard, main
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.flink.test_publishing import SLF4J
from tests.support.dashboards import queries
from tests.support.helpers import ROOT, eventually, free_port, run_python
from tests.support.prometheus import prometheus


@pytest.fixture
def command(capsys):
    def run(name, *arguments):
        capsys.readouterr()
        assert main([name, "--json", "--interval", "0.5", *map(str, arguments)]) != 2
        return json.loads(capsys.readouterr().out)

    return run


def test_every_source_gives_the_same_table_and_a_healthy_job_no_finding(command, tmp_path):
    values = jobs.settings("thread", **{"execution.checkpointing.interval": "500 ms"}, **SLF4J)
    env = jobs.environment(values)
    watermarks = WatermarkStrategy.for_bounded_out_of_orderness(Duration.of_seconds(1))
    lines = jobs.watched_lines(env, tmp_path).assign_timestamps_and_watermarks(watermarks)
    rows = flink.deserialize(lines, json.loads, labels("top_in"))
    flink.serialize(rows, json.dumps, labels("top_out"), output_type=Types.STRING()).filter(
        str.isspace
    ).print()
    (log,) = Path(os.environ["FLINK_LOG_DIR"]).glob("*.log")
    with jobs.running(values, env.execute_async) as job, prometheus(tmp_path, job.port) as server:
        jobs.feed(tmp_path, range(100))
        for source in (job.rest, f"{job.rest}/#/overview", f"127.0.0.1:{job.port}", log):

            def table(source=source):
                found = [
                    (
                        row["labels"]["nodeId"],
                        row["subtask"],
                        row["metrics"].get("numRecordsIn", row["metrics"].get("numRecordsOut")),
                    )
                    for row in command("top", source)
                    if row["labels"]["nodeId"].startswith("top_")
                ]
                assert found == [
                    (node, subtask, 50) for node in ("top_in", "top_out") for subtask in (0, 1)
                ]

            eventually(table, 40, pause=0.5)
        for source in (job.rest, f"127.0.0.1:{job.port}"):
            assert command("doctor", source)["findings"] == []
        for row, title, query in queries(dashboard.build("flink", "groupId,streamId,nodeId")):
            if title == "Watermarks":
                query = query.replace(" > 0", "")  # This job's records have no timestamps.
            if title.startswith(("JVM", "Watermarks", "State size")) or (row, title) == (
                "I/O",
                "Bytes per second",
            ):
                eventually(lambda query=query: server.value(f"count({query})") > 0, 30)


def test_a_job_without_labels(command, tmp_path):
    values = jobs.settings("thread")
    env = jobs.environment(values)
    flink.deserialize(jobs.watched_lines(env, tmp_path), json.loads, {}).print()
    with jobs.running(values, env.execute_async) as job:
        job.wait_until_running()
        for source in (job.rest, f"127.0.0.1:{job.port}"):
            assert [finding["code"] for finding in command("doctor", source)["findings"]] == [
                "no_metrics"
            ] * 2


class Fetch(jobs.MapFunction):
    def open(self, context):
        self.source, self.start = flink.source_metric(context, labels("in")), time.time() * 1000

    def map(self, line):
        self.source.output_metrics(1, len(line), self.start, time.time() * 1000)
        return line * 50


def crawl(line):
    time.sleep(0.002)  # The slow work that holds the source back.


def test_backpressure(command, tmp_path):
    values = jobs.settings("thread", 1)
    env = jobs.environment(values)
    lines = jobs.watched_lines(env, tmp_path)
    flink.instrument(
        lines, Fetch(), labels("in"), role="source", output_type=Types.STRING()
    ).rebalance().filter(crawl)
    with jobs.running(values, env.execute_async) as job:
        jobs.feed(tmp_path, range(100_000))
        eventually(
            lambda: (
                "backpressure"
                in [f["code"] for f in command("doctor", job.rest, "--readings", 5)["findings"]]
            ),
            60,
        )


def test_the_sql_demo():
    done = run_python(ROOT / "examples" / "flink_demo.py", "--port", free_port(), timeout=120)
    shown = done.stdout
    assert "will not start" not in done.stderr
    assert "shop/orders/out: nothing is lost." in shown
    assert "FAULT: the dirty ratio is up (shop/orders/in" in shown
