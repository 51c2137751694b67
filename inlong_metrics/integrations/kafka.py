"""Kafka's connector metrics, from confluent-kafka's callbacks."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._connector import catalog
from .._connector.base import ExactlyMetric
from .._connector.parts.metrics import Metrics
from .._connector.records import timestamp_of
from .._connector.sink import SinkExactlyMetric
from .._connector.sizes import estimate_size
from .._connector.source import SourceExactlyMetric
from .._core.messages import WarnOnce
from . import _kafka_statistics as kafka_statistics
from ._kafka_lag import Lags
from ._kafka_statistics import Offsets, Partition, Statistics

_OFFSETS = (catalog.CURRENT_OFFSET, catalog.COMMITTED_OFFSET)


class KafkaMetrics:
    """The metrics of one consumer or producer, in the group of its source or sink.

    kafka = KafkaMetrics(source)
    consumer = Consumer({**settings, **kafka.config()})
    consumer.subscribe(topics, on_assign=kafka.on_assign, on_revoke=kafka.on_revoke)

    The callbacks run inside the client's `poll`, and never raise.
    """

    def __init__(self, metric: ExactlyMetric) -> None:
        self._metric = metric
        self._metrics = Metrics(metric.group.branch)
        self._latest: Statistics | None = None
        self._partitions: dict[Partition, Metrics] = {}
        self._lags = Lags(self._metrics.clock.monotonic)
        self._revoked: set[Partition] = set()
        self._warn = WarnOnce()
        if isinstance(metric, SourceExactlyMetric):
            self._reader = self._metrics.below((("KafkaSourceReader", None),))
            self._succeeded = self._reader.counter(catalog.COMMITS)
            self._failed = self._reader.counter(catalog.FAILED_COMMITS)
            metric.set_pending(self._lags.total)
            self._metrics.gauge(catalog.POLL_OVERDUE, self._lags.overdue_ms)

    def config(self, interval_ms: int = 5000) -> dict[str, Any]:
        """Return the client settings that feed these metrics."""
        self._lags.interval = interval_ms / 1000
        config = {"statistics.interval.ms": interval_ms, "stats_cb": self.on_statistics}
        if isinstance(self._metric, SourceExactlyMetric):
            config["on_commit"] = self.on_commit
        return config

    def on_statistics(self, document: str | bytes) -> None:
        """Take a statistics document. `config` makes this the client's `stats_cb`."""
        try:
            statistics = kafka_statistics.parse(document, self._latest)
        except Exception as error:
            self._warn("malformed", "A Kafka statistics document is ignored: %r", error)
            return
        before, self._latest = self._latest, statistics
        client = "KafkaConsumer" if statistics.consumer else "KafkaProducer"
        for spec, value in statistics.gauges.items():
            self._metrics.below(((client, None),)).gauge(spec).set(value)
        if isinstance(self._metric, SourceExactlyMetric):
            # A document made before a revocation may be delivered after it.
            owned = {p: o for p, o in statistics.partitions.items() if p not in self._revoked}
            self._forget(self._partitions.keys() - owned.keys())
            for partition, offsets in owned.items():
                self._update(partition, offsets)
            seconds = statistics.totals.microseconds / 1e6
            is_next = before is not None and before.client == statistics.client
            gap = seconds - before.totals.microseconds / 1e6 if before and is_next else 0
            self._lags.update(owned, seconds, gap)

    def on_commit(self, error: Any, partitions: Iterable[Any]) -> None:
        """Count an offset commit. After a synchronous one, which has no callback, call this."""
        if error is not None and error.name() == "_NO_OFFSET":
            return  # There was nothing to commit.
        failed = error is not None or any(partition.error for partition in partitions)
        (self._failed if failed else self._succeeded).inc()

    def on_delivery(self, error: Any, message: Any) -> None:
        """Count a message that the broker has acknowledged or refused, for its topic too.

        producer = Producer({**settings, **kafka.config(), "on_delivery": kafka.on_delivery})
        send = sink.wrap_write(producer.produce, acknowledged=True)
        """
        sink = self._metric
        if not isinstance(sink, SinkExactlyMetric):
            self._warn("source", "on_delivery counts nothing: its KafkaMetrics was given a source.")
        elif error is not None:
            sink.invoke_failed(1)
        else:
            sink.topic(message.topic()).invoke(1, estimate_size(message), timestamp_of(message))

    def on_assign(self, consumer: Any, partitions: Iterable[Any]) -> None:
        """Let the partitions have series. Give this to `subscribe`, or call it after `assign`."""
        self._lags.consumer = consumer
        self._revoked -= {(partition.topic, partition.partition) for partition in partitions}

    def on_revoke(self, consumer: Any, partitions: Iterable[Any]) -> None:
        """Remove the partitions' series now. This also serves as `on_lost`."""
        gone = {(partition.topic, partition.partition) for partition in partitions}
        self._revoked |= gone
        self._forget(gone)

    def _update(self, partition: Partition, offsets: Offsets) -> None:
        group = self._partitions.get(partition)
        if group is None or group.branch.closed:
            path = (("topic", partition[0]), ("partition", str(partition[1])))
            group = self._partitions[partition] = self._reader.below(path)
            group.gauge(catalog.PARTITION_LAG, partial(self._lags.of, partition))
        for spec, offset in zip(_OFFSETS, offsets, strict=False):
            group.gauge(spec).set(-1 if offset is None else offset)

    def _forget(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._lags.forget(partition)
            if (group := self._partitions.pop(partition, None)) is not None:
                group.close()
