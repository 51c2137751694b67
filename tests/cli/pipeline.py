"""A pipeline of queues in simulated time. Its lags and idle times come from how it runs."""

import json
from collections import deque
from datetime import datetime, timezone

from inlong_metrics import (
    SKIPPED,
    ManualClock,
    MetricRegistry,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from inlong_metrics.reporters._log import format_report
from tests.support.helpers import option

DEFAULTS = {
    "arrivals": 10,  # Records per second...
    "arrive_until": 10**6,
    "age": 0.05,  # ...that are this old when they arrive.
    "backlog": 0,
    "knows_backlog": True,
    "knows_fetch_time": True,
    "batch": 10,
    "fetch_seconds": 0.01,
    "parse_seconds": 0.001,
    "blocked_seconds": 0,
    "bad_every": 0,
    "flushes": True,
    "snapshot_fails": False,
    "completion_delay": lambda checkpoint_id: 0,
    "crashes_at": (),
}


class Subtask:
    def __init__(self, number, **behaviour):
        self.__dict__.update(DEFAULTS, **behaviour)
        self.clock, self.log = ManualClock(), []
        self.registry = MetricRegistry(clock=self.clock)
        self.group = self.registry.add_group("subtask", number)
        self.queue = deque([self.clock.wall() - self.age] * self.backlog)
        self.arrived, self.read, self.buffer, self.completions = 0, 0, [], deque()
        self.open(None, None)
        self.clock.subscribe(self._tick)

    def open(self, source_state, sink_state):
        self.source = SourceExactlyMetric(option("in"), self.group, source_state)
        self.sink = SinkExactlyMetric(option("out"), self.group, sink_state)
        if self.knows_backlog:
            self.source.set_pending(lambda: len(self.queue))
        self.encode, self.write = (
            self.sink.wrap_serialize(json.dumps),
            self.sink.wrap_write(list.clear),
        )

    def pass_time(self, seconds):
        self.clock.advance(seconds)
        while self.arrived < self.arrivals * min(self.clock.monotonic(), self.arrive_until):
            self.queue.append(1_700_000_000 + self.arrived / self.arrivals - self.age)
            self.arrived += 1

    def _tick(self, second):
        if second % 11 == 0:
            stamp = datetime.fromtimestamp(self.clock.wall(), timezone.utc)
            self.log.append(
                f"{stamp:%Y-%m-%d %H:%M:%S},000 INFO  - {format_report(self.registry.read())}"
            )

    def parse(self):
        self.read += 1
        self.pass_time(self.parse_seconds)
        if self.bad_every and self.read % self.bad_every == 0:
            self.source.inc_num_deserialize_error()
            self.source.invoke_dirty(1, 10)
            return SKIPPED
        self.source.inc_num_deserialize_success()
        self.source.record_deserialize_delay(1000 * self.parse_seconds)
        return self.read

    def checkpoint(self, checkpoint_id):
        try:
            with self.source.snapshot(checkpoint_id), self.sink.snapshot(checkpoint_id):
                if self.snapshot_fails:
                    raise OSError
                if self.flushes:
                    self.write(self.buffer)
        except OSError:
            return
        self.completions.append(
            (self.clock.monotonic() + self.completion_delay(checkpoint_id), checkpoint_id)
        )

    def run(self, seconds):
        checkpoint_id = 0
        while (now := self.clock.monotonic()) < seconds:
            if now > 5 * checkpoint_id:
                checkpoint_id += 1
                self.checkpoint(checkpoint_id)
            while self.completions and self.completions[0][0] <= now:
                self.source.notify_checkpoint_complete(self.completions[0][1])
                self.sink.notify_checkpoint_complete(self.completions.popleft()[1])
            if self.crashes_at and now > self.crashes_at[0]:
                self.crashes_at = self.crashes_at[1:]
                self.source.close()
                self.sink.close()
                self.open(self.source.state(), self.sink.state())
            self.pass_time(self.fetch_seconds)
            fetched = [self.queue.popleft() for _ in range(min(self.batch, len(self.queue)))]
            fetch_time = self.clock.wall() * 1000 if self.knows_fetch_time else None
            for data_time in fetched:
                if (row := self.parse()) is not SKIPPED:
                    self.source.output_metrics(1, 10, data_time * 1000, fetch_time)
                    self.buffer.append(self.encode(row))
                    if self.flushes and not self.snapshot_fails and len(self.buffer) > 20:
                        self.write(self.buffer)
            self.pass_time(self.blocked_seconds)
        return "".join(self.log)
