"""The ages of running calls, of the last write and of the last checkpoint."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import cloudpickle
import pytest

from inlong_metrics import SinkExactlyMetric, SourceExactlyMetric
from tests.support.helpers import option


@pytest.fixture
def source(registry):
    return SourceExactlyMetric(option("in"), registry)


@pytest.fixture
def sink(registry):
    return SinkExactlyMetric(option("out"), registry)


def age(node):
    return node.values()["oldestCallAge"]


@contextmanager
def hanging(call):
    """`call` is given a function that blocks, and runs on another thread."""
    entered, release = threading.Event(), threading.Event()
    thread = threading.Thread(target=call, args=[lambda: entered.set() or release.wait()])
    thread.start()
    try:
        assert entered.wait(10)
        yield
    finally:
        release.set()
        thread.join()


def generator_of(work):
    def rows(raw):
        yield raw
        work()

    return rows


SHAPES = {
    "one argument": lambda work: lambda raw: work(),
    "keywords": lambda work: lambda raw, *, strict=True: work(),
    "optional": lambda work: lambda raw, strict=True: work(),
    "any": lambda work: lambda *arguments: work(),
    "named like our variables": lambda work: lambda probe: work(),
    "generator": generator_of,
}


@pytest.mark.parametrize("calls_before", [0, 3])
@pytest.mark.parametrize(
    "method", ["wrap_deserialize", "wrap_transform", "wrap_serialize", "wrap_write"]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_ages_while_others_come_and_go(source, sink, clock, shape, method, calls_before):
    node, other = (source, sink) if method == "wrap_deserialize" else (sink, source)
    other.wrap_transform(len)
    work = [int]
    wrapped = getattr(node, method)(SHAPES[shape](lambda: work.pop()() if work[1:] else 0))

    def call():
        result = wrapped(b"x")
        return list(result) if shape == "generator" else result

    for _ in range(calls_before):
        call()
    with hanging(lambda block: work.append(block) or call()):
        clock.advance(960)
        call()
        assert (age(node), node.values()["busyTimeMsPerSecond"], age(other)) == (960_000, 1000, 0)
    assert age(node) == 0


@pytest.mark.parametrize("cancel", [False, True])
def test_awaited_calls_age_too(source, sink, clock, cancel):
    async def main():
        gate = asyncio.Event()

        async def wait(raw):
            await gate.wait()

        parse, write = source.wrap_deserialize(wait), sink.wrap_write(wait)
        for _ in range(3):
            gate.clear()
            tasks = [asyncio.create_task(call(b"x")) for call in (parse, write)]
            await asyncio.sleep(0)
            clock.advance(31)
            assert age(source) == age(sink) == 31_000
            for task in tasks:
                task.cancel() if cancel else gate.set()
            await asyncio.wait(tasks)
            assert age(source) == age(sink) == 0

    asyncio.run(main())


def test_the_older_of_two_awaited_calls_counts_whichever_ends_first(source, clock):
    @source.wrap_deserialize
    async def parse(raw):
        await gates[raw].wait()

    async def main():
        for ends, left in (("a", 1000), ("b", 2000)) * 2:
            gates.update(a=asyncio.Event(), b=asyncio.Event())
            tasks = {}
            for name in "ab":
                tasks[name] = asyncio.create_task(parse(name))
                await asyncio.sleep(0)
                clock.advance(1)
            gates[ends].set()
            await tasks[ends]
            assert age(source) == left
            for gate in gates.values():
                gate.set()
            await asyncio.wait(tasks.values())

    gates = {}
    asyncio.run(main())


def test_a_copy_of_a_wrapper_shows_its_own_hang(source):
    @source.wrap_deserialize
    def parse(raw):
        if isinstance(raw, str):
            copy.node.metrics.clock.advance(5)
            ages.append(copy.values()["oldestCallAge"])

    copy, ages = source, []
    for _ in range(3):
        parse(b"x")
    parse, copy, ages = cloudpickle.loads(cloudpickle.dumps((parse, copy, ages)))
    for _ in range(3):
        parse("x")
    assert (ages, age(source)) == ([5000] * 3, 0)


def test_a_future_runs_until_it_is_done(sink, clock):
    future = sink.wrap_write(lambda _: Future())(b"x")
    clock.advance(40)
    assert age(sink) == 40_000
    future.set_result(None)
    assert age(sink) == 0


def test_waiting_for_data_is_no_hang(source, clock):
    with hanging(lambda block: next(source.wrap_iter(iter(block, None)))):
        clock.advance(3600)
        assert "oldestCallAge" not in source.values()


def test_a_long_call_that_keeps_moving_is_no_hang(source, sink, clock):
    ages = []

    def rows(node):
        for _ in range(5):
            clock.advance(10)
            ages.append(age(node))
            yield b"x"

    def read(raw):
        yield from rows(source)

    for _ in range(2):
        list(source.wrap_deserialize(read)(b"x"))
    sink.wrap_write(list)(rows(sink))
    list(sink.wrap_write(lambda batch: (list(batch) for _ in "x"))(rows(sink)))
    assert max(ages) == 10_000


def test_only_records_that_wait_count_against_a_sink(sink, clock):
    encode, write = sink.wrap_serialize(str), sink.wrap_write(len)
    assert not {"lastWriteAge", "unwrittenTime"} & set(sink.values())
    write([encode(1), encode(2)])
    clock.advance(1000)
    assert (sink.values()["lastWriteAge"], sink.values()["unwrittenTime"]) == (1_000_000, 0)
    batch = [encode(3), encode(4)]
    clock.advance(65)
    assert sink.values()["unwrittenTime"] == 60_000
    write(batch)
    assert sink.values()["lastWriteAge"] == sink.values()["unwrittenTime"] == 0


def test_a_checkpoint_is_overdue_by_the_nodes_own_pace(source, clock):
    def overdue_after(seconds, records=1):
        source.output_metrics(records, 0)
        clock.advance(seconds)
        return source.values()["checkpointOverdueTime"] / 1000

    assert not {"lastCheckpointAge", "checkpointOverdueTime"} & set(source.values())
    for number in range(3):
        with source.snapshot(number):
            pass
        source.notify_checkpoint_complete(number)
        assert overdue_after(101, records=int(number < 2)) == 0
    assert overdue_after(2000, records=0) == 0
    assert source.values()["lastCheckpointAge"] == 2_101_000
    assert (overdue_after(301), overdue_after(50)) == (0, 50)


def test_a_first_checkpoint_that_never_completes_is_overdue(source, clock):
    with source.snapshot(1):
        clock.advance(200)
        assert source.values()["checkpointOverdueTime"] == 200_000


def test_a_close_during_a_crash_is_no_orderly_end(source, sink):
    with pytest.raises(KeyError), source:
        raise KeyError
    sink.close()
    assert ("hasEnded" in source.values(), sink.values()["hasEnded"]) == (False, 1)
