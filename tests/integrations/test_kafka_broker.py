"""confluent-kafka against the real broker."""

import json
import time

import pytest

pytest.importorskip("confluent_kafka")
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from examples import kafka_consumer
from inlong_metrics import MetricRegistry, SinkExactlyMetric, SourceExactlyMetric
from inlong_metrics.integrations.kafka import KafkaMetrics
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually, option
from tests.support.kafka import kafka

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka(tmp_path_factory.mktemp("kafka"), **{"message.max.bytes": 50_000}) as running:
        yield running


def test_only_what_the_broker_acknowledges_is_written_and_audited(broker, caplog):
    broker.create("out")
    with AuditServer() as audit:
        options = option(**{"metrics.audit.proxy.hosts": audit.address})
        with SinkExactlyMetric(options, MetricRegistry()) as sink:
            settings = {"on_delivery": KafkaMetrics(sink).on_delivery, "batch.num.messages": 1}
            producer = Producer(broker.settings | settings)
            send = sink.wrap_write(producer.produce, acknowledged=True)
            for size in [10, 60_000] * 100:
                send("out", bytes(size))
            assert (sink.values()["numRecordsOut"], producer.flush(60)) == (0, 0)
            sink.commit_audit()
        values = sink.values()
        assert values["numRecordsOut"] == audit.count(8) == len(broker.read("out")) == 100
    assert (values["topic.out.numBytesOut"], values["numRecordsOutFailed"]) == (1000, 100)
    assert (0 <= values["currentEndToEndLag"] < 60_000, caplog.records) == (True, [])


def test_a_plain_wrapper_of_produce_is_told_what_to_pass(broker, registry, caplog):
    broker.create("plain")
    sink = SinkExactlyMetric(option(), registry)
    sink.wrap_write(broker.producer.produce)("plain", "text")
    assert ("acknowledged=True" in caplog.text, "record='value'" in caplog.text) == (True, True)
    send = sink.wrap_write(broker.producer.produce, record="value")
    send("plain", bytes(10))
    send("plain", key="k", value=bytes(100))
    assert sink.values()["numBytesOut"] == len("plain") + 110


def test_messages_give_their_bytes_and_lags_and_are_kept_whole(broker, tmp_path):
    broker.create("in", partitions=1)
    late = int(time.time() * 1000) - 2 * HOUR_MS
    broker.write("in", [b'{"a": 1}'] * 50 + [None], timestamp=late)
    broker.write("in", [b"\xff"], key="k", headers={"h": b"1"})
    broker.write("in", [b"2"] * 48)
    consumer = Consumer(broker.settings | {"group.id": "g", "enable.partition.eof": True})
    consumer.assign([TopicPartition("in", 0, OFFSET_BEGINNING)])
    messages = consumer.consume(101, 30)
    assert messages[-1].error()
    side = {"enable": True, "connector": "file", "file.path": str(tmp_path / "dirty")}
    options = {f"dirty.side-output.{key}": value for key, value in side.items()}
    registry = MetricRegistry()
    one, listed, stepped = (
        SourceExactlyMetric(option(node, **options, **{"dirty.ignore": True}), registry)
        for node in "abc"
    )
    list(map(one.wrap_deserialize(kafka_consumer.parse), messages[:-1]))
    polls = [messages[:60], consumer.consume(9, 0.01), messages[60:]]
    list(map(listed.wrap_deserialize(len), polls))
    list(stepped.wrap_iter([*polls[:2], consumer.poll(0.01), *polls[2]]))
    consumer.close()

    for source, dirty in ((one, 1), (listed, 0), (stepped, 0)):
        values = source.values()
        assert (values["numRecordsIn"], values["numBytesIn"]) == (100 - dirty, 449 - dirty)
        assert values["dirtyRecordsOut"] == dirty
        assert 0 < values["currentFetchEventTimeLag"] <= values["currentEmitEventTimeLag"] < 60_000
        assert values["maxEmitEventTimeLag"] == pytest.approx(2 * HOUR_MS, rel=0.02)
    kept = json.loads((tmp_path / "dirty").read_text())
    assert (kept["data"], kept["origin"]["offset"]) == ("/w==", 51)
    assert kept["origin"]["key"] == {"base64": "aw=="}
    assert kept["origin"]["headers"] == [["h", {"base64": "MQ=="}]]


class Reader:
    """A consumer that stores and commits its offsets by hand."""

    def __init__(self, broker, topic, **settings):
        self.source = SourceExactlyMetric(option(), MetricRegistry())
        kafka = KafkaMetrics(self.source)
        manual = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "fetch.wait.max.ms": 20,
        }
        settings |= {"group.id": topic, "auto.offset.reset": "earliest", **manual}
        self.consumer = Consumer(broker.settings | kafka.config(200) | settings)
        self.consumer.subscribe([topic], on_assign=kafka.on_assign, on_revoke=kafka.on_revoke)

    def lag(self):
        return self.source.values().get("pendingRecords")

    def read(self, count):
        assert len(self.consumer.consume(count, 30)) == count

    def settles(self, lag):
        """No record may come meanwhile."""
        eventually(lambda: self.consumer.poll(0.05) is None and self.lag() == lag, pause=0)


def test_the_lag_counts_from_the_position_and_not_from_commits(broker):
    broker.create("manual", partitions=1)
    broker.write("manual", [b"x"] * 1000)
    reader = Reader(broker, "manual")
    reader.read(400)
    reader.consumer.pause(reader.consumer.assignment())
    reader.settles(600)
    reader.consumer.commit(offsets=[TopicPartition("manual", 0, 100)], asynchronous=False)
    reader.consumer.resume(reader.consumer.assignment())
    reader.read(600)
    reader.settles(0)

    eventually(lambda: reader.lag() is None)  # Nothing polls now.
    assert reader.source.values()["pollOverdueTime"] > 0
    reader.settles(0)
    reader.consumer.close()


@pytest.mark.parametrize(("isolation", "visible"), [("read_committed", 0), ("read_uncommitted", 5)])
def test_the_end_of_a_transactional_topic_is_no_lag(broker, isolation, visible):
    broker.create(isolation, partitions=1)
    producer = Producer(broker.settings | {"transactional.id": isolation})
    producer.init_transactions(30)
    for end in (producer.commit_transaction, producer.flush):
        producer.begin_transaction()
        for _ in range(5):
            producer.produce(isolation, b"x")
        end(30)
    reader = Reader(broker, isolation, **{"isolation.level": isolation})
    reader.read(5 + visible)
    reader.settles(0)
    producer.abort_transaction(30)
    eventually(
        lambda: (
            reader.consumer.poll(0.05) is None
            and reader.consumer.position([TopicPartition(isolation, 0)])[0].offset == 12
        )
    )
    reader.settles(0)
    reader.consumer.close()


def test_a_paused_partition_beside_a_live_one_and_records_that_retention_took(broker):
    from confluent_kafka.admin import AdminClient

    broker.create("paused", partitions=2)
    broker.write("paused", [b"x"] * 10)
    reader, first = Reader(broker, "paused"), [TopicPartition("paused", 0)]
    reader.read(10)
    reader.consumer.pause(first)
    broker.write("paused", [b"x"] * 200)
    reader.read(100)
    reader.settles(100)

    admin = AdminClient(broker.settings)
    for deletion in admin.delete_records([TopicPartition("paused", 0, 105)]).values():
        deletion.result()
    reader.consumer.resume(first)
    reader.settles(0)
    reader.consumer.close()
