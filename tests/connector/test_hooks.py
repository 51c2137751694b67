import asyncio
import functools
import inspect
import json
import pickle
import time
import traceback
from concurrent.futures import Future
from contextlib import nullcontext
from decimal import Decimal
from unittest.mock import Mock

import cloudpickle
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    SKIPPED,
    ManualClock,
    MetricRegistry,
    SinkExactlyMetric,
    SourceExactlyMetric,
    estimate_size,
)
from tests.support.helpers import option, run_python


def counts(source):
    names = ("numDeserializeSuccess", "numDeserializeError", "numRecordsIn", "numBytesIn")
    return tuple(source.values()[name] for name in names)


def written(sink):
    names = ("numRecordsOut", "numBytesOut", "numRecordsOutErrors")
    return tuple(sink.values()[name] for name in names)


@given(st.lists(st.text(max_size=5) | st.binary(max_size=5) | st.none()), st.integers(1, 60))
def test_counts_match_what_was_passed(records, repeats):
    source = SourceExactlyMetric(option(), MetricRegistry(clock=ManualClock()))
    decode = source.wrap_deserialize(len)
    records = records * repeats
    for record in records:
        if record is None:
            with pytest.raises(TypeError):
                decode(record)
        else:
            assert decode(record) == len(record)
    good = [r.encode() if isinstance(r, str) else r for r in records if r is not None]
    assert counts(source) == (len(good), records.count(None), len(good), sum(map(len, good)))


def test_the_same_exception_goes_on_and_an_interrupt_is_no_error(source):
    def fail(error):
        raise error

    for error in (KeyError("x"), KeyboardInterrupt()):
        with pytest.raises(type(error)) as raised:
            source.wrap_deserialize(fail)(error)
        assert raised.value is error
    assert counts(source) == (0, 1, 0, 0)
    assert source.values()["numRecordsInErrors"] == 1
    assert source.values()["dirtyRecordsOut"] == 0


def test_lag_is_the_newest_duration_however_it_was_recorded(source, clock):
    decode = source.wrap_deserialize(lambda seconds: clock.advance(seconds))
    decode(0.25)
    assert source.values()["deserializeTimeLag"] == 250
    clock.advance(10)
    assert source.values()["deserializeTimeLag"] == 250
    source.record_deserialize_delay(42)
    assert source.values()["deserializeTimeLag"] == 42
    decode(0.5)
    assert source.values()["deserializeTimeLag"] == 500
    assert source.group.histogram("deserializeTime").count == 3
    assert source.values()["numDeserializeSuccess"] == 2


def test_nested_timings_are_each_right(registry, source, clock):
    @source.wrap_deserialize
    def decode(depth):
        clock.advance(1)
        return depth and decode(depth - 1)

    decode(2)
    (histogram,) = [s.histogram for s in registry.read().samples if s.since_start and s.histogram]
    assert histogram.lifetime.total == 1000 + 2000 + 3000


def passes_through(fn):
    @functools.wraps(fn)
    def wrapper(*args, **keywords):
        return fn(*args, **keywords)

    return wrapper


def injects(fn):
    @functools.wraps(fn)
    def wrapper(raw):
        return fn(raw, "injected")

    return wrapper


SCALE = numpy.array([1, 2])


def echo(raw):
    return raw


class Proxy:
    def __init__(self, answer):
        self.answer = answer

    def __getattr__(self, name):
        return self.answer(self)

    def __call__(self, raw):
        return raw


@pytest.mark.parametrize(
    ("fn", "args", "keywords"),
    [
        (lambda raw: raw, (), {"raw": "123"}),
        (lambda raw, /, extra: extra, ("123",), {"extra": 2}),
        (lambda raw, a=1, *, b=2: (a, b), ("123", 5), {"b": 6}),
        (lambda raw, *, needed: needed, ("123",), {"needed": 6}),
        (lambda raw, /, **more: more, ("123",), {"raw": 6}),
        (lambda *args: args, ("123", 4), {}),
        (lambda raw=None: raw, (), {"raw": "123"}),
        (lambda bytes, len, _start: len, ("123", 1, 2), {}),
        (lambda result, start: (result, start), (), {"start": 1, "result": "123"}),
        (lambda clock, fn=1, *, second: (clock, fn, second), ("123",), {"second": 2, "fn": 3}),
        (lambda raw, **more: more, ("123",), {"second": 2}),
        (lambda raw, a, b: (a, b), ("123", 1), {"b": 2}),
        (lambda raw, a=1, b=2: (a, b), ("123",), {"b": 3}),
        (lambda raw, scale=SCALE: scale.sum(), ("123",), {}),
        (Mock(spec=echo, return_value=1), ("123",), {}),
        (Proxy(lambda proxy: proxy), ("123",), {}),
        (Proxy(lambda proxy: 7), ("123",), {}),
        (json.loads, ("1.5",), {"parse_float": Decimal}),
        (functools.partial(json.loads, parse_int=str), ("123",), {}),
        (bytes.decode, (b"123", "ascii"), {}),
        (int, ("123", 8), {}),
        (Decimal, ("123",), {}),
        (json.JSONDecoder().decode, ("123",), {}),
        (passes_through(lambda raw: raw), (), {"raw": "123"}),
        (injects(lambda raw, client: client), ("123",), {}),
    ],
    ids=lambda _: "",
)
def test_any_signature_is_forwarded_and_its_first_argument_sized(source, fn, args, keywords):
    assert source.wrap_deserialize(fn)(*args, **keywords) == fn(*args, **keywords)
    assert counts(source) == (1, 0, 1, 3)


def test_methods(source):
    class Reader:
        @source.wrap_deserialize
        def plain(self, raw: str) -> int:
            """Docs."""
            return 1

        @source.wrap_deserialize
        @passes_through
        def decorated(self, raw):
            return 2

        @source.wrap_deserialize
        @classmethod
        def of_class(cls, raw):
            return 3

        @source.wrap_deserialize
        @staticmethod
        def static(raw):
            return 4

    reader = Reader()
    calls = (reader.plain, reader.decorated, reader.of_class, reader.static)
    assert [call("abc") for call in calls] == [1, 2, 3, 4]
    assert counts(source) == (4, 0, 4, 12)
    assert (reader.plain.__name__, reader.plain.__doc__) == ("plain", "Docs.")
    assert str(inspect.signature(reader.plain)) == "(raw: str) -> int"


def test_async(source, clock):
    class Decoder:
        async def __call__(self, raw):
            await asyncio.sleep(0)
            clock.advance(0.5)
            return json.loads(raw)

    decode = source.wrap_deserialize(Decoder())

    async def both():
        return await asyncio.gather(decode("12"), decode("{"), return_exceptions=True)

    good, bad = asyncio.run(both())
    assert inspect.iscoroutinefunction(decode)
    assert (good, type(bad), counts(source)) == (12, json.JSONDecodeError, (1, 1, 1, 2))
    assert source.values()["deserializeTimeLag"] == 500


def test_a_generator_counts_its_rows_and_only_its_own_time(source, clock):
    @source.wrap_deserialize
    def split(raw):
        for part in raw.split():
            clock.advance(0.25)
            yield int(part)
        return "end"

    for _ in split("1 2 3"):
        clock.advance(10)
    assert counts(source) == (1, 0, 3, 5)
    assert source.values()["deserializeTimeLag"] == 750
    with pytest.raises(StopIteration, match="end"):
        next(split("  "))
    assert counts(source) == (2, 0, 3, 7)
    with pytest.raises(ValueError, match="invalid literal"):
        list(split("1 x"))
    assert counts(source) == (2, 1, 4, 10)
    abandoned = split("1 2")
    next(abandoned)
    abandoned.close()
    assert counts(source) == (3, 1, 5, 13)


def test_a_generator_still_takes_send_and_throw(source):
    @source.wrap_deserialize
    def echo(raw):
        try:
            yield (yield raw)
        except KeyError:
            yield "caught"

    items = echo("a")
    assert [next(items), items.send("b"), items.throw(KeyError())] == ["a", "b", "caught"]


def test_async_generator(source):
    @source.wrap_deserialize
    async def split(raw):
        for part in raw.split():
            yield int(part)

    async def collect(raw):
        return [row async for row in split(raw)]

    assert asyncio.run(collect("1 2")) == [1, 2]
    with pytest.raises(ValueError, match="invalid literal"):
        asyncio.run(collect("x"))
    assert counts(source) == (1, 1, 2, 3)


def test_an_envelope_adds_its_rows(source):
    decode = source.wrap_deserialize(
        lambda message: message["rows"],
        size=lambda message: message["bytes"],
        rows=len,
        event_time=lambda rows: rows[0],
    )
    decode({"rows": [1_699_999_999_000] * 3, "bytes": 50})
    assert counts(source) == (1, 0, 3, 50)
    assert source.values()["currentEmitEventTimeLag"] == 1000


@pytest.mark.parametrize("name", ["size", "rows", "event_time"])
@pytest.mark.parametrize("read", [lambda record: {}[record], lambda record: record])
def test_a_failing_extractor_is_logged_once_and_harms_nothing(registry, caplog, name, read):
    source = SourceExactlyMetric(option(**{"dirty.ignore": "true"}), registry)
    decode = source.wrap_deserialize(str, **{name: read})
    assert [decode("secret"), decode("secret")] == ["secret", "secret"]
    assert counts(source) == (2, 0, 2, 12)
    assert len(caplog.records) == 1
    assert f"{name}=" in caplog.text
    assert "secret" not in caplog.text


def test_serialize_counts_calls_and_write_counts_records(sink, clock):
    encode = sink.wrap_serialize(json.dumps)

    @sink.wrap_write
    def write(batch):
        clock.advance(0.125)
        batch.clear()

    batch = [encode("é"), encode(12)]
    with pytest.raises(TypeError):
        encode({1})
    assert written(sink) == (0, 0, 0)
    write(batch)
    with pytest.raises(AttributeError):
        write(b"abc")
    assert written(sink) == (2, 10, 1)
    values = sink.values()
    assert (values["numSerializeSuccess"], values["numSerializeError"]) == (2, 1)
    assert values["currentSendTime"] == 125


def test_a_writing_generator_counts_when_it_is_done(sink):
    @sink.wrap_write
    def write(batch):
        yield from batch

    acknowledgements = write([b"a", b"bc"])
    next(acknowledgements)
    assert written(sink) == (0, 0, 0)
    list(acknowledgements)
    assert written(sink) == (2, 3, 0)

    abandoned = write([b"a", b"bc"])
    next(abandoned)
    abandoned.close()
    assert written(sink) == (2, 3, 0)


def test_transform(source):
    transform = source.wrap_transform(lambda number: 1 / number)
    assert transform(2) == 0.5
    with pytest.raises(ZeroDivisionError):
        transform(0)
    assert source.values()["numTransformError"] == 1
    assert source.group.histogram("processingLatency").count == 1
    assert counts(source) == (0, 0, 0, 0)


@pytest.mark.parametrize("keys", [{}, {"metrics.audit.proxy.hosts": "127.0.0.1:1"}])
def test_a_function_holding_our_objects_survives_cloudpickle_and_starts_at_zero(keys):
    registry = MetricRegistry()
    source = SourceExactlyMetric(option(**keys), registry)
    decode, own = source.wrap_deserialize(json.loads), source.group.counter("own")
    decode("1")
    own.inc()
    for held in ([decode, own, source, registry], [registry, source, own, decode]):
        copies = cloudpickle.loads(cloudpickle.dumps(held))
        copy_decode, copy_own, copy_source, copy_registry = copies[
            :: 1 if held[0] is decode else -1
        ]
        for _ in range(600):
            copy_decode("12")
        copy_own.inc(5)
        assert counts(copy_source) == (600, 0, 600, 1200)
        assert {s.spec.name: s.value for s in copy_registry.read().samples}["own"] == 5
    assert counts(source) == (1, 0, 1, 1)


def run_to_the_end(call):
    async def collect(items):
        return [item async for item in items].pop()

    result = call()
    if inspect.isasyncgen(result):
        result = collect(result)
    if inspect.iscoroutine(result):
        return asyncio.run(result)
    return next(iter(list(result))) if inspect.isgenerator(result) else result


def hooks_of_every_shape(work):
    """Return each hook, and how to call its wrapper with a record."""

    async def waiting(raw):
        return work(raw)

    async def waiting_method(self, raw):
        return work(raw)

    async def waiting_with_options(raw, *, strict=False):
        return work(raw)

    def yielding(raw):
        yield work(raw)

    async def waiting_and_yielding(raw):
        yield work(raw)

    plain = [lambda raw: work(raw), lambda raw, strict=False: work(raw), lambda *args: work(*args)]
    methods = [
        lambda self, raw: work(raw),
        lambda self, raw, strict=False: work(raw),
        waiting_method,
    ]
    return [
        *(
            (hook, ())
            for hook in (*plain, waiting, waiting_with_options, yielding, waiting_and_yielding)
        ),
        *((hook, (None,)) for hook in methods),
    ]


@given(
    st.integers(0, 9),
    st.lists(
        st.text(max_size=3) | st.binary(max_size=3) | st.just("\ud800é") | st.just(12), max_size=6
    ),
    st.sampled_from([{}, {"rows": lambda _: 1}, {"size": estimate_size}]),
)
def test_every_shape_of_wrapper_counts_alike(shape, records, extractors):
    clock = ManualClock()
    registry = MetricRegistry(clock=clock)
    source, sink = (
        SourceExactlyMetric(option(), registry),
        SinkExactlyMetric(option("out"), registry),
    )

    def work(raw):
        clock.advance(0.25)
        return 1 / bool(raw)

    hook, before = hooks_of_every_shape(work)[shape]
    wrappers = [source.wrap_deserialize(hook, **extractors), sink.wrap_write(hook, **extractors)]
    for wrapper in [*wrappers, sink.wrap_serialize(hook)]:
        for record in records:
            with nullcontext() if record else pytest.raises(ZeroDivisionError):
                assert run_to_the_end(functools.partial(wrapper, *before, record)) == 1
    good = [record for record in records if record]
    bad, size = len(records) - len(good), sum(map(estimate_size, good))
    assert (counts(source), written(sink)) == (
        (len(good), bad, len(good), size),
        (len(good), size, bad),
    )
    values = {**source.values(), **sink.values()}
    assert (values["numSerializeSuccess"], values["numSerializeError"]) == (len(good), bad)
    for name in ("deserializeTimeLag", "serializeTimeLag", "currentSendTime"):
        assert values[name] == 250 * bool(good)


@pytest.mark.parametrize("shape", range(10))
@pytest.mark.parametrize("extractors", [{}, {"rows": lambda _: 1}, {"event_time": lambda _: None}])
def test_calls_in_quick_succession_count_alike(shape, extractors):
    """Only the real clock lets a call take the fastest way to its end."""
    registry, skipping = MetricRegistry(), {"dirty.ignore": True}
    source = SourceExactlyMetric(option(**skipping), registry)
    sink = SinkExactlyMetric(option("out", **skipping), registry)
    hook, before = hooks_of_every_shape(lambda raw: 1 / len(raw))[shape]
    wrappers = [source.wrap_deserialize(hook, **extractors), sink.wrap_serialize(hook)]

    async def feed(wrapper):
        for record in [b"ab", "abc", "é", "", SKIPPED] * 1000:
            result = wrapper(*before, record)
            if inspect.isasyncgen(result):
                result = [item async for item in result]
            elif inspect.iscoroutine(result):
                await result
            elif inspect.isgenerator(result):
                list(result)

    for wrapper in wrappers:
        asyncio.run(feed(wrapper))
    assert counts(source) == (3000, 1000, 3000, 7000)
    assert [sink.values()[f"numSerialize{name}"] for name in ("Success", "Error")] == [3000, 1000]


@pytest.mark.parametrize("takes_self", [False, True])
def test_writes_in_quick_succession_count_only_once_they_have_succeeded(takes_self):
    sink, outcomes = SinkExactlyMetric(option(), MetricRegistry()), []
    write = sink.wrap_write(
        (lambda self, raw: outcomes.pop()) if takes_self else lambda raw: outcomes.pop()
    )
    write = functools.partial(write, None) if takes_self else write
    futures = [Future() for _ in range(1000)]
    for future in futures:
        outcomes[:] = [future, 2, None]
        assert [write(b"ab"), write("é"), write("abc")] == [None, 2, future]
        with pytest.raises(IndexError):
            write(b"lost")
    assert written(sink) == (2000, 4000, 1000)
    for future in futures:
        future.set_result(None)
    with pytest.raises(KeyError), sink.transaction():
        outcomes[:] = [None] * 100
        for _ in range(100):
            write(b"rolled back")
        raise KeyError
    assert (written(sink), sink.values()["numRecordsOutFailed"]) == ((3000, 7000, 1001), 1100)


def test_on_the_real_clock_lists_stay_short_and_times_are_current():
    source = SourceExactlyMetric(option(), MetricRegistry())
    decode = source.wrap_deserialize(int, event_time=lambda number: number)
    a_minute_ago = int(time.time() * 1000) - 60_000
    for _ in range(100_000):
        decode(str(a_minute_ago))
    assert len(source.node.timer.record_calls.value) < 20_000
    for seconds in ("1700000000", "9" * 400):
        decode(seconds)
    values, greatest = source.values(), time.time() * 1000 - a_minute_ago
    assert (values["numRecordsIn"], values["currentReadTimestampMs"]) == (100_002, a_minute_ago)
    assert 60_000 < values["currentEmitEventTimeLag"] <= greatest + 1


def test_what_a_hook_gives_is_looked_at_even_if_its_first_calls_fail():
    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), MetricRegistry())
    rows = source.wrap_deserialize(lambda raw: (row for row in range(int(raw))))
    assert [rows("x"), rows("x")] == [SKIPPED, SKIPPED]
    for _ in range(100):
        list(rows("3"))
    assert counts(source) == (100, 2, 300, 100)


def test_a_record_that_a_hook_inside_has_skipped_never_counts():
    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), MetricRegistry())
    convert = source.wrap_transform(int)
    decode = source.wrap_deserialize(lambda raw: convert(raw.strip()))
    assert [decode(raw) for raw in ["1", "x"] * 100] == [1, SKIPPED] * 100
    assert counts(source) == (100, 0, 100, 100)


@pytest.mark.parametrize("shape", range(10))
def test_no_shape_of_wrapper_holds_more_than_a_buffer_of_timings(source, shape):
    hook, before = hooks_of_every_shape(len)[shape]
    wrapper = functools.partial(source.wrap_deserialize(hook), *before, "abc")
    if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
        for buffer in (source.node.timer.calls, source.node.timer.record_calls):
            buffer.value[1] = iter(range(9))  # An event loop for each of 2,048 calls is too slow.
        calls, most = 15, 5
    else:
        calls, most = 2100, 52
    for _ in range(calls):
        run_to_the_end(wrapper)
    timer = source.node.timer
    assert len(timer.calls.value[3:] + timer.record_calls.value[3:]) == most
    assert counts(source) == (calls, 0, calls, 3 * calls)


def test_a_wrapper_keeps_what_its_hook_offers(source):
    decode = source.wrap_deserialize(functools.lru_cache(json.loads))
    assert [decode("1"), decode("1")] == [1, 1]
    assert (decode.cache_info().hits, decode.__name__, decode.__doc__) == (
        1,
        "loads",
        json.loads.__doc__,
    )


def test_a_traceback_shows_the_wrappers_own_source(source):
    with pytest.raises(ValueError, match="invalid literal") as raised:
        source.wrap_deserialize(lambda raw: int(raw))("x")
    assert " fn(" in traceback.extract_tb(raised.tb)[-2].line


@pytest.mark.parametrize(
    "hook", [json.loads, echo, str.strip, functools.partial(json.loads, strict=False)]
)
def test_plain_pickle_copies_a_wrapper_with_its_source(hook):
    source = SourceExactlyMetric(option(), MetricRegistry())
    decode = source.wrap_deserialize(hook, size=len)
    decode("1")
    copy, copy_source = pickle.loads(pickle.dumps([decode, source]))
    again = pickle.loads(pickle.dumps(copy))
    assert copy("123") == again("123") == hook("123")
    assert (counts(source), counts(copy_source)) == ((1, 0, 1, 1), (1, 0, 1, 3))


POOL = """
import json, multiprocessing
from inlong_metrics import MetricOption, MetricRegistry, SourceExactlyMetric

source = SourceExactlyMetric(MetricOption.parse("a=1"), MetricRegistry())

@source.wrap_deserialize
def decorated(raw):
    return source.values()["numRecordsIn"]

def rebound(raw):
    return source.values()["numRecordsIn"]

rebound = source.wrap_deserialize(rebound)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        hooks = [source.wrap_deserialize(json.loads), decorated, rebound, rebound]
        print([pool.apply(hook, ["42"]) for hook in hooks])
"""


def test_wrappers_go_to_a_spawned_pool(tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    assert run_python(tmp_path / "pool.py").stdout == "[42, 0, 1, 2]\n"


@pytest.mark.parametrize("closes", [True, False])
def test_a_method_wrapped_again_in_each_open_counts_once(closes):
    class Reader:
        def open(self):
            skipping = option(**{"dirty.ignore": True})
            self.source = SourceExactlyMetric(skipping, MetricRegistry(clock=ManualClock()))
            self.parse = self.source.wrap_deserialize(self.parse)

        def parse(self, raw):
            return int(raw)

    reader = Reader()
    for _ in range(3):
        reader.open()
        assert [reader.parse("12"), reader.parse("x")] == [12, SKIPPED]
        assert counts(reader.source) == (1, 1, 1, 2)
        assert inspect.ismethod(reader.parse.__wrapped__)
        if closes:
            reader.source.close()


def test_wrappers_of_other_hooks_and_nodes_stay_on_and_a_skipped_record_is_no_success(
    registry, sink
):
    source = SourceExactlyMetric(option("in", **{"dirty.ignore": True}), registry)
    other = SourceExactlyMetric(option("other"), registry)
    decode = other.wrap_deserialize(sink.wrap_write(source.wrap_deserialize(lambda raw: int(raw))))
    assert [decode("12"), decode("x")] == [12, SKIPPED]
    assert (counts(source), counts(other), written(sink)) == ((1, 1, 1, 2), (1, 0, 1, 2), (1, 2, 0))
