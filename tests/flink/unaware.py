"""Functions in a module that shows no sign of metrics."""

from importlib import import_module

from pyflink.datastream import MapFunction


class Plain(MapFunction):
    def __init__(self, marker):
        self.marker = marker

    def open(self, context):
        self.marker.touch()

    def map(self, number):
        return number


class Hidden(MapFunction):
    def open(self, context):
        self.inner = import_module("tests.flink.functions").Filter()
        self.inner.open(context)

    def map(self, number):
        return self.inner.count(number)
