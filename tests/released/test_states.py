"""The documents that write_states.py wrote open whole."""

import pytest

from inlong_metrics import (
    CdcExactlyMetric,
    ManualClock,
    MetricRegistry,
    MetricState,
    RegisteredMetric,
    RowKind,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from tests.released import HOST, MINUTE, RELEASE
from tests.support.audit_server import AuditServer, fields
from tests.support.helpers import option

ORDERS = "database.shop.table.orders."
USERS = "database.shop.schema.public.table.users."
SINK_FAULTS = {
    "dirtyRecordsOut": 8,
    "dirtyBytesOut": 634,
    "numSerializeError": 1,
    "numRecordsOutErrors": 1,
    ORDERS + "dirtyRecordsOut": 2,
    ORDERS + "dirtyBytesOut": 30,
    "topic.rejects.dirtyRecordsOut": 5,
    "topic.rejects.dirtyBytesOut": 600,
}
SINK = {
    **SINK_FAULTS,
    "numRecordsOut": 4321,
    "numRecordsOutForMeter": 0,
    "numBytesOut": 5_000_043_200,
    "numSerializeSuccess": 3,
    "numSnapshotCreate": 1,
    "numCompletedSnapshots": 1,
    ORDERS + "numRecordsOut": 20,
    ORDERS + "numRecordsOutForMeter": 0,
    ORDERS + "numBytesOut": 200,
    "database.shop.schema.public.table.订单.numRecordsOut": 300,
    "database.shop.schema.public.table.订单.numBytesOut": 3000,
    "topic.a.b.numRecordsOut": 4000,
    "topic.a.b.numBytesOut": 40_000,
    "topic.rejects.numRecordsOut": 0,
}
CDC = {
    "numRecordsIn": 602,
    "numBytesIn": 6020,
    "numSnapshotRecords": 570,
    "numInsertDMLRecords": 11,
    "numUpdateBeforeDMLRecords": 7,
    "numUpdateDMLRecords": 8,
    "numDeleteDMLRecords": 5,
    "readPhase.1.readPhaseTimestamp": 1_700_000_000_000,
    "readPhase.2.readPhaseTimestamp": 1_700_000_090_000,
    ORDERS + "numRecordsIn": 529,
    ORDERS + "numBytesIn": 5290,
    ORDERS + "numSnapshotRecords": 500,
    ORDERS + "numInsertDMLRecords": 11,
    ORDERS + "numUpdateBeforeDMLRecords": 7,
    ORDERS + "numUpdateDMLRecords": 8,
    ORDERS + "numDeleteDMLRecords": 3,
    USERS + "numRecordsIn": 73,
    USERS + "numBytesIn": 730,
    USERS + "numSnapshotRecords": 70,
    USERS + "numDeleteDMLRecords": 2,
}
USER_COUNTERS = {
    "refunds": 1,
    "退款": 2,
    "cache.hits": 3,
    "country.NZ.refunds": 4,
    "país.España.缓存.命中": 5,
    "database.shop.table.t.scans": 6,
}
CHECKPOINTS = {
    "numRecordsIn": 2,
    "numBytesIn": 3,
    "numDeserializeSuccess": 2,
    "numDeserializeError": 1,
    "numTransformError": 1,
    "dirtyRecordsOut": 2,
    "dirtyBytesOut": 7,
    "numSnapshotCreate": 6,
    "numSnapshotError": 1,
    "numSnapshotAborted": 2,
    "numCompletedSnapshots": 4,
    "numSnapshotComplete": 4,
    "pendingCheckpoints": 0,
}


def saved(name):
    return MetricState.from_json((RELEASE / "states" / f"{name}.json").read_text("utf-8"))


def opened(kind, state, mode=RegisteredMetric.ALL, **keys):
    """An hour after the documents were written, so that their audit is never too old."""
    registry = MetricRegistry(clock=ManualClock(1_700_003_600))
    return kind(option(mode=mode, **keys), registry, state)


def saved_again(kind, state, mode=RegisteredMetric.ALL):
    with opened(kind, state, mode) as metric:
        return MetricState.from_json(metric.state().to_json())


def assert_shows(metric, expected):
    values = metric.values()
    assert {name: values.get(name) for name in expected} == expected


def delivered(kind, states):
    """Return the rows that reach a proxy, by packet id, sealing time, audit id and minute."""
    with AuditServer() as server:
        for state in states:
            with opened(kind, state, **{"metrics.audit.proxy.hosts": server.address}) as metric:
                assert metric.flush_audit()
    rows = {}
    for (header, group, stream, audit_id, minute), row in server.rows.items():
        # A store collapses a resend only if its whole header is the same.
        header = fields(header)
        (sealed_at,), (packet_id,) = header.pop(4), header.pop(5)
        assert (header, group, stream) == ({1: [HOST.encode()], 3: [b"1"]}, "g", "s")
        rows[packet_id, sealed_at, audit_id, minute] = row
    return rows


WHOLE = {
    "sink": (SinkExactlyMetric, SINK, 1),
    "dirty-sink": (SinkExactlyMetric, SINK, 1),
    "cdc": (CdcExactlyMetric, CDC, 1),
    "user-counters": (SourceExactlyMetric, USER_COUNTERS, 1),
    "checkpoints": (SourceExactlyMetric, CHECKPOINTS, 2),
    "audit": (SourceExactlyMetric, {"numRecordsIn": 12, "numBytesIn": 120}, 1),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_document_opens_whole_and_is_saved_whole(name, caplog):
    kind, expected, restarts = WHOLE[name]
    assert_shows(opened(kind, saved(name)), {**expected, "numRestarts": restarts})
    assert_shows(opened(kind, MetricState.from_json(saved(name).to_json())), expected)
    again = opened(kind, saved_again(kind, saved(name)))
    assert_shows(again, {**expected, "numRestarts": restarts + 1})
    assert not caplog.records


def test_a_dirty_mode_sink_keeps_the_totals_that_it_does_not_show():
    sink = opened(SinkExactlyMetric, saved("dirty-sink"), RegisteredMetric.DIRTY)
    assert_shows(sink, {**SINK_FAULTS, "numRecordsOut": None, "numSnapshotCreate": None})
    state = saved_again(SinkExactlyMetric, saved("dirty-sink"), RegisteredMetric.DIRTY)
    assert_shows(opened(SinkExactlyMetric, state), SINK)


def test_tables_and_topics_count_on():
    sink = opened(SinkExactlyMetric, saved("sink"))
    sink.table("shop", "订单", "public").invoke(1, 1)
    sink.topic("rejects").invoke_dirty(1, 1)
    expected = {
        "numRecordsOut": 4322,
        "numRecordsOutForMeter": 1,
        "database.shop.schema.public.table.订单.numRecordsOut": 301,
        "topic.rejects.dirtyRecordsOut": 6,
    }
    assert_shows(sink, expected)


def test_row_kinds_count_on_and_a_phase_keeps_its_start():
    cdc = opened(CdcExactlyMetric, saved("cdc"))
    cdc.begin_stream()
    cdc.table("shop", "users", "public").output_metrics(1, 1, kind=RowKind.DELETE)
    expected = {
        "numDeleteDMLRecords": 6,
        USERS + "numDeleteDMLRecords": 3,
        "readPhase.2.readPhaseTimestamp": 1_700_000_090_000,
    }
    assert_shows(cdc, expected)


def test_user_counters_count_on():
    source = opened(SourceExactlyMetric, saved("user-counters"))
    group = source.group
    group.counter("refunds", help="Refunded orders.").inc()
    group.counter("退款").inc()
    group.add_group("cache").counter("hits").inc()
    group.add_group("country", "NZ").counter("refunds").inc()
    group.add_group("país", "España").add_group("缓存").counter("命中").inc()
    group.add_group("database", "shop").add_group("table", "t").counter("scans").inc()
    assert_shows(source, {name: count + 1 for name, count in USER_COUNTERS.items()})


def test_undelivered_audit_is_sent_as_it_was_sealed_even_after_a_run_without_audit():
    first = (1408662782947292720, 1_700_000_000_000)
    second = (1651950882661748063, 1_700_000_001_000)
    expected = {
        (*first, 7, MINUTE): (3, 30, 45_000),
        (*first, 1001, MINUTE): (3, 30, 45_000),
        (*second, 7, MINUTE): (4, 40, 60_000),
        (*second, 1001, MINUTE): (4, 40, 60_000),
        (*second, 7, MINUTE + 60_000): (5, 50, -200_000),
        (*second, 1001, MINUTE + 60_000): (5, 50, -200_000),
    }
    for state in (saved("audit"), saved_again(SourceExactlyMetric, saved("audit"))):
        assert delivered(SourceExactlyMetric, [state]) == expected


def rescaled(parallelism):
    return MetricState.redistribute([saved(f"subtask-{index}") for index in range(3)], parallelism)


@pytest.mark.parametrize(
    ("parallelism", "records"), [(1, [222]), (2, [2, 220]), (3, [2, 20, 200]), (4, [2, 20, 200, 0])]
)
def test_a_rescale_conserves_totals_and_audit(parallelism, records):
    states = rescaled(parallelism)
    values = [opened(CdcExactlyMetric, state).values() for state in states]
    assert [each["numRecordsIn"] for each in values] == records
    sums = {
        "numBytesIn": 333,
        "numInsertDMLRecords": 111,
        "numDeleteDMLRecords": 111,
        "country.NZ.refunds": 111,
        ORDERS + "numRecordsIn": 111,
        ORDERS + "numBytesIn": 222,
        ORDERS + "numInsertDMLRecords": 111,
        "database.shop.table.own0.numDeleteDMLRecords": 1,
        "database.shop.table.own1.numDeleteDMLRecords": 10,
        "database.shop.table.own2.numDeleteDMLRecords": 100,
    }
    assert {name: sum(each.get(name, 0) for each in values) for name in sums} == sums
    assert delivered(CdcExactlyMetric, states) == {
        (2214671405571453796, 1_700_000_003_000, 7, MINUTE): (2, 3, 46_000),
        (256589318116307270, 1_700_000_002_000, 7, MINUTE): (20, 30, 440_000),
        (6794471432247050305, 1_700_000_001_000, 7, MINUTE): (200, 300, 4_200_000),
    }


def test_merged_subtasks_keep_the_earliest_start_of_a_phase():
    expected = {"readPhase.2.readPhaseTimestamp": 1_700_000_001_000, "numRestarts": 1}
    assert_shows(opened(CdcExactlyMetric, *rescaled(1)), expected)
