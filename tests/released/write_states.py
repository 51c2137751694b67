"""Writes state documents into the given release's folder."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from inlong_metrics import (
    CdcExactlyMetric,
    ManualClock,
    MetricRegistry,
    RegisteredMetric,
    RowKind,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from tests.released import HOST, MINUTE
from tests.support.audit_server import AuditServer
from tests.support.helpers import option


def fail(_):
    raise OSError("failed on purpose")


def sink(new, clock, mode=RegisteredMetric.ALL):
    metric = new(SinkExactlyMetric, mode, **{"dirty.ignore": "true"})
    encode = metric.wrap_serialize(json.dumps)
    for record in (1, 2, 3, b"four"):
        encode(record)
    with suppress(OSError):
        metric.wrap_write(fail)("lost")
    metric.invoke(1, 5_000_000_000)
    metric.table("shop", "orders").invoke(20, 200)
    metric.table("shop", "orders").invoke_dirty(2, 30)
    metric.table("shop", "订单", "public").invoke(300, 3000)
    metric.topic("a.b").invoke(4000, 40_000)
    metric.topic("rejects").invoke_dirty(5, 600)
    return metric


def dirty_sink(new, clock):
    return sink(new, clock, RegisteredMetric.DIRTY)


def cdc(new, clock):
    metric = new(CdcExactlyMetric)
    orders, users = metric.table("shop", "orders"), metric.table("shop", "users", "public")
    metric.begin_snapshot()
    orders.output_snapshot(500, 5000)
    users.output_snapshot(70, 700)
    clock.advance(90)
    metric.begin_stream()
    orders.output_metrics(11, 110, kind=RowKind.INSERT)
    orders.output_metrics(7, 70, kind=RowKind.UPDATE_BEFORE)
    orders.output_metrics(8, 80, kind=RowKind.UPDATE_AFTER)
    orders.output_metrics(3, 30, kind=RowKind.DELETE)
    users.output_metrics(2, 20, kind=RowKind.DELETE)
    users.output_metrics(1, 10)
    return metric


def user_counters(new, clock):
    metric = new(SourceExactlyMetric)
    metric.group.counter("refunds").inc(1)
    metric.group.counter("退款").inc(2)
    metric.group.add_group("cache").counter("hits").inc(3)
    metric.group.add_group("country", "NZ").counter("refunds").inc(4)
    metric.group.add_group("país", "España").add_group("缓存").counter("命中").inc(5)
    # It looks like a table, but is not one.
    metric.group.add_group("database", "shop").add_group("table", "t").counter("scans").inc(6)
    return metric


def checkpoints(new, clock):
    """The state is of a second run, and is taken inside its snapshot."""
    first = new(SourceExactlyMetric, **{"dirty.ignore": "true"})
    decode = first.wrap_deserialize(json.loads)
    for raw in (b"1", b"22", b"{{{{"):
        decode(raw)
    first.wrap_transform(fail)("bad")
    for checkpoint_id in range(1, 6):
        with first.snapshot(checkpoint_id):
            pass
        if checkpoint_id in (2, 4):
            first.notify_checkpoint_aborted(checkpoint_id)
        else:
            first.notify_checkpoint_complete(checkpoint_id)
    with suppress(OSError):
        first.wrap_snapshot(fail)(6)
    return new(SourceExactlyMetric, state=first.state())


def audit(new, clock):
    metric = new(SourceExactlyMetric, audited=True, **{"metrics.audit.key": "7&1001"})
    metric.output_metrics(3, 30, MINUTE + 5000)
    with metric.snapshot(1):
        pass
    clock.advance(1)
    metric.output_metrics(4, 40, MINUTE + 6000)
    # Data from the future has a negative delay.
    metric.output_metrics(5, 50, MINUTE + 61_000)
    return metric


def subtask(index):
    def record(new, clock):
        metric, rows = new(CdcExactlyMetric, audited=True), 10**index
        clock.advance(3 - index)
        metric.begin_stream()
        metric.table("shop", "orders").output_metrics(rows, 2 * rows, MINUTE, kind=RowKind.INSERT)
        metric.table("shop", f"own{index}").output_metrics(rows, rows, MINUTE, kind=RowKind.DELETE)
        metric.group.add_group("country", "NZ").counter("refunds").inc(rows)
        return metric

    return record


DOCUMENTS = {
    "sink": sink,
    "dirty-sink": dirty_sink,
    "cdc": cdc,
    "user-counters": user_counters,
    "checkpoints": checkpoints,
    "audit": audit,
    **{f"subtask-{index}": subtask(index) for index in range(3)},
}


def document(record, audit_address):
    clock = ManualClock(1_700_000_000)

    def new(kind, mode=RegisteredMetric.ALL, state=None, audited=False, **keys):
        if audited:
            keys["metrics.audit.proxy.hosts"] = audit_address
        return kind(option(mode=mode, **keys), MetricRegistry(clock=clock), state)

    with record(new, clock) as metric, metric.snapshot(100):
        return metric.state().to_json()


if __name__ == "__main__":
    folder = Path(sys.argv[1], "states")
    folder.mkdir(parents=True)
    with AuditServer() as server, mock.patch("socket.gethostname", return_value=HOST):
        for name, record in DOCUMENTS.items():
            (folder / f"{name}.json").write_text(document(record, server.address), "utf-8")
        assert not server.rows
