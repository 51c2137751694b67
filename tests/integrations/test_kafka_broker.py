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
from tests.support.helpers import option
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
