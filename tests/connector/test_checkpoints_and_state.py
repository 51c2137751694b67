import asyncio
import gc
import json
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    CdcExactlyMetric,
    ManualClock,
    MetricRegistry,
    MetricState,
    RowKind,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from tests.support.helpers import option


def checkpoints(metric):
    names = "numSnapshotCreate numSnapshotError numCompletedSnapshots numSnapshotAborted"
    return [metric.values()[name] for name in [*names.split(), "pendingCheckpoints"]]


def snapshots(metric, *ids):
    for checkpoint_id in ids:
        with metric.snapshot(checkpoint_id):
            pass


def restored(kind, metric, **more):
    state = MetricState.from_json(metric.state().to_json())
    return kind(option(**more), MetricRegistry(clock=ManualClock()), state)


def test_completion_counts_once_and_forgets_lower_ids(source, clock):
    snapshots(source, 1, 2, 3)
    clock.advance(0.25)
    for checkpoint_id in (2, 2, 1, 0):
        source.notify_checkpoint_complete(checkpoint_id, size=100 * checkpoint_id)
    assert checkpoints(source) == [3, 0, 1, 0, 1]
    values = source.values()
    assert (values["snapshotToCheckpointTimeLag"], values["lastCheckpointDuration"]) == (250, 250)
    assert values["lastCheckpointSize"] == 200
    source.notify_checkpoint_complete(9)
    assert checkpoints(source) == [3, 0, 1, 0, 0]


def test_errors_and_aborts(source, clock):
    with pytest.raises(OSError, match="disk"), source.snapshot(1):
        raise OSError("disk")
    snapshots(source, 2)
    for checkpoint_id in (1, 2, 2, 7):
        source.notify_checkpoint_aborted(checkpoint_id)
    source.notify_checkpoint_complete(1)
    assert checkpoints(source) == [1, 1, 0, 1, 0]
    clock.advance(5)
    assert source.values()["checkpointFailureRate"] == 2 / 60
    assert source.values()["checkpointCompletionRate"] == 0


def test_wrap_snapshot(source):
    class Connector:
        @source.wrap_snapshot
        def plain(self, checkpoint_id):
            return 1 / checkpoint_id

        @source.wrap_snapshot
        async def waiting(self, context):
            return "saved"

        @source.wrap_snapshot
        def stepwise(self, checkpoint_id):
            yield "part"

    connector = Connector()
    assert connector.plain(checkpoint_id=1) == 1
    assert asyncio.run(connector.waiting(SimpleNamespace(get_checkpoint_id=lambda: 2))) == "saved"
    assert list(connector.stepwise(3)) == ["part"]
    with pytest.raises(ZeroDivisionError):
        connector.plain(0)
    with pytest.raises(TypeError, match="checkpoint id"):
        connector.plain("four")
    source.notify_checkpoint_complete(2)
    assert checkpoints(source) == [3, 1, 1, 0, 1]


def test_memory_is_flat_under_records_and_checkpoints_that_never_complete(source):
    decode = source.wrap_deserialize(len)

    def run(ids):
        for checkpoint_id in ids:
            snapshots(source, checkpoint_id)
            for _ in range(10):
                decode(b"abc")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = run(range(3000)), run(range(3000, 12_000))
    finally:
        tracemalloc.stop()
    assert after - before < 50_000
    assert checkpoints(source) == [12_000, 0, 0, 0, 1024]


def test_a_restore_keeps_totals_and_causes_no_spike(source):
    source.output_metrics(600, 6000)
    source.group.add_group("country", "NZ").counter("orders").inc(3)
    with source.snapshot(1):
        copy = restored(SourceExactlyMetric, source)
    copy.node.metrics.clock.advance(5)
    values = copy.values()
    assert (values["numRecordsIn"], values["numRecordsInForMeter"]) == (600, 0)
    assert (values["numRecordsInPerSecond"], values["checkpointCompletionRate"]) == (0, 0)
    assert copy.group.add_group("country", "NZ").counter("orders").count == 3
    assert checkpoints(copy) == [1, 0, 1, 0, 0]
    assert (values["numRestarts"], restored(SourceExactlyMetric, copy).values()["numRestarts"]) == (
        1,
        2,
    )


def test_totals_that_a_mode_hides_are_still_saved(registry):
    sink = SinkExactlyMetric(option(mode="DIRTY"), registry)
    sink.invoke(5, 50)
    sink.invoke_dirty(1, 2)
    values = restored(SinkExactlyMetric, restored(SinkExactlyMetric, sink, mode="NORMAL")).values()
    assert (values["numRecordsOut"], values["dirtyBytesOut"]) == (5, 2)


@pytest.mark.parametrize(
    ("old", "expected"),
    [(0, [None, None]), (2, [10, 20, None]), (4, [10, 20, 70]), (10, [150, 400]),
     (10, [30, 70, 110, 340]), (7, [10, 20, 30, 220]), (3, [60])],
)  # fmt: skip
def test_rescaling_shares_as_java_does(old, expected):
    states = [MetricState({(): {"numRecordsIn": 10 * (n + 1)}}) for n in range(old)]
    shares = MetricState.redistribute(states, len(expected))
    assert [share and share.totals[()]["numRecordsIn"] for share in shares] == expected


@given(st.integers(1, 6), st.integers(1, 8))
def test_after_a_rescale_each_subtask_has_counted_each_checkpoint_once(before, after):
    def node(state=None):
        return SourceExactlyMetric(option(), MetricRegistry(clock=ManualClock()), state)

    old = [node() for _ in range(before)]
    for source in old:
        source.output_metrics(7, 0)
        source.group.add_group("own").counter("numSnapshotCreate").inc()
        for checkpoint_id in range(12):
            snapshots(source, checkpoint_id)
            end = (
                source.notify_checkpoint_aborted
                if checkpoint_id < 2
                else source.notify_checkpoint_complete
            )
            end(checkpoint_id)
    new = [node(state) for state in MetricState.redistribute([s.state() for s in old], after)]
    assert [checkpoints(source) for source in new] == [[12, 0, 10, 2, 0]] * after
    assert {source.values()["numRestarts"] for source in new} == {1}
    for name, each in (("numRecordsIn", 7), ("own.numSnapshotCreate", 1)):
        assert sum(source.values().get(name, 0) for source in new) == each * before


NAMES = st.sampled_from(["a.b", "a", "b", "a&b=c", 'q"\\', "订单", " ", "null"])
RECORDS = st.lists(st.tuples(NAMES, NAMES, st.none() | NAMES, st.sampled_from(RowKind)), max_size=8)


@given(st.lists(st.none() | RECORDS, max_size=5), st.lists(st.integers(1, 5), max_size=3))
def test_table_totals_survive_any_chain_of_rescales(subtasks, parallelisms):
    def run(states, work):
        nodes = [CdcExactlyMetric(option(), MetricRegistry(clock=ManualClock()), s) for s in states]
        for node, records in zip(nodes, work, strict=False):
            for database, table, schema, kind in records or ():
                node.table(database, table, schema).output_metrics(1, 2, kind=kind)
        return [MetricState.from_json(node.state().to_json()) for node in nodes]

    states = [
        work and state
        for work, state in zip(subtasks, run([None] * len(subtasks), subtasks), strict=True)
    ]
    states = [state or None for state in states]
    for parallelism in parallelisms:
        states = run(MetricState.redistribute(states, parallelism), [])
    (merged,) = run(MetricState.redistribute(states, 1), [])
    (direct,) = run([None], [[record for records in subtasks for record in records or ()]])
    assert merged.totals == direct.totals


VERSION_1 = (
    '{"version":1,"totals":[[[],{"numRecordsIn":3,"numBytesIn":30}],'
    '[[["database","db"],["table","a.b"]],{"numRecordsIn":2}],[[["cache",null]],{"hits":4}]],'
    '"phases":{"1":1700000000000},"restarts":2,'
    '"audit":[[9,1700000041234,"host","g","s",[[1699999980000,7,3,30,-2]]]]}'
)


def test_version_1_opens_whole(registry):
    state = MetricState.from_json(VERSION_1)
    assert state.to_json() == VERSION_1
    cdc = CdcExactlyMetric(option(), registry, state)
    values = cdc.values()
    assert (values["numBytesIn"], values["database.db.table.a.b.numRecordsIn"]) == (30, 2)
    assert (values["cache.hits"], values["readPhase.1.readPhaseTimestamp"]) == (4, 1700000000000)
    assert (cdc.state().totals, cdc.state().audit) == (state.totals, state.audit)


def test_a_run_with_metrics_off_hands_state_on_as_it_came(registry):
    off = CdcExactlyMetric(None, registry, MetricState.from_json(VERSION_1))
    off.output_metrics(5, 5)
    off.begin_stream()
    with off.snapshot(1):
        assert off.state().to_json() == VERSION_1


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", "[" * 100_000, VERSION_1[:-9], VERSION_1.replace(":3,", ":-3,"),
     VERSION_1.replace(":3,", ":3.5,"), VERSION_1.replace('"db"', "7"), VERSION_1.replace(",30,-2", ""),
     VERSION_1.replace('"cache"', '""')],
    ids=range(10),
)  # fmt: skip
def test_damaged_state_is_refused(text):
    with pytest.raises(ValueError, match="not metric state"):
        MetricState.from_json(text)


def test_newer_state_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        MetricState.from_json(json.dumps({"version": 2}))


def test_a_saved_counter_may_become_another_kind(source):
    source.group.counter("depth").inc()
    copy = restored(SourceExactlyMetric, source)
    copy.group.gauge("depth").set(7)
    assert copy.values()["depth"] == 7
