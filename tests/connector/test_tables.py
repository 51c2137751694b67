import pytest

from inlong_metrics import CdcExactlyMetric, MetricRegistry, MetricState, RowKind, SinkExactlyMetric
from tests.support.helpers import option


def test_sink_tables_and_topics(registry, clock):
    sink = SinkExactlyMetric(option(), registry)
    sink.table("db", "t").invoke(2, 20)
    sink.table("db", "t", "sc").invoke(1, 5)
    sink.table("db", "t", "").invoke_dirty(1, 3)
    sink.table(None, "t").invoke(1, 1)
    sink.topic("a&b").invoke_with_estimate("abc")
    sink.topic(" ").invoke(1, 1)
    expected = {
        "numRecordsOut": 6,
        "numBytesOut": 30,
        "dirtyBytesOut": 3,
        "database.db.table.t.numBytesOut": 20,
        "database.db.table.t.dirtyRecordsOut": 1,
        "database.db.schema.sc.table.t.numBytesOut": 5,
        "topic.a&b.numBytesOut": 3,
    }
    assert expected.items() <= sink.values().items()
    copy = SinkExactlyMetric(option(), MetricRegistry(clock=clock), sink.state())
    assert expected.items() <= copy.values().items()
    assert copy.values()["topic.a&b.numBytesOutForMeter"] == 0
    assert sum(name.endswith(".numRecordsOut") for name in sink.values()) == 3


def test_a_closed_table_leaves_the_totals_and_can_come_back(registry):
    cdc = CdcExactlyMetric(option(), registry)
    table = cdc.table("db", "t")
    table.output_metrics(3, 30)
    table.close()
    assert not any(name.startswith("database") for name in cdc.values())
    cdc.table("db", "t").output_metrics(1, 1)
    table.close()
    assert (cdc.values()["numRecordsIn"], cdc.values()["database.db.table.t.numRecordsIn"]) == (
        4,
        1,
    )


def test_counts_by_row_kind(registry):
    cdc = CdcExactlyMetric(option(), registry)
    table = cdc.table("db", "t")
    table.output_snapshot(10, 0)
    for rows, kind in enumerate(RowKind, 1):
        table.output_metrics(rows, 0, kind=kind)
    with pytest.raises(TypeError, match="RowKind"):
        table.output_metrics(1, 0, kind="INSERT")
    names = "RecordsIn SnapshotRecords InsertDMLRecords UpdateBeforeDMLRecords UpdateDMLRecords"
    for prefix in ("num", "database.db.table.t.num"):
        values = [cdc.values()[prefix + name] for name in [*names.split(), "DeleteDMLRecords"]]
        assert values == [20, 10, 1, 2, 3, 4]


def test_snapshot_progress_and_phases(registry, clock):
    cdc = CdcExactlyMetric(option(), registry)

    def gauges():
        names = "isSnapshotting isStreamReading isBinlogReading numTablesRemaining "
        names += "numTablesSnapshotted numSnapshotSplitsRemaining numSnapshotSplitsProcessed"
        return [cdc.values()[name] for name in [*names.split(), "numSnapshotSplitsFinished"]]

    first, second = cdc.table("db", "a"), cdc.table("db", "b")
    cdc.begin_snapshot()
    first.plan_splits(1)
    second.plan_splits(3, finished=2)
    with first.split():
        assert gauges() == [1, 0, 0, 2, 0, 1, 1, 2]
    with pytest.raises(OSError, match="lost"), second.split():
        raise OSError("lost")
    assert gauges() == [1, 0, 0, 1, 1, 1, 0, 3]
    with second.split():
        clock.advance(3)
    cdc.begin_stream()
    assert gauges() == [0, 1, 1, 0, 2, 0, 0, 4]

    clock.advance(60)
    (merged,) = MetricState.redistribute([cdc.state(), cdc.state()], 1)
    copy = CdcExactlyMetric(option("copy"), registry, merged)
    copy.begin_stream()
    stamps = [copy.values()[f"readPhase.{phase}.readPhaseTimestamp"] for phase in "12"]
    assert stamps == [1_700_000_000_000, 1_700_000_003_000]


@pytest.mark.parametrize(
    "close",
    [
        lambda cdc, table: table.group.close(),
        lambda cdc, _: cdc.group.add_group("database", "db").close(),
    ],
    ids=["its group", "a group above it"],
)
def test_a_table_comes_back_however_it_was_closed(registry, close):
    cdc = CdcExactlyMetric(option(), registry)
    cdc.table("db", "t").plan_splits(3)
    close(cdc, cdc.table("db", "t"))
    cdc.table("db", "t").output_metrics(5, 0)
    assert cdc.values()["database.db.table.t.numRecordsIn"] == 5
    assert cdc.values()["numSnapshotSplitsRemaining"] == 0
    assert cdc.state().totals[("database", "db"), ("table", "t")] == {"numRecordsIn": 5}


@pytest.mark.parametrize("closed", [0, 1])
@pytest.mark.parametrize("topic_first", [True, False])
def test_a_topic_is_not_another_sink_with_that_label(registry, topic_first, closed):
    first = SinkExactlyMetric(option(), registry)
    if topic_first:
        first.topic("t")
    second = SinkExactlyMetric(option("n&topic=t"), registry)
    both = [first.topic("t"), second]
    both[0].invoke(1, 0)
    both[1].invoke(10, 0)
    assert first.state().totals == {
        (): {"numRecordsOut": 1},
        (("topic", "t"),): {"numRecordsOut": 1},
    }
    assert second.state().totals == {(): {"numRecordsOut": 10}}
    both[closed].close()
    samples = registry.read().samples
    left = [s.value for s in samples if s.spec.name == "numRecordsOut" and len(s.scope.path) == 4]
    assert left == [[10, 1][closed]]


def test_a_table_past_the_cap_takes_no_lock_and_is_reported_once_there_is_room(clock):
    registry = MetricRegistry(max_series=100, clock=clock)
    cdc, filler = CdcExactlyMetric(option(), registry), registry.add_group("filler")
    for number in range(100):
        filler.counter(f"c{number}")
    cdc.table("db", "first past the cap")
    tree = registry.branch.tree
    lock, tree._lock = tree._lock, None
    for _ in range(3):
        cdc.table("db", "t").output_metrics(1, 0)
    assert ("db", "t", None) in cdc._tables.by_key
    tree._lock = lock
    filler.close()
    clock.advance(1)
    cdc.table("db", "t").output_metrics(1, 0)
    assert (cdc.values()["numRecordsIn"], cdc.values()["database.db.table.t.numRecordsIn"]) == (
        4,
        1,
    )


@pytest.mark.parametrize(
    ("mode", "shown"),
    [
        ("DIRTY", {"dirtyRecordsOut", "dirtyBytesOut"}),
        (
            "NORMAL",
            {
                f"num{noun}Out{view}"
                for noun in ("Records", "Bytes")
                for view in ("", "ForMeter", "PerSecond")
            },
        ),
    ],
)
def test_a_sinks_mode_holds_for_its_tables_and_all_is_still_saved(registry, mode, shown):
    sink = SinkExactlyMetric(option(mode=mode), registry)
    sink.topic("t").invoke(2, 20)
    sink.topic("t").invoke_dirty(1, 3)
    copy = SinkExactlyMetric(option("copy", mode), registry, sink.state())
    for node in (sink, copy):
        assert {name[8:] for name in node.values() if name.startswith("topic.t.")} == shown
    assert copy.state().totals[(("topic", "t"),)] == {
        "numRecordsOut": 2,
        "numBytesOut": 20,
        "dirtyRecordsOut": 1,
        "dirtyBytesOut": 3,
    }
