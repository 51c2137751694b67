import json
import os
import threading
import time
from pathlib import Path

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Types
from pyflink.datastream import AggregateFunction, KeyedProcessFunction, MapFunction, state
from pyflink.java_gateway import get_gateway

from inlong_metrics import flink
from inlong_metrics._connector.catalog import SECTIONS
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.helpers import eventually, repeating, scrape
from tests.support.prometheus import prometheus

SLF4J = {
    "metrics.reporter.slf4j.factory.class": "org.apache.flink.metrics.slf4j.Slf4jReporterFactory",
    "metrics.reporter.slf4j.interval": "1 SECONDS",
}


class OwnMetrics(MapFunction):
    def __init__(self, folder):
        self.folder = folder

    def open(self, context):
        self.source = flink.cdc_metric(context, labels("in"))

    def map(self, line):
        number, group = json.loads(line)["id"], self.source.group
        if number == 0:
            self.source.table("db", "a b/订=单").output_metrics(600, 0)
            group.gauge("ratio").set(0.25)
            group.gauge("stuck", self.wait_while_told_to)
            group.histogram("rows").update(12)
        else:
            self.source.table("db", "a b/订=单").close()

    def wait_while_told_to(self):
        if (self.folder / "stuck").exists():
            (self.folder / "waiting").touch()
            eventually(lambda: not (self.folder / "stuck").exists(), timeout=90)


def java_threads():
    threads = get_gateway().jvm.Thread.getAllStackTraces().keySet().toArray()
    return [thread.getName() for thread in threads if thread.getName().startswith("inlong")]


def test_flinks_reporters_and_rest_api_show_every_kind(mode, tmp_path):
    values = jobs.settings(mode, 1, **jobs.ON_REQUEST, **SLF4J)
    env = jobs.environment(values)
    flink.instrument(
        jobs.watched_lines(env, tmp_path), OwnMetrics(tmp_path), labels("in"), role="cdc"
    )
    with jobs.running(values, env.execute_async) as job:
        job.shows("numRecordsIn", [0])
        jobs.feed(tmp_path, [0])
        job.shows("database_table_numRecordsIn", [600], timeout=3)
        job.shows("ratio", [0.25])
        job.shows("rows", [12], quantile="0.99")
        job.shows("numRecordsInPerSecond", [10])

        name = "0.inlong-metrics_source_in.groupId.g.streamId.s.nodeId.in."
        wanted = {
            "numRecordsIn": "600",
            "ratio": "0.25",
            "rows_p99": "12.0",
            "numRecordsInPerSecond": "10.0",
        }
        path = f"/vertices/{job.get()['vertices'][-1]['id']}/metrics?get=" + ",".join(
            name + n for n in wanted
        )
        eventually(
            lambda: {m["id"].removeprefix(name): m["value"] for m in job.get(path)} == wanted
        )

        def logged():
            log = "".join(
                file.read_text() for file in Path(os.environ["FLINK_LOG_DIR"]).glob("*.log")
            )
            sections = (
                log.rpartition("Finished metrics")[0]
                .rpartition("Starting metrics")[2]
                .split("\n-- ")
            )
            by_title = {section.split()[0]: section for section in sections}
            assert "nodeId.in.database.db.table.a b/订=单.numRecordsIn: 600" in by_title["Counters"]
            assert "nodeId.in.ratio: 0.25" in by_title["Gauges"]
            assert "nodeId.in.numRecordsInPerSecond: 10.0" in by_title["Meters"]
            assert "nodeId.in.rows: count=1, min=12, max=12, mean=12.0" in by_title["Histograms"]

        eventually(logged)
        jobs.feed(tmp_path, [1])
        job.shows("database_table_numRecordsIn", [])

        (tmp_path / "stuck").touch()
        try:
            eventually((tmp_path / "waiting").exists)
            assert job.checkpoint()
        finally:
            (tmp_path / "stuck").unlink()
    eventually(lambda: not java_threads())


class Uneven(MapFunction):
    """One subtask has 980 calls of 2 ms. The other has 20 of 2 ms, and 20 of 300 ms."""

    def open(self, context):
        self.source = flink.source_metric(context, labels("in"))
        self.first = context.get_index_of_this_subtask() == 0

    def map(self, line):
        for ms in [2] * 980 if self.first else [2, 300] * 20:
            self.source.record_deserialize_delay(ms)


def test_prometheus_computes_a_mean_and_a_p99_for_the_whole_job(tmp_path):
    values = jobs.settings("process")
    env = jobs.environment(values)
    flink.enable(env)
    jobs.watched_lines(env, tmp_path).map(Uneven())
    with (
        jobs.running(values, env.execute_async) as job,
        prometheus(tmp_path, job.port) as server,
    ):
        jobs.feed(tmp_path, [0, 1])
        timing = f"{jobs.PREFIX}deserializeTime"
        mean = f"sum({timing}Micros_sum) / sum({timing}_count)"
        eventually(lambda: server.value(mean) == pytest.approx(8_000_000 / 1020), timeout=60)
        buckets = f"{jobs.PREFIX}le_deserializeTimeMicros_bucket"
        eventually(lambda: server.value(f'sum({buckets}{{le="Inf"}})') == 1020)
        for quantile, (least, most) in {0.5: (1414, 4000), 0.99: (256_000, 724_077)}.items():
            assert (
                least
                < server.value(f"histogram_quantile({quantile}, sum by (le) ({buckets}))")
                <= most
            )
        assert server.value('count({__name__=~".*Micros_.*", subtask_index="0"})') == 13


class Leftovers(MapFunction):
    def map(self, line):
        return [
            t.name for t in threading.enumerate() if t.name.endswith(("-checkpoint", "-publish"))
        ]


def cancel_under_scraping(mode, folder):
    values = jobs.settings(mode, **{"execution.checkpointing.interval": "100 ms"})
    env = jobs.environment(values)
    flink.deserialize(jobs.watched_lines(env, folder), json.loads, labels("in"))

    def keep_scraping():
        time.sleep(0.02)  # The scrape interval.
        try:
            scrape(values["metrics.reporter.prom.port"])
        except Exception:
            return  # The port is open only while the mini-cluster is up.

    with repeating(keep_scraping), jobs.running(values, env.execute_async) as job:
        job.shows("numRecordsIn", 1000)


@pytest.mark.parametrize("cancels", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_cancel_crashes_nothing_and_leaves_nothing(mode, tmp_path, cancels):
    (tmp_path / "in").mkdir()
    jobs.feed(tmp_path, range(1000))
    for _ in range(cancels):
        cancel_under_scraping(mode, tmp_path)
    env = jobs.environment(jobs.settings(mode, 1))
    assert list(jobs.lines_of(env, [1]).map(Leftovers()).execute_and_collect()) == [[]]
    assert not java_threads()


class Count(AggregateFunction):
    def create_accumulator(self):
        return 0

    def add(self, value, count):
        return count + 1

    def get_result(self, count):
        return count

    def merge(self, first, second):
        return first + second


class EveryState(KeyedProcessFunction):
    def open(self, context):
        self.sink, number = flink.sink_metric(context, labels("in")), Types.INT()
        states = {
            "value": context.get_state(state.ValueStateDescriptor("v", number)),
            "list": context.get_list_state(state.ListStateDescriptor("l", number)),
            "map": context.get_map_state(state.MapStateDescriptor("m", number, number)),
            "reducing": context.get_reducing_state(state.ReducingStateDescriptor("r", max, number)),
            "aggregating": context.get_aggregating_state(
                state.AggregatingStateDescriptor("a", Count(), number)
            ),
        }
        self.states = [flink.timed_state(s, self.sink, name) for name, s in states.items()]

    def process_element(self, row, context):
        value, items, entries, greatest, count = self.states
        value.update((value.value() or 0) + 1)
        items.update([1])
        items.add(2)
        items.add_all([3])
        entries[1] = 2
        entries.put_all({})
        del entries[3]
        greatest.add(7)
        count.add(0)
        assert (list(items), greatest.get(), count.get()) == ([1, 2, 3], 7, value.value())
        assert (entries[1], 1 in entries, entries.is_empty()) == (2, True, False)
        assert [list(entries.items()), list(entries), list(entries.values())] == [
            [(1, 2)],
            [1],
            [2],
        ]
        items.clear()
        context.timer_service().register_processing_time_timer(row["id"])

    def on_timer(self, timestamp, context):
        self.sink.invoke(1, 0)
        return []


def test_keyed_function_with_timers_and_timed_state(mode, tmp_path):
    values = jobs.settings(mode, **jobs.ON_REQUEST)
    env = jobs.environment(values)
    keyed = (
        jobs.watched_lines(env, tmp_path)
        .map(json.loads)
        .key_by(lambda row: row["id"] % 7, Types.INT())
    )
    flink.instrument(keyed, EveryState(), labels("in"), role="sink")
    with jobs.running(values, env.execute_async) as job:
        jobs.feed(tmp_path, range(1, 51))
        job.shows("numRecordsOut", 50)
        assert job.checkpoint()
        for spec in SECTIONS["Keyed state"]:
            job.shows(
                f"state_name_{spec.name}_count", 100 if spec.name == "valueStateGetLatency" else 50
            )
