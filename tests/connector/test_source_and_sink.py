import array
import inspect
from datetime import datetime, timezone
from types import SimpleNamespace

import numpy
import pytest

from inlong_metrics import (
    CdcExactlyMetric,
    MetricConfigError,
    MetricState,
    SinkExactlyMetric,
    SourceExactlyMetric,
    estimate_size,
)
from tests.support.helpers import option

NOW = 1_700_000_000_000


def java_names(counters, gauges, meters):
    kinds = {"counter": counters, "gauge": gauges, "meter": meters}
    return {name: kind for kind, names in kinds.items() for name in names.split()}


JAVA_SOURCE = java_names(
    "numRecordsIn numBytesIn numRecordsInForMeter numBytesInForMeter numDeserializeSuccess "
    "numDeserializeError numSnapshotCreate numSnapshotError numSnapshotComplete",
    "currentFetchEventTimeLag currentEmitEventTimeLag deserializeTimeLag "
    "snapshotToCheckpointTimeLag",
    "numRecordsInPerSecond numBytesInPerSecond",
)
JAVA_SINK_NORMAL = java_names(
    "numRecordsOut numBytesOut numRecordsOutForMeter numBytesOutForMeter numSerializeSuccess "
    "numSnapshotCreate numSnapshotComplete",
    "serializeTimeLag snapshotToCheckpointTimeLag",
    "numRecordsOutPerSecond numBytesOutPerSecond",
)
JAVA_SINK_DIRTY = java_names(
    "dirtyRecordsOut dirtyBytesOut numSerializeError numSnapshotError", "", ""
)


def picked(metric, names):
    return [metric.values()[name] for name in names.split()]


@pytest.mark.parametrize(
    ("kind", "mode", "expected"),
    [
        *((SourceExactlyMetric, mode, JAVA_SOURCE) for mode in ("ALL", "NORMAL", "DIRTY")),
        (CdcExactlyMetric, "ALL", JAVA_SOURCE),
        (SinkExactlyMetric, "ALL", JAVA_SINK_NORMAL | JAVA_SINK_DIRTY),
        (SinkExactlyMetric, "NORMAL", JAVA_SINK_NORMAL),
        (SinkExactlyMetric, "DIRTY", JAVA_SINK_DIRTY),
    ],
)
def test_each_mode_registers_what_java_does(registry, kind, mode, expected):
    kind(option(mode=mode), registry)
    java = JAVA_SINK_NORMAL | JAVA_SINK_DIRTY if kind is SinkExactlyMetric else JAVA_SOURCE
    registered = {sample.spec.name: sample.spec.kind.value for sample in registry.read().samples}
    assert {name: kind for name, kind in registered.items() if name in java} == expected


def test_estimates(source):
    for record in ("test", "订单", None, ""):
        source.output_metrics_with_estimate(record, 1000)
    assert picked(source, "numRecordsIn numBytesIn numBytesInForMeter") == [4, 10, 10]


def test_every_sink_helper_on_restored_totals(registry):
    saved = {"numRecordsOut": 100, "numBytesOut": 1000, "dirtyRecordsOut": 5, "dirtyBytesOut": 50}
    sink = SinkExactlyMetric(option(), registry, MetricState({(): saved}))
    sink.invoke(2, 20, 1000)
    sink.invoke_dirty(3, 9)
    sink.invoke_dirty_with_estimate("bad")
    sink.invoke_dirty_with_estimate(None)
    sink.inc_num_serialize_success()
    sink.inc_num_serialize_error()
    sink.record_serialize_delay(4)
    sink.inc_num_snapshot_create()
    sink.inc_num_snapshot_error()
    sink.inc_num_snapshot_complete()
    sink.inc_num_completed_snapshots()
    sink.record_snapshot_to_checkpoint_delay(17)
    assert picked(sink, "numRecordsOut numBytesOut dirtyRecordsOut dirtyBytesOut") == [
        102,
        1020,
        10,
        62,
    ]
    assert picked(sink, "numRecordsOutForMeter numBytesOutForMeter") == [2, 20]
    assert picked(sink, "serializeTimeLag snapshotToCheckpointTimeLag") == [4, 17]
    assert (
        picked(sink, "numSerializeSuccess numSerializeError numSnapshotCreate numSnapshotError")
        == [1] * 4
    )
    assert picked(sink, "numSnapshotComplete numCompletedSnapshots") == [2, 2]


@pytest.mark.parametrize(
    "arguments",
    [(-2, 9), (2, -9), (1.5, 1), (1, "1"), (1, None), (1, 1, "now"), (1, 1, datetime(2024, 1, 1)),
     (1, 1, NOW * 1000), (1, 1, float("nan")), (1, 1, NOW, "now")],
)  # fmt: skip
def test_bad_arguments_change_nothing(registry, arguments):
    cdc = CdcExactlyMetric(option(), registry)
    table = cdc.table("db", "t")
    before = cdc.values()
    for count in (cdc.output_metrics, table.output_metrics):
        with pytest.raises((TypeError, ValueError)):
            count(*arguments)
    assert cdc.values() == before


@pytest.mark.parametrize("delay", [-4, None, "1"])
def test_bad_delays_change_nothing(source, delay):
    with pytest.raises((TypeError, ValueError)):
        source.record_deserialize_delay(delay)
    assert source.values()["deserializeTimeLag"] == 0


def test_event_time_lags_move(source):
    lags = "currentFetchEventTimeLag currentEmitEventTimeLag currentReadTimestampMs"
    source.output_metrics(1, 1, NOW - 8)
    assert picked(source, lags) == [0, 8, NOW - 8]
    data_time = datetime.fromtimestamp(NOW // 1000 - 2, timezone.utc)
    source.output_metrics(numpy.int32(1), 1, data_time, numpy.int64(NOW - 500))
    assert picked(source, lags) == [1500, 2000, NOW - 2000]
    for absent in (None, 0, -1):
        source.output_metrics(1, 1, absent, NOW)
    assert picked(source, lags) == [1500, 2000, NOW - 2000]


def test_lag_holds_while_idle_time_grows(source, clock):
    source.output_metrics(1, 1, NOW - 9, NOW - 4)
    clock.advance(30.5)
    assert picked(source, "currentFetchEventTimeLag sourceIdleTime") == [5, 30_500]
    source.wrap_deserialize(len)(b"")
    clock.advance(0.25)
    assert picked(source, "sourceIdleTime") == [250]


def test_idle_time_after_a_burst_is_at_most_a_second_short(source, clock):
    for _ in range(5000):
        source.output_metrics(1, 1)
        clock.advance(0.0005)
    assert picked(source, "sourceIdleTime") == [0]
    for _ in range(1000):
        source.output_metrics(1, 1)
    clock.advance(10)
    assert 9000 <= source.values()["sourceIdleTime"] <= 10_000


def test_watermark_and_backlog_appear_once_given(source, clock):
    assert not {"watermarkLag", "pendingRecords", "pendingBytes"} & source.values().keys()
    source.record_watermark(NOW - 100)
    source.record_watermark(2**63 - 1)
    source.set_pending(7, lambda: 70)
    clock.advance(2)
    assert picked(source, "watermarkLag pendingRecords pendingBytes") == [2100, 7, 70]
    with pytest.raises(ValueError, match="pendingBytes"):
        source.set_pending(8, -1)
    assert picked(source, "pendingRecords") == [7]


def test_busy_time(source, clock):
    decode = source.wrap_deserialize(lambda raw: clock.advance(0.25))
    transform = source.wrap_transform(lambda row: clock.advance(0.125))
    for _ in range(10):
        transform(decode(b""))
        clock.advance(0.625)
    assert picked(source, "busyTimeMsPerSecond") == [375]
    clock.advance(5)
    assert picked(source, "busyTimeMsPerSecond") == [0]


def test_a_second_open_node_points_to_node_id(registry, source):
    with pytest.raises(MetricConfigError, match="own nodeId"):
        SinkExactlyMetric(option(), registry)
    source.output_metrics(2, 1)
    source.close()
    assert not registry.read().samples
    assert source.values()["numRecordsIn"] == 2
    assert SinkExactlyMetric(option(), registry).values()["numRecordsOut"] == 0


def test_wrong_constructor_arguments(registry):
    with pytest.raises(TypeError, match="from_options"):
        SourceExactlyMetric({"inlong.metric.labels": "a=1"}, registry)
    with pytest.raises(TypeError, match="MetricRegistry"):
        SourceExactlyMetric(option(), None)
    with pytest.raises(TypeError, match="from_json"):
        SourceExactlyMetric(option(), registry, "{}")


@pytest.mark.parametrize("kind", [SourceExactlyMetric, SinkExactlyMetric, CdcExactlyMetric])
def test_every_method_works_with_no_option(registry, kind):
    saved = MetricState({(): {"numRecordsIn": 1}}, {"1": 5}, 2)
    metric = kind(None, registry, saved)
    metric.group.add_group("a").counter("c").inc()
    examples = {"fn": len, "iterable": [], "database": "d", "table": "t", "topic": "t"}
    with metric.snapshot(1):
        for name, method in inspect.getmembers(metric, inspect.ismethod):
            if not name.startswith("_"):
                parameters = inspect.signature(method).parameters.values()
                result = method(
                    *(examples.get(p.name, 1) for p in parameters if p.default is p.empty)
                )
                assert result is len or name == "wrap_iter" or not name.startswith("wrap_")
    assert (metric.values(), metric.state(), registry.read().samples) == ({}, saved, ())
    assert not registry.branch.tree._ticking


class Opaque:
    def __init__(self):
        self.text = "x" * 1000


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("record", "size"),
    [(None, 0), ("test", 4), ("订单", 6), ("😀", 4), ("\ud800", 1), (12345, 5), (True, 4), ([1, 2], 6),
     (bytes(1000), 1000), (bytearray(3), 3), (memoryview(array.array("d", [0, 0])), 16),
     (numpy.zeros((2, 3))[:, ::2], 32), ([b"ab", "é"], 4), ({"a": 1}, 8), (Opaque(), 1012), (Unprintable(), 0),
     (SimpleNamespace(topic="t", partition=0, offset=0, value=b"abc"), 3)],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_sizes(record, size):
    assert estimate_size(record) == size
