"""One of each kind of PyFlink function. Each counts its calls under its class's name."""

import json

from pyflink.datastream import functions
from pyflink.table import udf as table

from inlong_metrics import flink
from tests.flink.jobs import labels


class Counting:
    def __init__(self, audit=None):
        self.audit = {"metrics.audit.proxy.hosts": audit} if audit else {}

    def open(self, context):
        self.source = flink.source_metric(context, labels(type(self).__name__, **self.audit))

    def count(self, result=None, rows=1):
        self.source.output_metrics(rows, 0)
        return result


class Filter(Counting, functions.FilterFunction):
    def filter(self, number):
        return self.count(True)


class Key(Counting, functions.KeySelector):
    def get_key(self, number):
        return self.count(number % 4)


class Reduce(Counting, functions.ReduceFunction):
    def reduce(self, first, second):
        return self.count(first + second)


class Window(Counting, functions.WindowFunction):
    def apply(self, key, window, numbers):
        return self.count([key], len(list(numbers)))


class ProcessWindow(Counting, functions.ProcessWindowFunction):
    def process(self, key, context, sums):
        return self.count([key])


class AllWindow(Counting, functions.ProcessAllWindowFunction):
    def process(self, context, numbers):
        return self.count([0], len(list(numbers)))


class CoMap(Counting, functions.CoMapFunction):
    map1 = map2 = Counting.count


class CoFlatMap(Counting, functions.CoFlatMapFunction):
    def flat_map1(self, number):
        return self.count([number])

    flat_map2 = flat_map1


class TwoInputs(Counting):
    def process_element1(self, number, context):
        return self.count([number])

    process_element = process_element2 = process_broadcast_element = process_element1


class CoProcess(TwoInputs, functions.CoProcessFunction):
    pass


class KeyedCoProcess(TwoInputs, functions.KeyedCoProcessFunction):
    pass


class Broadcast(TwoInputs, functions.BroadcastProcessFunction):
    pass


class KeyedBroadcast(TwoInputs, functions.KeyedBroadcastProcessFunction):
    pass


class Async(Counting, getattr(functions, "AsyncFunction", functions.Function)):
    async def async_invoke(self, number):
        return self.count([number])


class Field(Counting, table.ScalarFunction):
    def eval(self, line, name):
        return self.count(str(json.loads(line)[name]))


class Twice(Counting, table.TableFunction):
    def eval(self, line):
        return self.count([line, line])


class Tally(Counting, table.AggregateFunction):
    def create_accumulator(self):
        return [0]

    def accumulate(self, total, lines):
        rows = 1 if isinstance(lines, str) else len(lines)
        total[0] += self.count(rows, rows)

    def get_value(self, total):
        return total[0]


class PandasTally(Tally):
    pass


class Lengths(Counting, table.ScalarFunction):
    def open(self, context):
        super().open(context)
        self.measure = self.source.wrap_deserialize(lambda lines: lines.str.len())

    def eval(self, lines):
        return self.measure(lines)
