"""Registries as a running job has them, on a clock that the benchmark moves."""

import random

import inlong_metrics
from inlong_metrics import CdcExactlyMetric, ManualClock, MetricRegistry, SourceExactlyMetric

from .lineup import option

SETTLED_SECONDS = 70
"""By then, every window of a rate or a quantile is full."""


class Workload:
    """`use` records something everywhere."""

    def __init__(self):
        self.clock, self.chance = ManualClock(), random.Random(1)
        self.registry = MetricRegistry(clock=self.clock)

    def use(self):
        raise NotImplementedError

    def run(self, seconds=10):
        """Pass the time between two reports, and leave records that no tick has yet seen."""
        for _ in range(seconds // 5):
            self.clock.advance(5)
            self.use()

    def settled(self):
        self.run(SETTLED_SECONDS + 5)
        return self


class Sources(Workload):
    """Sources that decode records and take checkpoints."""

    def __init__(self, count):
        super().__init__()
        self.checkpoint_id = 0
        self.sources = [
            SourceExactlyMetric(option(inlong_metrics, nodeId=f"node{number}"), self.registry)
            for number in range(count)
        ]

    def use(self):
        self.checkpoint_id += 1
        now = int(self.clock.wall() * 1000)
        for source in self.sources:
            for _ in range(50):
                source.inc_num_deserialize_success()
                source.record_deserialize_delay(self.chance.lognormvariate(-3, 1))
                source.output_metrics(1, 100, now - 50, now - 5)
            with source.snapshot(self.checkpoint_id):
                self.clock.advance(0.0001)
            source.notify_checkpoint_complete(self.checkpoint_id)


class Tables(Workload):
    """One CDC source, with six series for each table."""

    def __init__(self, count):
        super().__init__()
        self.cdc = CdcExactlyMetric(option(inlong_metrics), self.registry)
        self.tables = [self.cdc.table("db", f"table{number}") for number in range(count)]

    def use(self):
        for table in self.tables:
            table.output_metrics(1000, 100_000)
