import gc
import random
import sys
import threading
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inlong_metrics import (
    AuditPacket,
    AuditRow,
    CdcExactlyMetric,
    ManualClock,
    MetricConfigError,
    MetricOption,
    MetricRegistry,
    MetricState,
    RowKind,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from inlong_metrics._connector.audit import ledger, wire
from inlong_metrics._connector.parts import audit
from tests.support.audit_server import FAULTS, AuditServer
from tests.support.helpers import eventually, free_port, in_threads, option, run_script

NOW = 1_700_000_000_000
MINUTE = NOW // 60_000 * 60_000
T0 = MINUTE - 600_000


@pytest.fixture
def server():
    with AuditServer() as running:
        yield running


def audited(server, kind=SourceExactlyMetric, state=None, **keys):
    parsed = option(**{"metrics.audit.proxy.hosts": server.address, **keys})
    return kind(parsed, MetricRegistry(clock=ManualClock()), state)


def snapshot(metric, checkpoint_id):
    with metric.snapshot(checkpoint_id):
        return metric.state().to_json()


def complete(metric, checkpoint_id):
    metric.notify_checkpoint_complete(checkpoint_id)
    assert metric.flush_audit()


def test_frames_are_inlongs_bytes():
    gc.collect()
    packet = AuditPacket(
        1, 1700000041234, "127.0.0.1", "g", "s", (AuditRow(1699999980000, 7, 3, 30, -2),)
    )
    assert wire.request_frame(packet, 5).hex() == (
        "0000004f0802124b080512170a093132372e302e302e311a013120929298ffbc3128011a2e08e0b394ffbc31"
        "1201671a01732201372803301e38feffffffffffffffff0142022d3148ffffffffffffffffff01"
    )
    assert wire.is_success(bytes.fromhex("08031a020805"), 5)
    for other in ("08031a00", "08031a0408051001", "2200", ""):
        assert not wire.is_success(bytes.fromhex(other), 5)


def test_completion_releases_all_before_its_barrier_and_nothing_later(server):
    source = audited(server)
    for checkpoint_id, rows in ((1, 3), (2, 5), (3, 7), (4, 11)):
        source.output_metrics(rows, 1, T0)
        snapshot(source, checkpoint_id)
    source.output_metrics(13, 1, T0)
    source.notify_checkpoint_aborted(1)
    assert source.flush_audit()
    assert server.count() == 0
    complete(source, 3)
    assert server.count() == 15
    source.notify_checkpoint_complete(4)
    source.close()
    assert server.count() == 26


def test_a_sinks_flush_belongs_to_its_checkpoint_and_a_sources_later_reads_do_not(server):
    for metric, count in (
        (audited(server), "output_metrics"),
        (audited(server, SinkExactlyMetric), "invoke"),
    ):
        with metric.snapshot(1):
            getattr(metric, count)(2, 1)
        complete(metric, 1)
    assert (server.totals(7), server.totals(8)) == ({}, {MINUTE: 2})


def test_minutes_ids_sizes_and_weighted_delay(server):
    sink = audited(server, SinkExactlyMetric, **{"metrics.audit.key": "8&9&8"})
    for rows, data_time in ((100, T0), (1, T0 + 59_999), (1, T0 + 60_000), (1, 0), (0, T0)):
        sink.invoke(rows, 10, data_time)
    sink.invoke_dirty(4, 40)
    sink.commit_audit()
    sink.close()
    assert server.totals(8) == server.totals(9) == {T0: 101, T0 + 60_000: 1, MINUTE: 1}
    assert server.totals(8, column=1)[T0] == 20
    assert server.totals(8, column=2)[T0] == 101 * (NOW - T0) - 59_999


def test_wrappers_are_audited(server):
    source = audited(server)
    source.wrap_deserialize(int)("12")
    source.wrap_deserialize(int, event_time=lambda t: t)(str(T0))
    source.commit_audit()
    source.close()
    assert server.totals() == {MINUTE: 1, T0: 1}
    assert server.totals(column=1) == {MINUTE: 2, T0: 13}
    assert source.values()["numRecordsIn"] == 2


def test_long_and_odd_ids_stay_whole_and_within_the_frame_limit(server, registry):
    group, stream = "a:b" + "订" * 97, "😀" * 100
    keys = {"inlong.metric.labels": f"groupId={group}&streamId={stream}"}
    parsed = MetricOption.from_options(keys | {"metrics.audit.proxy.hosts": server.address})
    with SourceExactlyMetric(parsed, registry) as source:
        for minute in range(250):
            source.output_metrics(1, 1, T0 - 60_000 * minute)
        source.commit_audit()
    assert server.count() == 250
    assert {key[1:3] for key in server.rows} == {(group, stream)}


def test_row_kinds_go_to_their_own_ids(server):
    cdc = audited(
        server,
        CdcExactlyMetric,
        **{"metrics.changelog.audit.key": "INSERT=11&DELETE=12&UPDATE_AFTER=14"},
    )
    for kind in RowKind:
        cdc.table("db", "t").output_metrics(1, 7, T0, kind=kind)
    cdc.table("db", "t").output_snapshot(5, 0)
    cdc.output_metrics_with_estimate("text", T0)
    cdc.commit_audit()
    cdc.close()
    assert [server.count(audit_id) for audit_id in (11, 12, 14)] == [7, 1, 1]
    assert {key[3] for key in server.rows} == {11, 12, 14}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_a_matching_success_counts_as_delivered(server, caplog, fault):
    server.behaviour = fault
    source = audited(server)
    source.output_metrics(3, 1, T0)
    source.commit_audit()
    eventually(lambda: source.values()["auditSendErrors"] >= 2)
    assert (source.values()["auditBacklogRows"], source.values()["auditRowsSent"]) == (1, 0)
    server.behaviour = "ok"
    source.close()
    assert (server.count(), source.values()["auditBacklogRows"], len(caplog.records)) == (3, 0, 1)


def test_failover_between_hosts(server):
    for _ in range(5):
        hosts = f"127.0.0.1:{free_port()},{server.address}"
        with audited(server, **{"metrics.audit.proxy.hosts": hosts}) as source:
            source.output_metrics(1, 1)
            source.commit_audit()
    assert server.count() == 5


def test_a_stalled_proxy_holds_up_neither_checkpoints_nor_close(server, caplog):
    server.behaviour = "stall"
    source = audited(server, **{"metrics.audit.close.timeout": "300 ms"})
    start = time.monotonic()
    for checkpoint_id in range(50):
        source.output_metrics(1, 1, T0)
        snapshot(source, checkpoint_id)
        source.notify_checkpoint_complete(checkpoint_id)
    source.close()
    assert time.monotonic() - start < 2.5
    assert "the counts of 50 records are undelivered" in caplog.text
    server.behaviour = "ok"
    audited(server, state=source.state()).close()
    assert server.count() == 50


def test_past_the_cap_the_oldest_rows_go(server, caplog, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_BACKLOG_ROWS", 10)
    monkeypatch.setattr(audit, "MAX_BACKLOG_ROWS", 10)
    source = audited(server)
    for minute in range(25):
        source.output_metrics(1, 1, T0 + 60_000 * minute)
        snapshot(source, minute)
    assert (source.values()["auditBacklogRows"], source.values()["auditRowsDropped"]) == (10, 15)
    complete(source, 24)
    assert sorted(server.totals()) == [T0 + 60_000 * minute for minute in range(15, 25)]
    assert len(caplog.records) == 1


def test_runaway_data_times_stay_bounded(server):
    source = audited(server)
    for minute in range(130_000):
        source.output_metrics(1, 1, T0 + 60_000 * minute)
    assert sum(map(len, source.node.traffic.channel.minutes.parts())) <= 20_000
    assert source.values()["auditBacklogRows"] <= ledger.MAX_BACKLOG_ROWS


def test_rows_too_old_for_the_proxy_are_counted(server, caplog):
    with audited(server) as source:
        source.output_metrics(1, 1, NOW - 8 * 86_400_000)
        source.output_metrics(1, 1, NOW)
        source.commit_audit()
    assert (source.values()["auditRowsTooOld"], source.values()["auditRowsSent"]) == (1, 2)
    assert "7 or more days" in caplog.text


def test_a_backfill_loses_nothing_that_inlong_would_accept(server):
    chance = random.Random(1)
    times = [NOW - chance.randrange(365 * 86_400_000) for _ in range(300_000)]
    with audited(server) as source:
        for data_time in times:
            source.output_metrics(1, 1, data_time)
        source.commit_audit()
    first = MINUTE - 7 * 86_400_000 + 60_000
    assert {m: n for m, n in server.totals().items() if m >= first} == Counter(
        each // 60_000 * 60_000 for each in times if each >= first
    )
    assert source.values()["auditRowsDropped"] == 0


def test_counts_are_sent_even_if_no_thread_can_start(server, monkeypatch):
    source, start = audited(server), threading.Thread.start

    def refuse_ours(thread):
        if thread.name.startswith("inlong"):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_ours)
    source.output_metrics(3, 1)
    source.commit_audit()
    assert (source.flush_audit(), server.count()) == (True, 3)


def test_interrupts_during_commit_flush_and_close_lose_nothing(server):
    done = run_script(f"""
        import random, signal
        from inlong_metrics import *
        keys = {{"inlong.metric.labels": "groupId=g&streamId=s", "metrics.audit.proxy.hosts": "{server.address}"}}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        chance, interrupts = random.Random(1), 0
        for _ in range(30):
            source = SourceExactlyMetric(MetricOption.from_options(keys), MetricRegistry())
            for call in [source.commit_audit, source.flush_audit] * 5 + [source.commit_audit, source.close]:
                if call == source.commit_audit:
                    source.output_metrics(1, 1)
                try:
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 5e-4))
                    call()
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    interrupts += 1
                    call()
        print(interrupts)
    """)
    assert int(done.stdout) > 20
    assert server.count() == 180


def test_a_commit_from_atexit_is_delivered(server):
    for before, after in (("atexit.register(end)", ""), ("", "atexit.register(end)")):
        done = run_script(f"""
            import atexit
            def end():
                source.commit_audit()
                print(source.flush_audit())
            {before}
            from inlong_metrics import *
            keys = {{"inlong.metric.labels": "groupId=g&streamId=s", "metrics.audit.proxy.hosts": "{server.address}"}}
            source = SourceExactlyMetric(MetricOption.from_options(keys), MetricRegistry())
            source.output_metrics(3, 1)
            {after}
        """)
        assert done.stdout == "True\n"
    assert server.count() == 6


def test_counts_that_were_never_committed_are_logged(server, caplog):
    with audited(server) as source:
        source.output_metrics(3, 1)
    assert "the counts of 3 records are lost" in caplog.text


def test_counts_are_exact_under_a_line_tracer(server):
    source, interval = audited(server), sys.getswitchinterval()

    def trace(*_):
        return trace

    def work():
        sys.settrace(trace)
        for number in range(3000):
            source.output_metrics(1, 1, T0 + number % 3 * 60_000)
            if number % 100 == 0:
                source.commit_audit()

    sys.setswitchinterval(1e-5)
    try:
        in_threads(4, work)
    finally:
        sys.setswitchinterval(interval)
    source.commit_audit()
    source.close()
    assert server.count() == 12_000


def test_threads_that_have_ended_leave_their_counts_and_nothing_else(server):
    source = audited(server)
    for _ in range(2000):
        in_threads(1, lambda: source.output_metrics(1, 1, T0))
    assert len(list(source.node.traffic.channel.minutes.parts())) < 200
    source.commit_audit()
    source.close()
    assert server.count() == 2000


def test_an_id_too_long_for_inlongs_store_is_refused(server):
    keys = {"inlong.metric.labels": f"groupId={'g' * 101}&streamId=s"}
    with pytest.raises(MetricConfigError, match="groupId of at most 100 characters"):
        MetricOption.from_options(keys | {"metrics.audit.proxy.hosts": server.address})


EVENTS = st.lists(
    st.tuples(st.just("record"), st.integers(0, 11))
    | st.tuples(
        st.sampled_from(
            [
                "snapshot",
                "snapshot",
                "abort",
                "complete",
                "complete unheard",
                "crash",
                "proxy",
                "peek",
            ]
        ),
        st.integers(0, 11),
    ),
    min_size=15,
    max_size=60,
)


@settings(max_examples=150)
@given(EVENTS)
def test_audited_totals_equal_the_committed_records(events):
    with AuditServer() as server:
        subtasks = [audited(server)]
        recorded, pending = Counter(), {}
        committed, saved = Counter(), [None]

        def restart(parallelism):
            for subtask in subtasks:
                subtask.close(timeout=0)
            states = MetricState.redistribute(
                [s and MetricState.from_json(s) for s in saved], parallelism
            )
            return [audited(server, state=state) for state in states]

        for checkpoint_id, (event, number) in enumerate(events, 1):
            chosen = sorted(pending)[number % len(pending)] if pending else None
            if event == "record":
                minute = T0 + number % 4 * 60_000
                subtasks[number % len(subtasks)].output_metrics(number + 1, 1, minute + number)
                recorded[minute] += number + 1
            elif event == "snapshot":
                pending[checkpoint_id] = (
                    recorded.copy(),
                    [snapshot(s, checkpoint_id) for s in subtasks],
                )
            elif event == "peek":
                subtasks[0].state()
            elif event == "proxy":
                server.behaviour = (*FAULTS, *["ok"] * 6)[number]
            elif event == "crash":
                subtasks, recorded, pending = restart(number % 3 + 1), committed.copy(), {}
            elif chosen and event == "abort":
                del pending[chosen]
                for subtask in subtasks:
                    subtask.notify_checkpoint_aborted(chosen)
            elif chosen:
                committed, saved = pending[chosen]
                pending = {key: value for key, value in pending.items() if key > chosen}
                for subtask in subtasks if event == "complete" else ():
                    subtask.notify_checkpoint_complete(chosen)
                    subtask.flush_audit(0.002)
            assert not Counter(server.totals()) - committed

        server.behaviour = "ok"
        for subtask in restart(2):
            subtask.close()
        assert server.totals() == committed
