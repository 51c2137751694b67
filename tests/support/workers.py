"""What the tests' worker processes do. A spawned one has to be able to import it."""

import os
import time

from inlong_metrics import MetricOption, SourceExactlyMetric


def source_of(registry, state=None, **keys):
    keys["inlong.metric.labels"] = "groupId=g&streamId=s&nodeId=n"
    return SourceExactlyMetric(MetricOption.from_options(keys), registry, state)


def read(registry, records):
    with source_of(registry) as source:
        parse = source.wrap_deserialize(int)
        for _ in range(records):
            parse(b"12")
        return source.state()


def hold(registry, number, ready, release):
    registry.gauge("connections").inc(number)
    registry.gauge("depth", lambda: number)
    registry.gauge("deepest", across="max").set(number)
    registry.gauge("setting").set(number)
    source = source_of(registry)
    source.output_metrics(number, 0, int(time.time() * 1000) - number * 60_000)
    registry.read()
    ready.set()
    release.wait()


def count_until_killed(registry, truth):
    counter = registry.counter("c")
    while os.getppid() != 1:
        counter.inc()
        truth.value += 1
        time.sleep(0.002)
