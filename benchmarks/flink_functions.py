"""The functions of the benchmark's PyFlink job."""

import mmap
import time

from pyflink.datastream import MapFunction
from pyflink.table.udf import ScalarFunction

from inlong_metrics import flink


class Check(MapFunction):
    """The job's map. Now and then it says how far the job is, in a file that it has mapped."""

    def __init__(self, path):
        self.path = path

    def open(self, context):
        with open(self.path, "r+b") as file:
            self.progress = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def map(self, order):
        if not order["id"] % 64:
            self.progress[0] += 64
        order["checked"] = True
        return order


class WithPyFlinkMetrics(MapFunction):
    """Successes, records, bytes, the last duration and a distribution of durations."""

    def __init__(self, hook, node):
        self.hook, self.node, self.last = hook, node, 0

    def open(self, context):
        group = context.get_metrics_group().add_group("nodeId", self.node)
        self.successes, self.records, self.size = (
            group.counter(n).inc for n in ("ok", "n", "size")
        )
        self.durations = group.distribution("durations").update
        # A gauge with a Python callback can crash a TaskManager in thread mode.
        if not hasattr(context, "_runtime_context"):
            group.gauge("last", lambda: self.last)

    def map(self, record):
        start = time.perf_counter_ns()
        result = self.hook(record)
        self.last = time.perf_counter_ns() - start
        self.successes()
        self.records()
        self.size(len(record if self.node == "in" else result))
        self.durations(self.last)
        return result


class Counted(ScalarFunction):
    """Counts a table's rows in and out, as far as a Python UDF can."""

    def open(self, context):
        self.source = flink.source_metric(context, {"inlong.metric.labels": "nodeId=in"})
        self.sink = flink.sink_metric(context, {"inlong.metric.labels": "nodeId=out"})

    def eval(self, number, customer):
        self.source.output_metrics(1, 8 + len(customer))
        self.sink.invoke(1, 8 + len(customer))
        return number
