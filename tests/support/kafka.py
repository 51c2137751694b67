"""A real Kafka broker, in KRaft mode, on loopback."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from .helpers import QUICK_JVM, free_port, jars, process, program


class Kafka:
    def __init__(self, address):
        self.address = address
        self.client = pytest.importorskip("confluent_kafka")
        self.settings = {"bootstrap.servers": address, "log_level": 0}
        self.producer = self.client.Producer(self.settings)

    def create(self, *topics, partitions=3):
        from confluent_kafka.admin import AdminClient, NewTopic

        admin = AdminClient(self.settings)
        wanted = [NewTopic(topic, partitions) for topic in topics]
        for created in admin.create_topics(wanted, request_timeout=60).values():
            created.result()

    def write(self, topic, values, **more):
        """Every partition gets its share, or else watermarks would wait for it."""
        partitions = self.producer.list_topics(topic, timeout=30).topics[topic].partitions
        for number, value in enumerate(values):
            self.producer.produce(topic, value, partition=number % len(partitions), **more)
        assert self.producer.flush(30) == 0

    def read(self, topic):
        """Return the committed messages."""
        reading = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer = self.client.Consumer({**self.settings, **reading})
        partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
        start = self.client.OFFSET_BEGINNING
        consumer.assign([self.client.TopicPartition(topic, p, start) for p in partitions])
        messages, ended = [], set()
        while len(ended) < len(partitions):
            message = consumer.poll(30)
            if message.error():
                ended.add(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages


@contextmanager
def kafka(folder, **more):
    java = [program("java"), "-Xmx400m", QUICK_JVM, "-XX:+UseSerialGC"]
    java += ["-cp", os.pathsep.join(map(str, jars("kafka")))]
    address, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "kafka-data",
        "log.cleaner.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        **more,
    }
    path = folder / "kafka.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    formatting = ["kafka.tools.StorageTool", "format", "-t", "inlongMetricsTestsAAAA", "-c", path]
    subprocess.run([*java, *formatting], check=True, **quiet)
    with process(*java, "kafka.Kafka", path, **quiet) as server:
        try:
            yield Kafka(address)
        finally:
            server.kill()
