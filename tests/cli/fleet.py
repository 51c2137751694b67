"""Pipelines that go wrong, and healthy ones that look odd. Each runs as a process of its own.

python -m tests.cli.fleet NAME PORT SECOND_PORT GATEWAY_PORT
"""

import asyncio
import itertools
import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress

from inlong_metrics import (
    SKIPPED,
    MetricOption,
    MetricRegistry,
    MetricState,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from inlong_metrics.reporters import PrometheusReporter, PushgatewayReporter

RECONCILED = {"inlong.metric.reconcile": "true"}
BOUNDED = {"inlong.metric.bounded": "true"}
START = time.time()
TROUBLE = 9
"""Seconds until something happens. Prometheus takes a few to find its targets."""


def elapsed():
    return time.time() - START


def orders(seconds=None, age=lambda: 0):
    """Yield 50 lines a second."""
    for number in itertools.count():
        if seconds is not None and elapsed() > seconds:
            return
        time.sleep(0.02)
        yield json.dumps({"id": number, "time": int(1000 * (time.time() - age()))})


class Pipeline:
    def __init__(self, options=(), parse=json.loads, store=len, states=(None, None), registry=None):
        self.registry = registry or MetricRegistry()
        self.source = SourceExactlyMetric(self.option("in", options), self.registry, states[0])
        self.sink = SinkExactlyMetric(self.option("out", options), self.registry, states[1])
        self.decode = self.source.wrap_deserialize(parse, event_time=lambda order: order["time"])
        self.encode, self.write = self.sink.wrap_serialize(json.dumps), self.sink.wrap_write(store)
        self.batch, self.ids = [], itertools.count(1)

    def option(self, node, options):
        labels = f"groupId=fleet&streamId={sys.argv[1]}&nodeId={node}"
        return MetricOption.from_options(
            {"inlong.metric.labels": labels, "dirty.ignore": "true", **dict(options)}
        )

    def served(self, port=2):
        PrometheusReporter(self.registry, sys.argv[port]).start()
        return self

    def flush(self):
        batch, self.batch = self.batch, []
        with suppress(OSError):
            self.write(batch)

    def checkpoint(self, flushes=True, completes=True):
        number = next(self.ids)
        with self.source.snapshot(number), self.sink.snapshot(number):
            if flushes:
                self.flush()
            self.states = self.source.state(), self.sink.state()
        for node in (self.source, self.sink) if completes else ():
            node.notify_checkpoint_complete(number)

    def run(self, lines, keep=lambda order: True, every_tenth=None):
        for number, line in enumerate(lines, 1):
            if (order := self.decode(line)) is not SKIPPED and keep(order):
                self.batch.append(self.encode(order))
            if number % 10 == 0:
                (every_tenth or self.checkpoint)()

    def close(self):
        self.checkpoint()
        self.source.close()
        self.sink.close()


def pushed(pipeline):
    return PushgatewayReporter(pipeline.registry, f"127.0.0.1:{sys.argv[4]}", sys.argv[1], 0.3)


# Incidents


def write_hangs():
    ours, _silent = socket.socketpair()
    Pipeline(store=lambda batch: elapsed() > TROUBLE and ours.recv(1)).served().run(orders())


def parser_hangs():
    def parse(line):
        if elapsed() > TROUBLE:
            threading.Event().wait()
        return json.loads(line)

    Pipeline(parse=parse).served().run(orders())


def awaited_write_hangs():
    async def store(batch):
        await asyncio.sleep(3600 * (elapsed() > TROUBLE))

    pipeline = Pipeline(store=store).served()
    pipeline.run(orders(), every_tenth=lambda: asyncio.run(pipeline.write(pipeline.batch[-10:])))


def checkpoints_stop():
    pipeline = Pipeline().served()
    pipeline.run(orders(TROUBLE))
    pipeline.run(orders(), every_tenth=pipeline.flush)


def a_checkpoint_is_stuck():
    pipeline = Pipeline().served()
    pipeline.checkpoint(completes=False)
    pipeline.run(orders(), every_tenth=pipeline.flush)


def every_second_batch_fails():
    outcomes = itertools.cycle([".", "/nowhere"])
    Pipeline(store=lambda batch: os.stat(next(outcomes))).served().run(orders())


def records_vanish():
    Pipeline(RECONCILED).served().run(orders(), keep=lambda order: order["id"] % 10 >= 3)


def the_lag_grows():
    Pipeline().served().run(orders(age=lambda: 0.8 * elapsed()))


def the_format_changes():
    lines = (line[: -1 if number % 5 == 0 else None] for number, line in enumerate(orders()))
    Pipeline().served().run(lines)


def the_sink_never_flushes():
    pipeline = Pipeline().served()
    pipeline.run(orders(), every_tenth=lambda: pipeline.checkpoint(flushes=False))


def reading_stalls():
    pipeline = Pipeline().served()
    pipeline.source.set_pending(40)
    pipeline.run(orders(TROUBLE))
    pipeline.checkpoint()
    time.sleep(3600)


def it_crashes_in_a_loop():
    pipeline = Pipeline().served()
    while True:
        pipeline.run(itertools.islice(orders(), 30))
        pipeline.close()
        pipeline = Pipeline(states=pipeline.states, registry=pipeline.registry)


def it_dies():
    Pipeline().served().run(orders(TROUBLE))
    os._exit(1)


def one_of_two_workers_dies():
    if not os.fork():
        Pipeline().served(port=3).run(orders(TROUBLE))
        os._exit(1)
    Pipeline().served().run(orders())


def a_job_that_pushes_dies():
    pushed(pipeline := Pipeline()).start()
    pipeline.run(orders(TROUBLE))
    os._exit(1)


# Healthy pipelines


def steady():
    Pipeline(RECONCILED).served().run(orders())


def a_long_window():
    pipeline = Pipeline().served()
    for window in itertools.count(1):
        pipeline.run(orders(12 * window), keep=lambda order: False)
        pipeline.batch.append(pipeline.encode({"window": window}))


def a_rare_filter():
    pipeline = Pipeline(RECONCILED).served()
    pipeline.run(orders(), keep=lambda order: order["id"] % 700 == 0 or pipeline.source.filtered())


def rolling_files():
    pipeline = Pipeline().served()
    for file in itertools.count(1):
        pipeline.run(orders(6 * file), every_tenth=lambda: pipeline.checkpoint(flushes=False))
        pipeline.flush()


def an_idle_night():
    pipeline = Pipeline().served()
    pipeline.source.set_pending(0)
    pipeline.run(orders(4))
    pipeline.checkpoint()
    time.sleep(13)
    pipeline.run(orders())


def a_backfill():
    pipeline = Pipeline().served()
    pipeline.source.set_pending(lambda: int(10**6 - 50 * elapsed()))
    pipeline.run(orders(age=lambda: 86_400 - 20 * elapsed()))


def a_bounded_job():
    Pipeline(BOUNDED).served().run(orders(TROUBLE))


def a_bounded_job_that_pushes():
    with pushed(pipeline := Pipeline()):
        pipeline.run(orders(TROUBLE))
        pipeline.close()


def a_source_for_each_file():
    registry = MetricRegistry()
    PrometheusReporter(registry, sys.argv[2]).start()
    while True:
        (pipeline := Pipeline(BOUNDED, registry=registry)).run(itertools.islice(orders(), 70))
        pipeline.close()


def a_rescale():
    reading, writing = os.pipe()
    worker = os.fork()
    pipeline = Pipeline(RECONCILED).served(port=2 if worker else 3)
    pipeline.run(orders(TROUBLE))
    pipeline.close()
    if not worker:
        os.write(writing, "\n".join(state.to_json() for state in pipeline.states).encode())
        os._exit(0)
    theirs = map(MetricState.from_json, os.read(reading, 65536).splitlines())
    os.wait()
    states = [
        MetricState.redistribute(pair, 1)[0] for pair in zip(pipeline.states, theirs, strict=True)
    ]
    Pipeline(RECONCILED, states=states, registry=pipeline.registry).run(orders())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
