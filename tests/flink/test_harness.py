"""flink.testing.Harness, and through it what a stage does with a user's function."""

import functools
import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("pyflink")
from pyflink.common import Instant, Types
from pyflink.datastream import AggregateFunction, FlatMapFunction, KeyedProcessFunction, MapFunction
from pyflink.datastream import state as states

from inlong_metrics import SourceExactlyMetric, flink
from inlong_metrics.flink.testing import Harness
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.audit_server import AuditServer
from tests.support.helpers import option, run_script


class Upsert(MapFunction):
    def __init__(self, path, options):
        self.path, self.options = str(path), options

    def open(self, context):
        self.database, self.batch = sqlite3.connect(self.path, isolation_level=None), []
        self.database.execute("CREATE TABLE IF NOT EXISTS ids (id PRIMARY KEY CHECK (id >= 0))")
        insert = functools.partial(self.database.executemany, "REPLACE INTO ids VALUES (?)")
        self.write = flink.sink_metric(context, self.options).wrap_write(insert)

    def map(self, number):
        self.batch.append((number,))
        return number

    def snapshot_state(self, checkpoint_id):
        self.write(self.batch)
        self.batch = []


@given(st.lists(st.sampled_from(["record", "checkpoint", "abort", "crash"])))
def test_totals_are_those_of_the_records_that_were_not_rolled_back(steps):
    saved = count = 0
    with Harness(Upsert(":memory:", labels("out")), labels("out"), role="sink") as harness:
        for step in steps:
            if step == "record":
                assert harness.process(count := count + 1) == [count]
            elif step == "crash":
                harness.restore()
                count = saved
            else:
                harness.checkpoint(complete=step == "checkpoint")
                saved = count if step == "checkpoint" else saved
    values = harness.values()
    assert (values["numRecordsOut"], values["numRestarts"]) == (count, steps.count("crash"))
    assert values["numCompletedSnapshots"] == steps.count("checkpoint")


def test_a_failed_flush_raises_its_own_error_and_is_counted_and_not_audited(tmp_path):
    with AuditServer() as audit:
        options = labels("out", **{"metrics.audit.proxy.hosts": audit.address})
        with Harness(Upsert(tmp_path / "db", options), options, role="sink") as harness:
            harness.process(1, 2)
            harness.checkpoint()
            harness.process(3, -1)
            with pytest.raises(sqlite3.IntegrityError):
                harness.checkpoint()
            harness.restore()
            harness.process(3)
        (stored,) = harness.function.database.execute("SELECT count(*) FROM ids").fetchone()
        assert stored == harness.values()["numRecordsOut"] == audit.count(8) == 3
    assert harness.values()["numSnapshotError"] == 1
    with pytest.raises(RuntimeError, match="closed"):
        harness.process(4)


class Longest(AggregateFunction):
    def create_accumulator(self):
        return 0

    def add(self, value, accumulator):
        return max(accumulator, len(value))

    def get_result(self, accumulator):
        return accumulator

    def merge(self, a, b):
        return max(a, b)


class Words(KeyedProcessFunction):
    """Uses each kind of state, and tells what is in them when its timer fires."""

    def open(self, context):
        text, metric = Types.STRING(), flink.source_metric(context, labels("words"))
        last = context.get_state(states.ValueStateDescriptor("last", text))
        self.last = flink.timed_state(last, metric, "last")
        self.all = context.get_list_state(states.ListStateDescriptor("all", text))
        self.times = context.get_map_state(states.MapStateDescriptor("times", text, Types.INT()))
        self.least = context.get_reducing_state(states.ReducingStateDescriptor("least", min, text))
        longest = states.AggregatingStateDescriptor("longest", Longest(), Types.INT())
        self.longest = context.get_aggregating_state(longest)

    def process_element(self, word, context):
        self.last.update(word)
        self.times[word] = (self.times.get(word) or 0) + 1
        for state in (self.all, self.least, self.longest):
            state.add(word)
        context.timer_service().register_event_time_timer(1000)
        context.timer_service().register_event_time_timer(500)
        context.timer_service().delete_event_time_timer(500)

    def on_timer(self, timestamp, context):
        held = [list(self.all), sorted(self.times.items()), self.least.get(), self.longest.get()]
        yield json.dumps([context.get_current_key(), timestamp, self.last.value(), *held])


def test_keyed_state_and_timers_give_what_flink_gives():
    words = ["ab", "b", "aaa", "ab"]
    harness = Harness(Words(), labels("words"), role="source", key=lambda word: word[0])
    harness.process(*words[:2])
    harness.checkpoint()
    harness.process("another", "c")
    harness.restore()
    assert harness.process(*words[2:]) == harness.advance(999) == []
    with pytest.raises(RuntimeError, match="only for a record or a timer"):
        harness.function.last.value()

    env = jobs.environment(jobs.settings("process", 1))
    keyed = env.from_collection(words).key_by(lambda word: word[0])
    real = flink.instrument(keyed, Words(), labels("words"), role="source")
    assert sorted(harness.advance(1000)) == sorted(real.execute_and_collect(limit=9)) != []


def test_a_plain_function_is_counted_and_no_jvm_starts():
    run_script("""
        import json
        from pyflink import java_gateway
        from inlong_metrics import flink

        options = {"inlong.metric.labels": "nodeId=n", "dirty.ignore": "true"}
        with flink.testing.Harness(json.loads, options, role="source") as source:
            assert source.process("[1]", "{", "22") == [[1], 22]
        assert [source.values()[n] for n in ("numRecordsIn", "numBytesIn", "dirtyRecordsOut")] == [2, 5, 1]
        with flink.testing.Harness(lambda n: "é" * n, options, role="sink") as sink:
            sink.process(3)
        assert sink.values()["numBytesOut"] == 6
        assert java_gateway._gateway is None
    """)


class Twice(FlatMapFunction):
    def flat_map(self, value):
        yield from (value, value)


async def later(self, checkpoint_id):
    pass


def emitting(self, checkpoint_id):
    yield checkpoint_id


@pytest.mark.parametrize("flush", [later, emitting])
@pytest.mark.filterwarnings("ignore:coroutine 'later' was never awaited")
def test_a_flush_that_would_never_run_is_refused(flush):
    def harness(method):
        return Harness(type("Buffer", (Twice,), {"snapshot_state": method})(), None, role="sink")

    with pytest.raises(TypeError, match=r"Buffer\.snapshot_state must be a plain method"):
        harness(flush)
    decorated = harness(lambda self, checkpoint_id: flush(self, checkpoint_id))
    assert decorated.process(1) == [1, 1]
    with pytest.raises(TypeError, match="must be a plain method"):
        decorated.checkpoint()


def test_checkpoint_methods_that_nothing_calls_are_named(caplog):
    Harness(type("Commit", (Twice,), {"notify_checkpoint_complete": print})(), None, role="sink")
    assert "Nothing calls Commit.notify_checkpoint_complete" in caplog.text


def test_an_instant_is_a_data_time(registry, clock):
    source = SourceExactlyMetric(option(), registry)
    instant = Instant.of_epoch_milli(int(clock.wall() * 1000) - 5000)
    source.wrap_deserialize(bytes, event_time=lambda _: instant)(b"")
    assert source.values()["currentEmitEventTimeLag"] == 5000
