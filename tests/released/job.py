"""The job of the pinned savepoints. Flink derives ids from its shape, so do not change that.

Each run reads the next 50 numbers of both halves of 0..999, and then idles.
"""

import json

from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream import KeyedProcessFunction, MapFunction
from pyflink.datastream.connectors import Source
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.java_gateway import get_gateway

from inlong_metrics import RowKind, flink
from tests.flink import jobs
from tests.released import MINUTE

AUDIT_IDS = {"in": 1, "cdc": 2, "wire": 3, "parsed": 4, "lake": 5, "out": 6}
RECORDS_PER_RUN = 100


def numbers(env):
    """A source whose state holds no path. With checkpoints off, its limit is never renewed."""
    java = get_gateway().jvm.org.apache.flink
    texts = [f"{number:03}" for number in range(1000)]
    strings = Types.STRING().get_java_type_info()
    generator = java.connector.datagen.source.DataGeneratorSource(
        java.connector.datagen.functions.IndexLookupGeneratorFunction(strings, texts),
        len(texts),
        java.api.connector.source.util.ratelimit.RateLimiterStrategy.perCheckpoint(RECORDS_PER_RUN),
        strings,
    )
    return env.from_source(Source(generator), WatermarkStrategy.no_watermarks(), "numbers")


def key(number):
    return int(number) % 5


def data_time(number):
    """Each run has a minute of its own."""
    return MINUTE + number % 500 // 50 * 60_000


def row_time(row):
    return data_time(row["number"])


class Tables(MapFunction):
    def __init__(self, options):
        self.options = options

    def open(self, context):
        self.cdc = flink.cdc_metric(context, self.options)
        self.tens = self.cdc.group.add_group("country", "NZ").counter("tens")

    def map(self, number):
        table = self.cdc.table("shop", "orders" if number % 5 else "订单")
        kind = RowKind.DELETE if number % 2 else RowKind.INSERT
        table.output_metrics(1, 10, data_time(number), kind=kind)
        self.tens.inc(int(number % 10 == 0))
        return number


class Count(KeyedProcessFunction):
    def open(self, context):
        self.count = context.get_state(ValueStateDescriptor("count", Types.LONG()))

    def process_element(self, text, context):
        self.count.update((self.count.value() or 0) + 1)
        yield f"{text} {self.count.value():03}"


class Sum(KeyedProcessFunction):
    def __init__(self, options):
        self.options = options

    def open(self, context):
        self.sink = flink.sink_metric(context, self.options)
        self.sum = context.get_state(ValueStateDescriptor("sum", Types.LONG()))

    def process_element(self, row, context):
        self.sum.update((self.sum.value() or 0) + row["number"])
        self.sink.table("lake", "sums", "public").invoke(1, 20, row_time(row))
        yield {**row, "sum": self.sum.value()}


def parse(text):
    return dict(zip(("number", "count"), map(int, text.split()), strict=True))


def pad(row):
    return json.dumps(row).ljust(50)


def build(env, uids, audit_address, output):
    """With `uids`, stages and stateful operators all have one. Without, nothing has."""

    def named(stream, uid):
        return stream.uid(uid) if uids else stream

    def options(node):
        audit = {"metrics.audit.proxy.hosts": audit_address, "metrics.audit.key": AUDIT_IDS[node]}
        return jobs.labels(node, **{name: str(value) for name, value in audit.items()})

    def stage(add, stream, function, node, **more):
        return add(stream, function, options(node), uid=f"{node}-metrics" if uids else None, **more)

    def append(line):
        with open(output, "a") as file:
            file.write(line + "\n")

    text = {"output_type": Types.STRING()}
    rows = named(numbers(env), "numbers")
    rows = stage(flink.deserialize, rows, int, "in", event_time=data_time)
    rows = stage(flink.instrument, rows, Tables(options("cdc")), "cdc", role="cdc")
    rows = stage(flink.serialize, rows, "{:03}".format, "wire", event_time=data_time, **text)
    rows = named(rows.key_by(key, Types.INT()).process(Count(), Types.STRING()), "count")
    rows = stage(flink.deserialize, rows, parse, "parsed", event_time=row_time)
    rows = rows.key_by(lambda row: key(row["number"]), Types.INT())
    rows = named(stage(flink.instrument, rows, Sum(options("lake")), "lake", role="sink"), "sum")
    stage(flink.serialize, rows, pad, "out", event_time=row_time, **text).map(append)


def results(output):
    """Return the rows that the job has written so far."""
    return [json.loads(line) for line in output.read_text().split("\n")[:-1]]
