import json

import pytest

from inlong_metrics import MetricRegistry, SinkExactlyMetric, SourceExactlyMetric
from inlong_metrics.integrations.kafka import KafkaMetrics
from tests.support.helpers import eventually, option

confluent_kafka = pytest.importorskip("confluent_kafka")
from examples.kafka_consumer import OrderReader  # noqa: E402

ORDER = json.dumps({"amount": 1, "padding": "x" * 100}).encode()


def partitions(source, gauge):
    prefix = "KafkaSourceReader.topic.a.b.partition."
    return {
        int(name.split(".")[-2]): value
        for name, value in source.values().items()
        if name.startswith(prefix) and name.endswith(gauge)
    }


def test_a_producer_and_two_consumers_through_a_rebalance(registry):
    sink = SinkExactlyMetric(option("out"), registry)
    producer = confluent_kafka.Producer(
        {"test.mock.num.brokers": 1, "log_level": 0, **KafkaMetrics(sink).config(100)}
    )
    (broker,) = producer.list_topics(timeout=10).brokers.values()

    def produce(each):
        for number in range(4 * each):
            producer.produce("a.b", ORDER, partition=number % 4)
        assert producer.flush(10) == 0

    def reader():
        settings = {
            "bootstrap.servers": f"{broker.host}:{broker.port}",
            "statistics.interval.ms": 100,
            "session.timeout.ms": 3000,
            "heartbeat.interval.ms": 200,
        }
        return OrderReader(SourceExactlyMetric(option(), MetricRegistry()), "a.b", settings, 0.2)

    def until(readers, check):
        eventually(lambda: [r.poll() for r in readers] and bool(check()), timeout=60, pause=0)

    # Averages come from the change between two documents, so there has to be a first.
    eventually(
        lambda: producer.poll(0.1) >= 0 and "KafkaProducer.requests-in-flight" in sink.values()
    )
    produce(250)
    eventually(lambda: producer.poll(0.1) >= 0 and "KafkaProducer.record-size-avg" in sink.values())
    produced = sink.values()
    assert produced["KafkaProducer.record-size-avg"] == len(ORDER)
    assert produced["KafkaProducer.records-per-request-avg"] > 1
    assert produced["KafkaProducer.batch-size-avg"] > len(ORDER)
    assert produced["KafkaProducer.request-latency-avg"] > 0

    first = reader()
    until([first], lambda: first.source.values()["numRecordsIn"] == 100)
    # Each poll takes one of the other 900, so this waits for a document that shows some of them.
    eventually(
        lambda: [first.poll()] and first.source.values().get("pendingRecords", 0) > 0, pause=0.01
    )
    until(
        [first], lambda: partitions(first.source, "committedOffset") == dict.fromkeys(range(4), 250)
    )
    assert partitions(first.source, "currentOffset") == dict.fromkeys(range(4), 249)
    values = first.source.values()
    assert (values["numBytesIn"], values["pendingRecords"]) == (1000 * len(ORDER), 0)
    assert values["KafkaSourceReader.commitsSucceeded"] == values["numCompletedSnapshots"] > 0
    assert values["KafkaSourceReader.commitsFailed"] == 0
    for name in ("fetch-rate", "fetch-size-avg", "fetch-latency-avg", "requests-in-flight"):
        assert values[f"KafkaConsumer.{name}"] >= 0

    both = [first, reader()]
    until(both, lambda: [len(partitions(r.source, "currentOffset")) for r in both] == [2, 2])
    assert {p for r in both for p in partitions(r.source, "currentOffset")} == {0, 1, 2, 3}
    produce(50)
    until(both, lambda: [r.source.values()["numRecordsIn"] for r in both] == [1100, 100])
    for each in both:
        each.close()
        assert not partitions(each.source, "currentOffset")


def document(seconds, fetches, records, lags, **more):
    window = {"sum": 6000, "cnt": 3}
    offsets = {"app_offset": 8, "committed_offset": -1001, "broker": 1}
    owned = {
        str(number): {
            **offsets,
            "hi_offset": -1 if lag in (None, -1) else 8 + lag,
            "desired": lag is not None,
        }
        for number, lag in lags.items()
    }
    brokers = {
        "one": {"nodeid": 1, "req": {"Fetch": fetches}, "rtt": window, "waitresp_cnt": 1},
        "coordinator": {"req": {}, "rtt": {"sum": 14_000, "cnt": 1}, "waitresp_cnt": 2},
    }
    return json.dumps(
        {"name": "c", "type": "consumer", "ts": seconds * 10**6, "rxmsgs": records, "rxmsg_bytes": 10 * records,
         "brokers": brokers, "topics": {"a.b": {"batchsize": window, "partitions": owned}}, **more}
    )  # fmt: skip


def test_figures_and_which_lags_count(registry):
    source = SourceExactlyMetric(option(), registry)
    kafka = KafkaMetrics(source)
    kafka.on_statistics(document(1, 10, 100, {0: -1}))
    assert "pendingRecords" not in source.values()
    latest = document(3, 14, 180, {-1: 99, 0: 5, 1: -1, 2: None, 3: 7})
    kafka.on_statistics(latest)
    client = {
        n.removeprefix("KafkaConsumer."): v for n, v in source.values().items() if "Consumer" in n
    }
    assert client == {
        "fetch-rate": 2, "fetch-latency-avg": 2, "fetch-size-avg": 200, "records-per-request-avg": 20,
        "record-size-avg": 10, "batch-size-avg": 2000, "request-latency-avg": 5, "requests-in-flight": 3,
    }  # fmt: skip
    assert (partitions(source, "records-lag"), source.values().get("pendingRecords")) == (
        {0: 5, 3: 7},
        None,
    )
    assert partitions(source, "committedOffset") == {0: -1, 1: -1, 3: -1}

    kafka.on_revoke(None, [confluent_kafka.TopicPartition("a.b", n) for n in (1, 3)])
    kafka.on_statistics(document(5, 15, 180, {0: 5, 1: -1, 3: 7}))
    assert (partitions(source, "records-lag"), source.values()["pendingRecords"]) == ({0: 5}, 5)


def test_a_document_without_request_counts_is_read(registry, caplog):
    sink = SinkExactlyMetric(option(), registry)
    fields = json.loads(document(1, 1, 1, {}, type="producer", txmsgs=1, txmsg_bytes=1))
    for broker in fields["brokers"].values():
        del broker["req"]
    KafkaMetrics(sink).on_statistics(json.dumps(fields))
    assert (sink.values()["KafkaProducer.requests-in-flight"], caplog.text) == (3, "")


def test_commit_outcomes(registry):
    source = SourceExactlyMetric(option(), registry)
    kafka, error = KafkaMetrics(source), confluent_kafka.KafkaError
    for outcome in (
        None,
        error(error._NO_OFFSET),
        error(error.ILLEGAL_GENERATION),
        error(error._TIMED_OUT),
    ):
        kafka.on_commit(outcome, [confluent_kafka.TopicPartition("t", 0, 1)])
    assert [source.values()[f"KafkaSourceReader.commits{n}"] for n in ("Succeeded", "Failed")] == [
        1,
        2,
    ]


def test_a_malformed_document_is_logged_once_and_changes_nothing(registry, caplog):
    source = SourceExactlyMetric(option(), registry)
    kafka = KafkaMetrics(source)
    kafka.on_statistics(document(1, 1, 1, {0: 5}))
    before = source.values()
    later = document(2, 9, 9, {0: 1, 1: 7}).replace("15", '"x"')
    for text in ("", "[]", "{}", later[:-5], later, document(2, 9, 9, {0: 1}, ts=None)):
        kafka.on_statistics(text)
    assert (source.values(), len(caplog.records)) == (before, 1)
