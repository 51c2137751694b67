"""Under flink.enable, any function or UDF that takes a metric in open() follows checkpoints."""

import json
import sqlite3
import threading

import pytest

pytest.importorskip("pyflink")
from pyflink import datastream
from pyflink.common import Row, Time, Types, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import KeyedProcessFunction, MapFunction
from pyflink.datastream.state import MapStateDescriptor, ValueStateDescriptor
from pyflink.datastream.window import TumblingEventTimeWindows
from pyflink.table.udf import udaf, udf, udtf

from inlong_metrics import flink
from tests.flink import functions, jobs, sql, unaware
from tests.flink.jobs import labels
from tests.support.audit_server import AuditServer

CHECKPOINTS = {"execution.checkpointing.interval": "1 h"}


class OwnTime(TimestampAssigner):
    def extract_timestamp(self, number, _):
        return number


def enabled(mode, parallelism=1, **more):
    env = jobs.environment(jobs.settings(mode, parallelism, **more))
    flink.enable(env)
    return env


def counts(result, expected):
    return {node: flink.totals(result, nodeId=node)["numRecordsIn"] for node in expected}


@pytest.mark.parametrize(
    # In batch and process mode, PyFlink itself can deadlock on the timers of several keys.
    ("mode", "runtime"),
    [("process", "STREAMING"), ("thread", "STREAMING"), ("thread", "BATCH")],
)
def test_every_kind_of_stream_function(mode, runtime):
    env = enabled(mode, **CHECKPOINTS, **{"execution.runtime-mode": runtime})
    times = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(OwnTime())
    numbers = env.from_collection(list(range(40)), Types.INT()).assign_timestamps_and_watermarks(
        times
    )
    rules = numbers.broadcast(MapStateDescriptor("rules", Types.INT(), Types.INT()))
    with AuditServer() as audit:
        address = audit.address
        keyed = numbers.filter(functions.Filter(address)).key_by(functions.Key(address))
        keyed.reduce(functions.Reduce(address))
        windows = TumblingEventTimeWindows.of(Time.milliseconds(20))
        keyed.window(windows).apply(functions.Window(address))
        keyed.window(windows).reduce(max, functions.ProcessWindow(address))
        numbers.window_all(windows).process(functions.AllWindow(address))
        numbers.connect(numbers).map(functions.CoMap(address))
        numbers.connect(numbers).flat_map(functions.CoFlatMap(address))
        numbers.connect(numbers).process(functions.CoProcess(address))
        keyed.connect(keyed).process(functions.KeyedCoProcess(address))
        numbers.connect(rules).process(functions.Broadcast(address))
        keyed.connect(rules).process(functions.KeyedBroadcast(address))
        expected = {"Filter": 40, "Key": 40, "Reduce": 36, "Window": 40, "ProcessWindow": 8}
        expected |= dict.fromkeys(["CoMap", "CoFlatMap", "CoProcess", "KeyedCoProcess"], 80)
        expected |= {"AllWindow": 40, "Broadcast": 80, "KeyedBroadcast": 80}
        if mode == "process" and hasattr(datastream, "AsyncDataStream"):
            datastream.AsyncDataStream.unordered_wait(
                numbers, functions.Async(address), Time.seconds(10)
            )
            expected["Async"] = 40
        result = env.execute()
        assert counts(result, expected) == expected
        assert audit.count() == sum(expected.values())
    for node in expected:
        completed = flink.totals(result, nodeId=node)["numCompletedSnapshots"]
        assert (completed > 0) == (runtime == "STREAMING"), node


@pytest.mark.parametrize(
    ("mode", "runtime"), [("process", "STREAMING"), ("thread", "STREAMING"), ("process", "BATCH")]
)
def test_every_kind_of_udf(mode, runtime, tmp_path):
    values = jobs.settings(mode, 1, **CHECKPOINTS, **{"execution.runtime-mode": runtime})
    tables = sql.table_environment(values)
    lines = [json.dumps({"k": number % 3, "v": "é"}, ensure_ascii=False) for number in range(1000)]
    jobs.write_lines(tmp_path / "in" / "lines", lines)
    sql.create(tables, "lines", "line STRING", sql.files(tmp_path / "in", "raw"))
    sql.create(tables, "nowhere", "text STRING", {"connector": "blackhole"})
    with AuditServer() as audit:
        address, pandas = audit.address, {"func_type": "pandas"}
        # PyFlink has general aggregates only for streams, and pandas ones only for groups that end.
        tally = functions.Tally if runtime == "STREAMING" else functions.PandasTally
        for name, function in {
            "field": udf(functions.Field(address), result_type="STRING"),
            "twice": udtf(functions.Twice(address), result_types="STRING"),
            "lengths": udf(functions.Lengths(address), result_type="BIGINT", **pandas),
            "tally": udaf(
                tally(address),
                result_type="BIGINT",
                accumulator_type="ARRAY<BIGINT>",
                **({} if runtime == "STREAMING" else pandas),
            ),
        }.items():
            tables.create_temporary_function(name, function)
        result = sql.insert(
            tables,
            "nowhere SELECT field(line, 'k') || field(line, 'v') FROM lines",
            "nowhere SELECT copy FROM lines, LATERAL TABLE(twice(line)) AS copies(copy)",
            "nowhere SELECT CAST(lengths(line) AS STRING) FROM lines",
            "nowhere SELECT CAST(tally(line) AS STRING) FROM lines GROUP BY line",
        )
        expected = {"Field": 2000, "Twice": 1000, "Lengths": 1000, tally.__name__: 1000}
        assert counts(result, expected) == expected
        assert audit.count() == 5000
    size = sum(len(line.encode()) for line in lines)
    assert flink.totals(result, nodeId="Lengths")["numBytesIn"] == size


class Both(MapFunction):
    """Reads and writes. It defines `snapshot_state`, and is applied without `instrument`."""

    def __init__(self, folder):
        self.folder = folder

    def open(self, context):
        self.decode = flink.source_metric(context, labels("in")).wrap_deserialize(json.loads)
        self.sink, self.buffered = flink.sink_metric(context, labels("out")), 0

    def map(self, line):
        if self.decode(line)["id"] == 1500 and jobs.once(self.folder / "crash"):
            raise RuntimeError("crash")
        self.buffered += 1

    def snapshot_state(self, checkpoint_id):
        if jobs.once(self.folder / "fail"):
            raise OSError("the flush failed")
        self.sink.invoke(self.buffered, 0)
        self.buffered = 0


def test_a_source_and_a_sink_in_one_unchained_function_through_failures(mode, tmp_path):
    values = jobs.settings(mode, **jobs.ON_REQUEST)
    env = jobs.environment(values).disable_operator_chaining()
    flink.enable(env)
    jobs.watched_lines(env, tmp_path).map(Both(tmp_path))
    with jobs.running(values, env.execute_async) as job:
        job.shows("numRecordsIn", [0, 0])
        jobs.feed(tmp_path, range(1000))
        job.shows("numRecordsIn", 1000)
        assert job.checkpoint()
        (tmp_path / "crash").touch()
        jobs.feed(tmp_path, range(1000, 2000))
        job.shows("numRestarts", [1, 1])
        (tmp_path / "fail").touch()
        assert not job.checkpoint()
        job.shows("numRestarts", [2, 2])
        job.shows("numRecordsIn", 2000)
        assert job.checkpoint()
        job.shows("numRecordsOut", 2000, "out")
        job.shows("numSnapshotError", 1, "out")
        job.shows("numCompletedSnapshots", [job.get("/checkpoints")["counts"]["completed"]] * 2)


def test_a_function_that_shows_no_sign_of_metrics_opens_when_it_would_without_us(tmp_path):
    env = enabled("process", **CHECKPOINTS)
    numbers = env.from_collection([1, 2, 3], Types.INT())
    numbers.filter(bool).rebalance().map(unaware.Hidden())
    numbers.filter((0).__gt__).rebalance().map(unaware.Plain(tmp_path / "opened"))
    assert counts(env.execute(), ["Filter"]) == {"Filter": 3}
    assert not (tmp_path / "opened").exists()


def test_a_stage_that_pyflink_runs_twice_counts_once():
    env = jobs.environment(jobs.settings("process", 1))
    with AuditServer() as audit:
        options = labels("in", **{"metrics.audit.proxy.hosts": audit.address})
        rows = flink.deserialize(jobs.lines_of(env, range(9)).map(str), json.loads, options)
        assert len(list(rows.union(env.from_collection([{}])).execute_and_collect())) == 10
        assert audit.count() == 9


def test_automatic_mode_with_a_stage_after_a_keyed_function(mode):
    env = jobs.environment(jobs.settings(mode, **{"execution.runtime-mode": "AUTOMATIC"}))
    sums = env.from_collection(list(range(100))).key_by(lambda n: 0).reduce(int.__add__)
    flink.serialize(flink.deserialize(sums, int, labels("n")), str, labels("n"))
    totals = flink.totals(env.execute())
    assert (totals["numRecordsIn"], totals["numRecordsOut"]) == (1, 1)


class Stored(KeyedProcessFunction):
    def __init__(self, path, uses_keyed_state):
        self.path, self.uses_keyed_state = path, uses_keyed_state

    def open(self, context):
        self.states = {"last": context.get_state(ValueStateDescriptor("last", Types.INT()))}
        self.sink = flink.sink_metric(context, labels("out"))
        self.database, self.batch = sqlite3.connect(self.path, isolation_level=None), []

    def process_element(self, number, context):
        self.states["last"].update(number)
        self.batch.append((number,))

    def snapshot_state(self, checkpoint_id):
        if self.uses_keyed_state:
            self.states["last"].value()
        self.database.execute("CREATE TABLE IF NOT EXISTS numbers (n)")
        self.database.executemany("INSERT INTO numbers VALUES (?)", self.batch)
        self.batch = []

    def close(self):
        assert not self.batch, threading.current_thread()


def stored(mode, path, uses_keyed_state):
    env = enabled(mode, **{"execution.checkpointing.interval": "50 ms"})
    keyed = env.from_collection(list(range(1000)), Types.INT()).key_by(lambda n: n % 7)
    keyed.process(Stored(path, uses_keyed_state))
    env.execute()


def test_in_thread_mode_a_flush_runs_on_the_tasks_thread_and_before_close(tmp_path):
    stored("thread", tmp_path / "db", uses_keyed_state=False)
    assert len(sqlite3.connect(tmp_path / "db").execute("SELECT * FROM numbers").fetchall()) == 1000


def test_keyed_state_refuses_in_a_flush(mode, tmp_path):
    with pytest.raises(Exception, match="snapshot_state cannot use keyed state"):
        stored(mode, tmp_path / "db", uses_keyed_state=True)


def test_stages_in_a_loop_and_results_that_do_not_fit_their_type(mode):
    env = jobs.environment(jobs.settings(mode, 1))
    lines = env.from_collection(['{"v": 1}', '{"v": "n/a"}', '{"v": 3}'], Types.STRING())
    for stream in "abc":
        options = {"inlong.metric.labels": f"streamId={stream}&nodeId=in", "dirty.ignore": "true"}
        row = Types.ROW_NAMED(["v"], [Types.INT()])
        flink.deserialize(lines, lambda line: Row(**json.loads(line)), options, output_type=row)
    result = env.execute()
    for stream in "abc":
        totals = flink.totals(result, streamId=stream)
        assert (totals["numRecordsIn"], totals["dirtyRecordsOut"]) == (2, 1)
