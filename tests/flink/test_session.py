"""The Python end of the companion's protocol, with no JVM."""

import socket
from types import SimpleNamespace

import pytest

pytest.importorskip("pyflink")
from inlong_metrics import MetricState, SinkExactlyMetric
from inlong_metrics.flink._connection import Connection, Message
from inlong_metrics.flink._session import STAGE, Session
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually, option

SETTINGS = {"attempt": 0, "checkpointing": True, "snapshotErrors": None}
OPEN = Message("open", SETTINGS | {"checkpointTimeout": 1000, "reporters": {}})


@pytest.fixture
def audit():
    with AuditServer() as server:
        yield server


@pytest.fixture
def sink(registry, audit):
    return SinkExactlyMetric(option(**{"metrics.audit.proxy.hosts": audit.address}), registry)


@pytest.fixture
def flushed():
    return []


@pytest.fixture
def session(registry, sink, flushed):
    def flush(checkpoint_id):
        flushed.append(checkpoint_id)
        sink.invoke(1 // (checkpoint_id != 13), 0)

    session = Session(registry)
    session.add_stage(sink)
    session.add_flush(SimpleNamespace(snapshot_state=flush), STAGE)
    return session


def send(session, event, **fields):
    reply = session.answer(Message(event, fields))
    assert reply.type == "done", reply
    return reply


def audited(sink, audit):
    assert sink.flush_audit()
    return audit.count(8)


def test_a_checkpoint_from_open_to_the_end_of_input(session, sink, audit, flushed):
    saved = [MetricState({(): {"numRecordsOut": n, "numSnapshotCreate": 4}}) for n in (10, 20)]
    opening = OPEN.fields | {"attempt": 3, "snapshotErrors": {STAGE: 2}}
    session.answer(Message("open", opening, [state.to_json() for state in saved]))
    own, common = map(MetricState.from_json, send(session, "snapshot", id=5).states)
    checkpoints = {"numSnapshotCreate": 5, "numCompletedSnapshots": 1}
    assert own.totals == {(): {"numRecordsOut": 31, "numSnapshotError": 2, **checkpoints}}
    assert (common.totals, common.audit, len(own.audit)) == ({(): checkpoints}, (), 1)
    assert audited(sink, audit) == 0

    send(session, "complete", id=5)
    assert audited(sink, audit) == 1
    for _ in range(2):
        send(session, "abort", id=6)
    send(session, "finish", checkpointFollows=True)
    assert audited(sink, audit) == 1
    send(session, "snapshot", id=7)
    send(session, "complete", id=7)
    assert (audit.count(8), flushed) == (2, [5, 7])
    assert (sink.values()["numRestarts"], sink.values()["numSnapshotAborted"]) == (3, 1)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (Message("suspend", {"checkpointFollows": False}), "'suspend' is not known"),
        (Message("finish", {"checkpointFollows": False}, version="9.9"), "inlong-metrics 9.9"),
        (Message("complete"), "KeyError"),
        (OPEN._replace(states=["{}"]), "not metric state"),
    ],
)
def test_what_is_not_understood_fails_and_releases_nothing(
    session, sink, audit, flushed, event, reason
):
    session.answer(OPEN)
    sink.invoke(5, 0)
    reply = session.answer(event)
    assert (reply.type, reason in reply.fields["reason"]) == ("failed", True)
    assert (audited(sink, audit), flushed) == (0, [])


def test_a_failed_snapshot_passes_its_count_on(session):
    session.answer(OPEN)
    reply = session.answer(Message("snapshot", {"id": 13}))
    assert (reply.type, reply.fields["snapshotErrors"]) == ("failed", {STAGE: 1})
    assert "ZeroDivisionError" in reply.fields["reason"]


@pytest.mark.parametrize("checkpointing", [True, False])
def test_only_without_checkpoints_audit_commits_every_minute(
    session, sink, audit, clock, checkpointing
):
    send(session, "open", **OPEN.fields | {"checkpointing": checkpointing})
    sink.invoke(5, 0)
    counts = []
    for seconds in (59, 1):
        clock.advance(seconds)
        session.current_values()
        counts.append(audited(sink, audit))
    assert counts == [0, 0 if checkpointing else 5]


def test_a_flush_that_is_stuck_fails_the_task_from_the_other_thread(session, clock):
    seen = []

    def flush(_):
        for seconds in (60, 1):
            clock.advance(seconds)
            seen.append([message.type for message in session.current_values()][-1])

    session.add_flush(SimpleNamespace(snapshot_state=flush))
    session.answer(OPEN)
    send(session, "snapshot", id=1)
    assert seen == ["values", "failed"]


def test_the_state_of_a_node_that_a_run_lacks_is_kept_through_a_rescale():
    def run(states, **counts):
        session = Session()
        for node, count in counts.items():
            session.add(node, SinkExactlyMetric(option(node), session.registry))
            session.metrics[node].invoke(count, 0)
        session.answer(OPEN._replace(states=states))
        totals = {
            node: metric.values()["numRecordsOut"] for node, metric in session.metrics.items()
        }
        return send(session, "snapshot", id=1).states[0], totals

    first, second = run([], a=1, b=10)[0], run([], a=2, b=20)[0]
    without_b, totals = run([first, second], a=4)
    assert (totals, run([without_b], a=0, b=0)[1]) == ({"a": 7}, {"a": 7, "b": 30})


def test_only_changes_are_sent(session, sink):
    session.current_values()
    assert session.current_values() == []
    sink.inc_num_serialize_error()
    (message,) = session.current_values()
    path = option().label_pairs
    assert message.fields["changes"] == [
        {"path": path, "name": "numSerializeError", "kind": "counter", "value": 1}
    ]


@pytest.mark.parametrize(
    "garbage", [b"", b"\0\0\0\1{", b"\xff\xff\xff\xff"], ids=["closed", "no JSON", "too long"]
)
def test_the_session_ends_with_its_connection_and_says_why(session, registry, sink, audit, garbage):
    events, values = socket.socketpair(), socket.socketpair()
    session.start(Connection(events[0]), Connection(values[0]))
    companion, mirror = Connection(events[1]), Connection(values[1])
    companion.send(OPEN)
    assert (companion.receive().type, mirror.receive().type) == ("done", "values")
    sink.invoke(5, 0)
    sink.close()
    assert not sink.group.closed
    if garbage:
        events[1].sendall(garbage)
        assert companion.receive().type == "failed"
    companion.close()
    eventually(lambda: registry.closed)
    mirror.close()
    assert audit.count(8) == 0
