"""A Kafka consumer whose offset commits are its checkpoints.

    python examples/kafka_consumer.py localhost:9092 orders

It commits before it gives partitions up, so a rebalance replays nothing and counts stay exact.
"""

import argparse
import itertools
import json
import signal
import sys
import time

from confluent_kafka import Consumer, KafkaException

from inlong_metrics import (
    SKIPPED,
    MetricOption,
    MetricRegistry,
    SourceExactlyMetric,
    flush_on_sigterm,
)
from inlong_metrics.integrations.kafka import KafkaMetrics
from inlong_metrics.reporters import PrometheusReporter

OPTIONS = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=in", "dirty.ignore": "true"}


def parse(message):
    """A message with no value is a tombstone, which says that its key has been deleted."""
    return {"deleted": message.key()} if message.value() is None else json.loads(message.value())


class OrderReader:
    def __init__(self, source, topic, settings, checkpoint_seconds=1.0):
        self.source = source
        self.kafka = KafkaMetrics(source)
        self.decode = source.wrap_deserialize(parse)  # A message's timestamp gives the lags.
        self.checkpoint_ids = itertools.count(1)
        self.checkpoint_seconds = checkpoint_seconds
        self.checkpoint_due = 0.0
        self.uncommitted = False
        defaults = {"group.id": "orders", "auto.offset.reset": "earliest"}
        self.consumer = Consumer(
            {**defaults, **self.kafka.config(1000), **settings, "enable.auto.commit": False}
        )
        self.consumer.subscribe(
            [topic],
            on_assign=self.kafka.on_assign,
            on_revoke=self.on_revoke,
            on_lost=self.kafka.on_revoke,
        )

    def poll(self):
        """Return the next order, or None."""
        if time.monotonic() >= self.checkpoint_due:
            self.checkpoint()
        message = self.consumer.poll(0.1)
        if message is None or message.error():
            return None
        self.uncommitted = True
        order = self.decode(message)
        return None if order is SKIPPED else order

    def checkpoint(self):
        self.checkpoint_due = time.monotonic() + self.checkpoint_seconds
        if not self.uncommitted:
            return
        checkpoint_id = next(self.checkpoint_ids)
        with self.source.snapshot(checkpoint_id):
            pass  # Flush what the orders were written to.
        try:
            self.kafka.on_commit(None, self.consumer.commit(asynchronous=False))
        except KafkaException as error:
            self.kafka.on_commit(error.args[0], [])
            self.source.notify_checkpoint_aborted(checkpoint_id)
        else:
            self.uncommitted = False
            self.source.notify_checkpoint_complete(checkpoint_id)

    def on_revoke(self, consumer, partitions):
        self.checkpoint()
        self.kafka.on_revoke(consumer, partitions)

    def close(self):
        self.checkpoint()
        self.consumer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("brokers")
    parser.add_argument("topic")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that the last offsets are committed.
    flush_on_sigterm()
    registry = MetricRegistry()
    source = SourceExactlyMetric(MetricOption.from_options(OPTIONS), registry)
    reader = OrderReader(source, arguments.topic, {"bootstrap.servers": arguments.brokers})
    with PrometheusReporter(registry, "9249-9260"), source:
        try:
            while True:
                reader.poll()
        finally:
            reader.close()


if __name__ == "__main__":
    main()
