"""A record counts as written only once its write has succeeded."""

import asyncio
import inspect
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import ManualClock, MetricRegistry, SinkExactlyMetric
from tests.connector.test_hooks import counts, passes_through, run_to_the_end
from tests.support.audit_server import AuditServer
from tests.support.helpers import option

BATCH = [b"ab"] * 100


def outcome(sink):
    names = ("numRecordsOut", "numRecordsOutFailed", "numRecordsOutErrors")
    return tuple(sink.values()[name] for name in names)


async def awaited(rows, fails):
    await asyncio.sleep(0)
    return 1 / (not fails)


def yielding(rows, fails):
    yield 1 / (not fails)


async def awaited_and_yielding(rows, fails):
    yield 1 / (not fails)


@pytest.mark.parametrize("hook", [awaited, yielding, awaited_and_yielding])
@pytest.mark.parametrize("hide", [passes_through, lambda fn: lambda rows, fails: fn(rows, fails)])
def test_work_behind_a_plain_function_is_followed(source, sink, hook, hide):
    for wrapper in (sink.wrap_write(hide(hook)), source.wrap_deserialize(hide(hook))):
        for fails in [True] * 10 + [False] * 4:
            with suppress(ZeroDivisionError):
                run_to_the_end(lambda w=wrapper, f=fails: w(b"ab", f))
    assert (outcome(sink), counts(source)) == ((4, 10, 10), (4, 10, 4, 8))


def test_a_write_that_times_out_or_is_cancelled_has_failed(sink):
    @sink.wrap_write
    async def write(rows):
        await asyncio.sleep(60)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(write(BATCH), 0.01)
        task = sink.wrap_write(lambda rows: asyncio.ensure_future(asyncio.sleep(60)))(BATCH)
        task.cancel()
        await asyncio.wait([task])

    assert inspect.iscoroutinefunction(write)
    asyncio.run(main())
    assert outcome(sink) == (0, 200, 2)


def test_a_future_counts_when_it_is_done(sink, clock):
    write = sink.table("db", "t").wrap_write(lambda rows: Future())
    good, bad, cancelled = (write(BATCH) for _ in range(3))
    assert outcome(sink) == (0, 0, 0)
    clock.advance(2)
    good.set_result(None)
    bad.set_exception(OSError())
    cancelled.cancel()
    assert outcome(sink) == (100, 200, 2)
    values = sink.values()
    assert (values["database.db.table.t.numBytesOut"], values["currentSendTime"]) == (200, 2000)


def test_a_coroutine_that_gives_a_future_counts_when_that_is_done(sink):
    @sink.wrap_write
    async def send(raw):
        return asyncio.get_running_loop().create_future()

    async def main():
        acknowledgement = await send(b"a")
        assert outcome(sink) == (0, 0, 0)
        acknowledgement.set_result(None)
        await acknowledgement  # It is done, so no callback has run yet.
        assert sink.state().totals[()]["numRecordsOut"] == 1

    asyncio.run(main())
    assert outcome(sink) == (1, 0, 0)


def test_a_state_has_every_write_that_was_waited_for(sink):
    with ThreadPoolExecutor(4) as pool:
        write = sink.wrap_write(lambda rows: pool.submit(len, rows))
        for done in range(1, 300):
            write(BATCH).result()
            assert sink.state().totals[()]["numRecordsOut"] == 100 * done


def test_an_acknowledged_write_is_only_timed(sink, clock):
    sink.wrap_write(lambda raw: clock.advance(0.5), acknowledged=True)(b"a")
    sink.invoke_failed(3)
    assert (outcome(sink), sink.values()["currentSendTime"]) == ((0, 3, 1), 500)


def test_a_rollback_and_a_retry_are_written_and_audited_once(registry):
    with AuditServer() as audit:
        with SinkExactlyMetric(
            option(**{"metrics.audit.proxy.hosts": audit.address}), registry
        ) as sink:
            write = sink.wrap_write(len, event_time=lambda rows: 1_699_999_000_000)
            for commits in (False, True):
                with suppress(OSError), sink.transaction():
                    for _ in range(5):
                        write(BATCH)
                        sink.topic("t").invoke(100, 200)
                    assert outcome(sink)[0] == 0
                    if not commits:
                        raise OSError
            sink.commit_audit()
        assert audit.totals(8) == {1_699_998_960_000: 500, 1_699_999_980_000: 500}
    assert (outcome(sink), sink.values()["topic.t.numRecordsOut"]) == ((1000, 1000, 1), 500)
    assert sink.values()["maxEndToEndLag"] == 1_000_000


BLOCKS = st.recursive(st.integers(0, 400), lambda inner: st.tuples(st.lists(inner), st.booleans()))


@given(st.lists(BLOCKS))
def test_only_writes_whose_blocks_all_end_well_are_written(blocks):
    sink = SinkExactlyMetric(option(), MetricRegistry(clock=ManualClock()))
    sink.wrap_write(len)

    def run(block):
        if isinstance(block, int):
            for _ in range(block):
                sink.invoke(1, 0)
            return block, block
        with suppress(OSError), sink.transaction():
            inner = [run(part) for part in block[0]]
            if not block[1]:
                raise OSError
        return sum(good for good, _ in inner) * block[1], sum(every for _, every in inner)

    results = [run(block) for block in blocks]
    good, every = (sum(result[n] for result in results) for n in (0, 1))
    assert outcome(sink)[:2] == (good, every - good)


def test_a_transaction_belongs_to_its_own_thread_task_and_sink(sink, registry):
    other = SinkExactlyMetric(option("other"), registry)

    async def attempt(rows, fails):
        with suppress(OSError), sink.transaction():
            sink.invoke(rows, 0)
            other.invoke(rows, 0)
            await asyncio.sleep(0)
            if fails:
                # Without the GIL, a new thread would inherit this task's context.
                thread = threading.Thread(target=Context().run, args=(sink.invoke, 100, 0))
                thread.start()
                thread.join()
                raise OSError

    async def main():
        await asyncio.gather(attempt(1, True), attempt(10, False))

    asyncio.run(main())
    assert (outcome(sink), other.values()["numRecordsOut"]) == ((110, 1, 1), 11)


def test_a_future_that_outlasts_its_transaction_shares_its_fate(sink):
    write = sink.wrap_write(lambda rows: Future())
    with suppress(OSError), sink.transaction():
        undone = write(BATCH[:1])
        raise OSError
    with sink.transaction():
        kept = write(BATCH)
    for future in (undone, kept):
        future.set_result(None)
    assert outcome(sink)[:2] == (100, 1)


@pytest.mark.parametrize("commits", [True, False])
def test_a_state_that_is_stored_by_the_transaction_has_its_writes(registry, commits):
    with AuditServer() as audit:
        options = option(**{"metrics.audit.proxy.hosts": audit.address})
        with SinkExactlyMetric(options, registry) as sink:
            with suppress(OSError), sink.transaction():
                sink.table("db", "t").invoke(7, 70)
                with sink.snapshot(1):
                    state = sink.state()
                if not commits:
                    raise OSError
            sink.notify_checkpoint_complete(1)
        assert sink.values()["numRecordsOut"] == audit.count(8) == 7 * commits
        with SinkExactlyMetric(options, registry, state) as restored:
            values = restored.values()
        assert values["numRecordsOut"] == values["database.db.table.t.numRecordsOut"] == 7
        assert audit.count(8) == 7
