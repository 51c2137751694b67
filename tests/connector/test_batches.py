"""What counts as how many records and bytes, and which argument is the record."""

import asyncio
import csv
import io
import itertools
import json
import random
import signal
import sqlite3
import time
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    ManualClock,
    MetricConfigError,
    MetricRegistry,
    SinkExactlyMetric,
    SourceExactlyMetric,
    estimate_size,
)
from inlong_metrics._connector import sizes
from tests.connector.test_hooks import counts, written
from tests.support.helpers import option

ROWS = [(number, f"customer {number:04}") for number in range(1000, 2000)]
ROWS_SIZE = sum(map(estimate_size, ROWS))


@pytest.fixture
def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE orders (id, customer)")
    yield connection
    connection.close()


@pytest.mark.parametrize("make", [list, tuple, deque, set, iter, lambda rows: (r for r in rows)])
@pytest.mark.parametrize("record", [1, "rows"])
def test_each_form_of_batch_counts_its_rows(sink, database, make, record, caplog):
    def insert(sql, rows):
        database.executemany(sql, rows)

    sink.wrap_write(insert, record=record)("INSERT INTO orders VALUES (?, ?)", rows=make(ROWS))
    assert database.execute("SELECT count(*) FROM orders").fetchone() == (1000,)
    assert (written(sink), caplog.records) == ((1000, ROWS_SIZE, 0), [])


def test_a_tuple_of_fields_and_the_list_of_writerow_are_one_record(sink):
    sink.wrap_write(len)(("ab", "c"))
    sink.wrap_write(csv.writer(io.StringIO()).writerow)(["ab", "c"])
    assert written(sink) == (2, 6, 0)


def test_an_iterator_counts_only_as_far_as_it_is_consumed(sink):
    rows = iter([b"a", b"bb", b"ccc"])
    assert sink.wrap_write(next)(rows) == b"a"
    assert (written(sink), list(rows)) == ((1, 1, 0), [b"bb", b"ccc"])

    async def lines():
        yield b"ab"
        yield b"cd"

    async def write(rows):
        return [row async for row in rows]

    asyncio.run(sink.wrap_write(write)(lines()))
    assert written(sink) == (3, 5, 0)


def test_files_and_cursors_are_passed_untouched(sink, database, caplog):
    for stream in (io.StringIO("a\nb\n"), database.execute("SELECT 1")):
        assert sink.wrap_write(lambda given: given)(stream) is stream
        assert len(list(stream)) > 0
        assert f"cannot count a {type(stream).__name__}" in caplog.text


@given(st.lists(st.text() | st.binary() | st.none(), max_size=60), st.sampled_from([1, 300]))
def test_texts_and_buffers_are_sized_exactly(records, longer):
    sink = SinkExactlyMetric(option(), MetricRegistry(clock=ManualClock()))
    for batch in [records] + [[r for r in records if type(r) is kind] for kind in (str, bytes)]:
        batch = [record and record * (longer if batch is not records else 1) for record in batch]
        before = written(sink)
        sink.wrap_write(len)(batch)
        size = sum(len(r.encode() if type(r) is str else r or b"") for r in batch)
        assert written(sink) == (before[0] + len(batch), before[1] + size, 0)


def test_large_buffers_with_text_among_them_are_sized_exactly(sink):
    sink.wrap_write(len)([bytes(2000), b"", "订单", bytes(2000), bytes(2000), bytes(2000)])
    assert written(sink) == (6, 8006, 0)


@given(st.integers(0, 99), st.sampled_from([40, 1000, 20_000]), st.sampled_from([5, 400]))
def test_a_long_batch_of_objects_is_estimated_within_a_fifth(seed, count, longest):
    chance = random.Random(seed)
    rows = [{"id": n, "note": "x" * chance.randrange(longest)} for n in range(count)]
    with mock.patch.object(sizes, "_batches", itertools.count(seed)):  # It moves the sample.
        assert estimate_size(rows) == pytest.approx(sum(len(str(row)) for row in rows), rel=0.2)


@dataclass
class Order:
    payload: bytes


class Slotted:
    __slots__ = ("__payload",)

    def __init__(self, payload):
        self.__payload = payload


@pytest.mark.parametrize("make", [Order, Slotted, lambda p: {"a": [Slotted(p)]}, lambda p: (1, p)])
def test_a_binary_field_counts_as_its_bytes(make):
    assert estimate_size(make(bytes(1000))) == pytest.approx(1000, rel=0.05)


def test_a_record_that_holds_itself_is_sized():
    record = {"raw": b"\0"}
    record["left"] = record["right"] = record
    holder = Slotted(None)
    holder._Slotted__payload = [holder] * 9
    assert 0 < estimate_size(record) < 100
    assert 0 < estimate_size(holder) < 10**6


@pytest.mark.parametrize(
    ("hook", "arguments", "advice"),
    [
        (lambda connection, rows: None, (object(), ROWS), "'rows'"),
        (lambda topic, value: None, ("orders", "text"), "'value'"),
        (lambda *arguments: None, ("INSERT", iter(ROWS)), "1"),
        (lambda rows, table: None, (ROWS, "orders"), None),
        (lambda line, columns=(): None, ("text", ["a"]), None),
    ],
)
def test_one_message_names_the_argument_that_looks_like_the_data(
    source, sink, caplog, hook, arguments, advice
):
    for wrap in (sink.wrap_write, source.wrap_deserialize):
        caplog.clear()
        for wrapper in (wrap(hook), wrap(hook, record=0)):
            for _ in range(5):
                wrapper(*arguments)
        assert len(caplog.records) == bool(advice)
        assert not advice or f"Pass record={advice}" in caplog.text


def test_sqlites_executemany(sink, database, caplog):
    sink.wrap_write(database.executemany)("INSERT INTO orders VALUES (?, ?)", ROWS)
    assert "looks more like the data" in caplog.text
    sink.wrap_write(database.executemany, record=1)("INSERT INTO orders VALUES (?, ?)", ROWS)
    assert written(sink)[0] == 1001


def test_record_counts_after_self_and_must_exist(source):
    class Reader:
        def decode(self, topic, raw):
            return raw

        decode = source.wrap_deserialize(decode, record=1)

    for _ in range(4):
        Reader().decode("a topic", b"abc")
        source.wrap_deserialize(lambda topic, raw: raw, record="raw")("a topic", b"abc")
    assert counts(source) == (8, 0, 8, 24)
    for record in ("data", 2, -1, True):
        with pytest.raises(MetricConfigError, match=r"^record: .*\(topic, raw\)"):
            source.wrap_deserialize(lambda topic, raw: raw, record=record)


def test_wrap_iter_yields_the_same_items_and_times_only_its_steps(source, clock, database):
    def items():
        for item in (b"abc", "é", None, [], [b"a", b"b"]):
            clock.advance(0.25)
            yield item
        raise OSError

    taken = []
    with pytest.raises(OSError):
        for item in source.wrap_iter(items()):
            taken.append(item)
            clock.advance(10)
    assert taken == [b"abc", "é", None, [], [b"a", b"b"]]
    assert (counts(source), source.values()["deserializeTimeLag"]) == ((5, 1, 4, 7), 250)
    database.executemany("INSERT INTO orders VALUES (?, ?)", ROWS)
    assert list(source.wrap_iter(database.execute("SELECT * FROM orders"))) == ROWS
    assert counts(source)[2:] == (1004, 7 + ROWS_SIZE)
    assert len(list(source.wrap_iter(csv.reader(["a,b,c", "d,e,f"])))) == 2
    assert counts(source)[2] == 1006


def test_wrap_iter_takes_async_iterables_and_extractors(source):
    async def pages():
        yield {"rows": 3, "at": 1_699_999_999}

    async def read():
        extractors = {"rows": lambda p: p["rows"], "size": len, "event_time": lambda p: p["at"]}
        return [page async for page in source.wrap_iter(pages(), time_unit="s", **extractors)]

    assert len(asyncio.run(read())) == 1
    assert (counts(source), source.values()["currentEmitEventTimeLag"]) == ((1, 0, 3, 2), 1000)


@given(st.lists(st.lists(st.booleans(), max_size=4), max_size=6), st.booleans())
def test_the_fast_wrapper_of_a_generator_counts_as_the_general_one_does(inputs, sends):
    totals = []
    for extractors in ({}, {"rows": lambda _: 1}):
        clock = ManualClock()
        source = SourceExactlyMetric(option(**{"dirty.ignore": True}), MetricRegistry(clock=clock))

        def divide(raw):
            for good in json.loads(raw):
                yield 1 // good

        rows = source.wrap_deserialize(divide, **extractors)
        for goods in [[True], *inputs]:
            items = rows(json.dumps(goods))
            if sends and goods[:2] == [True, True]:
                assert [next(items), items.send("an answer")] == [1, 1]
            list(items)
        totals.append(list(counts(source)))
        totals[-1] += [
            source.values().get(n) for n in ("dirtyBytesOut", "numDeserializeIncomplete")
        ]
    assert totals[0] == totals[1]


class Slow:
    def __str__(self):
        time.sleep(5)
        return ""


@pytest.mark.parametrize("where", ["sizing", "extractor", "hook"])
def test_a_timeout_from_a_signal_reaches_the_caller(registry, where):
    class Timeout(Exception):
        pass

    def give_up(*_):
        raise Timeout

    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), registry)
    hook = (lambda raw: str(Slow())) if where == "hook" else id
    decode = source.wrap_deserialize(
        hook, size=(lambda _: str(Slow())) if where == "extractor" else None
    )
    before = signal.signal(signal.SIGALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(Timeout):
            decode(Slow() if where == "sizing" else b"")
    finally:
        signal.signal(signal.SIGALRM, before)
    assert source.values()["dirtyRecordsOut"] == 0


def test_whole_decimals_are_amounts(sink):
    sink.invoke(Decimal(1), Decimal("4096.0"))
    for bad in (Decimal("1.5"), Decimal("NaN"), Decimal("Infinity"), Decimal("1e999999999")):
        with pytest.raises((TypeError, ValueError)):
            sink.invoke(1, bad)
    assert written(sink) == (1, 4096, 0)


def test_filtered_records_are_saved(source, registry):
    source.filtered()
    source.filtered(4)
    restored = SourceExactlyMetric(option("again"), registry, source.state())
    restored.filtered()
    assert restored.values()["numRecordsFiltered"] == 6


def test_named_transforms_are_timed_apart(source):
    divide = source.wrap_transform(source.wrap_transform(lambda n: 1 / n, name="a"), name="b")
    divide(1)
    with pytest.raises(ZeroDivisionError):
        source.wrap_transform(lambda n: 1 / n, name="b")(0)
    values = source.values()
    assert [values[f"{at}numTransformError"] for at in ("", "transform.a.", "transform.b.")] == [
        1,
        0,
        1,
    ]
    assert source.group.add_group("transform", "a").histogram("processingLatency").count == 1
