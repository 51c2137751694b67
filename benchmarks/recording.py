"""Single recording calls."""

import itertools
import random
import time
from functools import partial

from . import peers
from .harness import loop
from .lineup import LABELS, audited_source, node

COLUMNS = ("prometheus_client", "promrs", "OpenTelemetry SDK", "other")
FOURFOLD = {"prometheus_client": 4}
TABLES = [f"table{number}" for number in range(1000)]


def _rivals(statement, names):
    def build(make):
        peer = make()
        return loop(peers.spelled(statement, peer), names | peers.instruments(peer))

    return {name: partial(build, make) for name, make in peers.PEERS.items()}


def _compared(lineup, name, statement, peer_statement, targets=FOURFOLD, **names):
    names["time"] = time.time
    subject = statement.partition(".")[0]

    def ours(package):
        metric, registry = node(package, "Sink" if subject == "sink" else "Source")
        if subject not in ("source", "sink"):
            names_of_copy = {subject: getattr(metric.group, subject)(subject), "source": metric}
            return loop(statement, names | names_of_copy, registry.read)
        return loop(statement, names | {subject: metric}, registry.read)

    bare = partial(loop, "value()" if "value()" in statement else "pass", names)
    return lineup.case(name, ours, _rivals(peer_statement, names), bare, targets=targets)


def cases(lineup):
    compared = partial(_compared, lineup)
    chance, now = random.Random(1), int(time.time() * 1000)
    value = itertools.cycle([chance.lognormvariate(0, 1) for _ in range(9973)]).__next__
    one, totals = "records({one})", "records({one}); size(100{labels})"
    yield compared("`Counter.inc()`", "counter.inc()", one, FOURFOLD | {"promrs": 1})
    yield compared(
        "`Counter.inc(100)`", "counter.inc(100)", "size(100{labels})", FOURFOLD | {"promrs": 1}
    )
    yield compared("`Gauge.set`", "gauge.set(1.5)", "last(1.5{labels})")
    yield compared("`Meter.mark()`", "meter.mark()", one)
    yield compared(
        "`Histogram.update`",
        "histogram.update(value())",
        "durations(value(){labels})",
        FOURFOLD | {"promrs": 0.5},
        value=value,
    )
    yield compared(
        "`inc_num_deserialize_success`",
        "source.inc_num_deserialize_success()",
        one,
        {"prometheus_client": 5},
    )
    yield compared("`output_metrics`", "source.output_metrics(1, 100)", totals)
    yield compared(
        "`output_metrics` with both times",
        f"source.output_metrics(1, 100, {now}, {now + 5})",
        f"{totals}; emit_lag(time() * 1000 - now{{labels}}); fetch_lag(later - now{{labels}})",
        now=now,
        later=now + 5,
    )
    yield compared("`invoke`", "sink.invoke(1, 100)", totals)
    yield compared("`invoke_dirty`", "sink.invoke_dirty(1, 100)", totals)
    yield compared(
        "`record_deserialize_delay`",
        "source.record_deserialize_delay(value())",
        "ms = value(); last(ms{labels}); durations(ms{labels})",
        FOURFOLD | {"promrs": 0.5},
        value=value,
    )
    yield compared(
        "`output_metrics_with_estimate`, 50 B",
        "source.output_metrics_with_estimate(raw)",
        "records({one}); size(len(raw){labels})",
        raw=bytes(50),
    )
    yield lineup.case("`output_metrics` with `option=None`", _null_object, bare=_empty_loop)
    yield _tables(lineup)
    yield from _audit(lineup, chance, now)
    yield from _estimates(lineup)
    yield from _state(lineup)


def _empty_loop():
    return loop("pass", {})


def _null_object(package):
    source = package.SourceExactlyMetric(None, package.MetricRegistry())
    return loop("source.output_metrics(1, 100)", {"source": source})


def _with_tables(package, names):
    cdc, registry = node(package, "Cdc")
    for name in names:
        cdc.table("db", name).output_metrics(1, 100)
    return cdc, registry


def _tables(lineup):
    name = itertools.cycle(TABLES).__next__

    def ours(package):
        cdc, registry = _with_tables(package, TABLES)
        statement = "cdc.table('db', name()).output_metrics(1, 100)"
        # A slice has to be long beside a reading of 6,000 series.
        return loop(statement, {"cdc": cdc, "name": name}, registry.read, seconds=0.05)

    def theirs(make):
        """It caches its children, and leaves the source's own totals to a sum in PromQL."""
        peer = make()
        families = [peer.family("Counter", [*LABELS, "database", "table"]) for _ in range(2)]
        children = {
            ("db", table): tuple(f.labels(*LABELS.values(), "db", table).inc for f in families)
            for table in TABLES
        }
        statement = "rows, size = children['db', name()]; rows(); size(100)"
        return loop(statement, {"children": children, "name": name}, seconds=0.02)

    return lineup.case(
        "a table looked up by name, among 1,000",
        ours,
        {who: partial(theirs, make) for who, make in peers.PEERS.items() if "SDK" not in who},
        partial(loop, "name()", {"name": name}),
        turns=4,
        targets={"prometheus_client": 5},
    )


def _audit(lineup, chance, now):
    in_order = [now + step for step in range(0, 3_600_000, 100)]
    statement = "source.output_metrics(1, 100, data_time())"
    # The peer keeps no counts by minute: one more counter stands in for them.
    theirs = "records({one}); size(100{labels}); successes({one}); "
    theirs += "emit_lag(time() * 1000 - data_time(){labels})"

    def audited(names, package):
        source, finish = audited_source(package)
        return loop(statement, names | {"source": source}, finish)

    def plain(names, package):
        source, registry = node(package, "Source")
        return loop(statement, names | {"source": source}, registry.read)

    for order, times in (
        ("in order", in_order),
        ("shuffled", chance.sample(in_order, len(in_order))),
    ):
        names = {"data_time": itertools.cycle(times).__next__, "time": time.time}
        yield lineup.case(
            f"`output_metrics` with audit on, times {order}",
            partial(audited, names),
            _rivals(theirs, names) | {"other": partial(plain, names)},
            partial(loop, "data_time()", names),
            other="audit off:",
        )


def _estimates(lineup):
    def ours(record, package):
        return loop("estimate(record)", {"estimate": package.estimate_size, "record": record})

    order = {"id": 1, "customer": "Ada", "items": [1, 2, 3], "amount": 9.5}
    for name, record in (
        ("50 B of text", "x" * 50),
        ("1 MB of bytes", bytes(10**6)),
        ("1 MB of non-ASCII text", "订" * 333_333),
        ("a small dict", order),
        ("a 1 MB list of dicts", [order] * 15_000),
    ):
        yield lineup.case(f"`estimate_size`, {name}", partial(ours, record), bare=_empty_loop)


def _state(lineup):
    def save(tables, package):
        cdc, _ = _with_tables(package, tables)
        return loop("cdc.state().to_json()", {"cdc": cdc}, scale=1e-3)

    def restore(tables, package):
        with _with_tables(package, tables)[0] as cdc:
            names = {"package": package, "option": cdc.option, "text": cdc.state().to_json()}
        arguments = "option, package.MetricRegistry(), package.MetricState.from_json(text)"
        return loop(f"package.CdcExactlyMetric({arguments}).close()", names, scale=1e-3)

    for tables, action in itertools.product(([], TABLES), (save, restore)):
        name = f"state {action.__name__}, {len(tables):,} tables"
        yield lineup.case(name, partial(action, tables), unit="µs")
