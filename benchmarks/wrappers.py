"""The time that a wrapper adds to a hook."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import orjson
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from . import peers
from .harness import SLICE_SECONDS, per_call, repeater
from .lineup import audited_source, node

COLUMNS = ("prometheus_client", peers.LEAN, "promrs", "OpenTelemetry SDK", "other", "floor")
TENFOLD = {"prometheus_client": 10, "promrs": 2, "OpenTelemetry SDK": 50}
AROUND_JSON = {"prometheus_client": 9, peers.LEAN: 4}

_WRAPPER = """\
{async_}def wrapped({parameters}):
    start = clock()
    try:
        result = {call}
    except Exception:
        {on_error}
        raise
    {record}
    return result
"""
_MS = "ms = (clock() - start) * 1000"
_TIMED = f"{_MS}; last(ms{{labels}}); durations(ms{{labels}})"
_SERIALIZED = f"{_TIMED}; successes({{one}})"
_HISTOGRAM = "durations((clock() - start) * 1000{labels})"
_BYTES, _TEXT = "len(raw)", "len(raw if raw.isascii() else raw.encode())"
_DIRTY = {
    "dirty.ignore": True,
    "dirty.side-output.enable": True,
    "dirty.side-output.connector": "log",
}


def empty(raw):
    return raw


def defaulted(raw, encoding="utf-8"):
    return raw


def two_required(raw, context):
    return raw


async def empty_async(raw):
    return raw


def three_rows(raw):
    yield from (1, 2, 3)


def failing(raw):
    raise ValueError


def event_time(record):
    return 1_700_000_000_000


class Decoder:
    def decode(self, raw):
        return raw


def decorated_method(wrap):
    class Decorated:
        @wrap
        def decode(self, raw):
            return raw

    return Decorated()


@dataclass
class Shape:
    """A hook and the way that it is called. A peer's wrapper is written for just this call."""

    apply: Callable
    """Is given the function that wraps, and returns the `wrapped` of `statement`."""
    statement: str = "wrapped(raw)"
    parameters: str = "raw"
    call: str = "hook({})"
    asynchronous: bool = False
    threads: int = 1
    seconds: float = SLICE_SECONDS
    names: dict = field(default_factory=dict)

    def contender(self, wrap, finish=int, scale=1):
        names = {"wrapped": self.apply(wrap), **self.names}
        run = repeater(self.statement, names, self.asynchronous)
        if self.threads == 1:
            return per_call(run, finish, self.seconds, scale)
        # A slice has to outlast many switches of the GIL.
        return per_call(partial(_in_threads, run, self.threads), finish, 0.06, 1 / self.threads)

    def wrap_for(self, make_peer, record, hook):
        peer = make_peer()
        errors, record = peers.spelled("errors({one})", peer), peers.spelled(record, peer)
        return self._wrapped(hook, errors, record, peers.instruments(peer))

    def wrap_for_floor(self, hook):
        return self._wrapped(hook, "pass", "clock()", {})

    def _wrapped(self, hook, on_error, record, names):
        source = _WRAPPER.format(
            async_="async " * self.asynchronous,
            parameters=self.parameters,
            call=self.call.format(self.parameters),
            on_error=on_error,
            record=record,
        )
        clocks = {"clock": time.perf_counter, "wall": time.time}
        namespace = {"hook": hook, "event_time": event_time, **clocks, **names}
        exec(source, namespace)
        return namespace["wrapped"]


def calling(hook=empty, raw=bytes(50), **keywords):
    return Shape(lambda wrap: wrap(hook), names={"raw": raw}, **keywords)


def _in_threads(run, count, calls):
    threads = [threading.Thread(target=run, args=(calls,)) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _unwrapped(hook):
    return hook


def _plain(kind, keys=None):
    def make(package):
        metric, registry = node(package, kind, keys)
        return metric, registry.read

    return make


def _ours(shape, method, make, scale=1, **wrap):
    def build(package):
        metric, finish = make(package)
        return shape.contender(partial(getattr(metric, method), **wrap), finish, scale)

    return build


def _rivals(shape, same, lean, scale=1):
    """`same` records the series that ours does, and `lean` the least that tells as much."""
    ways = {name: (make, same) for name, make in peers.PEERS.items()}
    ways[peers.LEAN] = (peers.PEERS["prometheus_client"], lean)
    return {
        name: partial(shape.contender, partial(shape.wrap_for, *way), scale=scale)
        for name, way in ways.items()
    }


def _added(lineup, method, name, shape, same, lean, targets=None, make=None, **wrap):
    make = make or _plain("Source" if method == "wrap_deserialize" else "Sink")
    return lineup.case(
        f"`{method}`, {name}",
        _ours(shape, method, make, **wrap),
        _rivals(shape, same, lean) | {"floor": partial(shape.contender, shape.wrap_for_floor)},
        bare=partial(shape.contender, _unwrapped),
        targets=targets or {},
        **({"turns": 4} if shape.threads > 1 else {}),
    )


def _counts(size, rows):
    """Return how the two peers count. For single records, a histogram's `_count` is enough."""
    sized = f"size({size}{{labels}})"
    if rows is None:
        return f"records({{one}}); {sized}", sized
    return (f"records({rows}{{labels}}); {sized}",) * 2


def _writing(size, rows=None):
    same, lean = _counts(size, rows)
    return f"{_TIMED}; {same}", f"{_HISTOGRAM}; {lean}"


def cases(lineup):
    added = partial(_added, lineup)

    def reads(name, shape, targets=TENFOLD, rows=None, more="", **keywords):
        same, lean = _counts(_TEXT if isinstance(shape.names["raw"], str) else _BYTES, rows)
        same, lean = f"{_SERIALIZED}; {same}{more}", f"{_HISTOGRAM}; {lean}{more}"
        return added("wrap_deserialize", name, shape, same, lean, targets, **keywords)

    document = json.dumps({"id": 1234567, "city": "Wellington", "amount": 9.5})
    # A slice has to span several of a wrapper's buffers, or it would show no steady state.
    parsing = partial(calling, json.loads, seconds=0.02)
    yield reads("the README's `json.loads` of bytes", parsing(b'{"amount": 42}'), AROUND_JSON)
    yield reads("`json.loads` of 50 B of text", parsing(document), AROUND_JSON)
    for name, raw in (
        ("50 B of bytes", bytes(50)),
        ("1 KB of bytes", bytes(1000)),
        ("50 B of ASCII", "x" * 50),
        ("1 KB of ASCII", "x" * 1000),
        ("50 B of non-ASCII", "x" * 44 + "订单"),
        ("1 KB of non-ASCII", "订" * 333),
        ("1 MB of bytes", bytes(10**6)),
        ("1 MB of ASCII", "x" * 10**6),
        ("1 MB of non-ASCII", "订" * 333_333),
    ):
        yield reads(name, calling(raw=raw), None if "MB" in name else TENFOLD)

    yield reads("a defaulted parameter", calling(defaulted))
    given = calling(defaulted, statement="wrapped(raw, 'ascii')", parameters="raw, encoding")
    yield reads("a defaulted parameter that is given", given)
    two = calling(two_required, statement="wrapped(raw, None)", parameters="raw, context")
    yield reads("two required arguments", two)
    method = calling(statement="wrapped.decode(raw)", parameters="self, raw")
    yield reads("a decorated method", replace(method, apply=decorated_method))
    yield reads("a bound method", calling(Decoder().decode))
    yield reads("a builtin with no signature", calling(bytes))
    awaited = {"statement": "await wrapped(raw)", "call": "await hook({})", "asynchronous": True}
    yield reads("async", calling(empty_async, **awaited))
    drained = calling(three_rows, statement="for row in wrapped(raw): pass", call="list(hook({}))")
    yield reads("generator of 3 rows", drained, {"prometheus_client": 4}, rows="len(result)")
    caught = calling(failing, statement="try: wrapped(raw)\n  except ValueError: pass")
    yield reads("a hook that raises", caught, {"promrs": 0.5})
    yield reads("8 threads", calling(threads=8))

    lag = "; emit_lag(wall() * 1000 - event_time(result){labels})"
    timed = {"more": lag, "event_time": event_time}
    yield reads("with `event_time=`", calling(), {"prometheus_client": 7}, **timed)
    yield reads("audit on", calling(), None, make=audited_source)
    yield reads("audit on, with `event_time=`", calling(), None, make=audited_source, **timed)
    yield lineup.case(
        "`wrap_deserialize`, dirty handling on",
        _ours(calling(), "wrap_deserialize", _plain("Source", _DIRTY)),
        {"other": _ours(calling(), "wrap_deserialize", _plain("Source"))},
        bare=partial(calling().contender, _unwrapped),
        targets={"other": 0.91},
        other="off:",
    )

    yield added("wrap_serialize", "any size", calling(raw={}), _SERIALIZED, _HISTOGRAM, TENFOLD)
    yield added("wrap_transform", "any size", calling(raw={}), _HISTOGRAM, _HISTOGRAM)
    yield added("wrap_write", "50 B", calling(), *_writing(_BYTES))
    texts = "sum([len(text if text.isascii() else text.encode()) for text in raw])"
    for name, make, size in (
        ("50 B of bytes", lambda n: b"%50d" % n, "sum(map(len, raw))"),
        ("1 KB of bytes", lambda n: b"%1000d" % n, "sum(map(len, raw))"),
        ("50 B of text", "{:50}".format, texts),
        ("1 KB of text", "{:1000}".format, texts),
    ):
        batch, level = calling(raw=[*map(make, range(1000))]), {"prometheus_client": 1}
        yield added("wrap_write", f"1,000 of {name}", batch, *_writing(size, "len(raw)"), level)
    if not lineup.checkouts.keys() - {"ours"}:  # Another checkout may lack these.
        yield _iteration(lineup)
    yield from _frames(lineup)
    yield from _default_sizing(lineup)


_ITERATOR = """\
def wrapped(items):
    start = clock()
    for raw in items:
        {record}
        yield raw
        start = clock()
"""


def _iteration(lineup):
    shape = calling(raw=[bytes(50)] * 1000, statement="for _ in wrapped(raw): pass")
    same, lean = _counts(_BYTES, None)

    def rival(make_peer, record):
        peer = make_peer()
        names = {"clock": time.perf_counter, **peers.instruments(peer)}
        exec(_ITERATOR.format(record=peers.spelled(record, peer)), names)
        return shape.contender(lambda _: names["wrapped"], scale=1e-3)

    def ours(package):
        source, registry = node(package, "Source")
        return shape.contender(lambda _: source.wrap_iter, registry.read, 1e-3)

    ways = {name: (make, f"{_SERIALIZED}; {same}") for name, make in peers.PEERS.items()}
    ways[peers.LEAN] = (peers.PEERS["prometheus_client"], f"{_HISTOGRAM}; {lean}")
    return lineup.case(
        "`wrap_iter`, for each record of 50 B",
        ours,
        {name: partial(rival, *way) for name, way in ways.items()},
        bare=partial(shape.contender, _unwrapped, scale=1e-3),
        targets={"prometheus_client": 6},
    )


def _frames(lineup):
    import numpy
    import pandas
    import polars
    import pyarrow

    def write(make, rows):
        frame = make({"id": numpy.arange(rows), "amount": numpy.ones(rows)})
        return _ours(calling(raw=frame), "wrap_write", _plain("Sink"))

    for name, make in (
        ("an Arrow table", pyarrow.table),
        ("a pandas frame", pandas.DataFrame),
        ("a polars frame", polars.DataFrame),
    ):
        yield lineup.case(
            f"`wrap_write`, {name} of a million rows",
            write(make, 1_000_000),
            {"other": write(make, 100)},
            targets={"other": 0.9},
            other="100 rows:",
        )


def _default_sizing(lineup):
    """Whole writes with no `size=`. A peer sizes what it knows the records to be."""

    def whole(name, hook, raw, size, rows=None, most_added=None):
        shape = calling(hook, raw)
        bare = {"other": lambda _: shape.contender(_unwrapped, scale=1e-3)}
        return lineup.case(
            f"`wrap_write` end to end, {name}",
            _ours(shape, "wrap_write", _plain("Sink"), scale=1e-3),
            _rivals(shape, *_writing(size, rows), scale=1e-3) | bare,
            unit="µs",
            other="unwrapped:",
            targets={"other": round(1 / (1 + most_added), 3)} if most_added else {},
        )

    database = sqlite3.connect(":memory:")
    database.execute("create table orders (id integer, customer text, amount real)")

    def insert(rows):
        database.executemany("insert into orders values (?, ?, ?)", rows)
        database.rollback()  # Every call finds the same table.

    rows = [(number, f"customer{number}", number + 0.5) for number in range(1000)]
    fields = "16 * len(raw) + sum([len(row[1]) for row in raw])"
    yield whole("sqlite `executemany` of 1,000 tuples", insert, rows, fields, "len(raw)", 0.1)
    database.close()

    with open(os.devnull, "wb") as file:
        orders = [dict(zip(("id", "customer", "amount"), row, strict=True)) for row in rows]
        yield whole(
            "orjson on 1,000 dicts",
            lambda batch: file.write(orjson.dumps(batch)),
            orders,
            "result",
            "len(raw)",
            0.25,
        )
        for attributes in (10, 200):
            span = Span(trace_id=bytes(16), span_id=bytes(8), name="checkout")
            for number in range(attributes):
                span.attributes.add(key=f"key{number}").value.string_value = f"value{number}"
            yield whole(
                f"a protobuf message of {span.ByteSize():,} B",
                lambda message: file.write(message.SerializeToString()),
                span,
                "result",
            )
