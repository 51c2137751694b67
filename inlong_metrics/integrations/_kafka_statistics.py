"""Reads librdkafka's statistics document, and derives the figures that Kafka's Java client has."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._connector import catalog
from .._core.reading import Spec

Partition = tuple[str, int]


class Totals(NamedTuple):
    """Counts since the client started; rates come from the change between two documents."""

    microseconds: float
    records: float
    size: float
    requests: Mapping[str, float]
    """Fetch or produce requests, by broker."""


class Offsets(NamedTuple):
    """Each is None while librdkafka does not know it."""

    current: int | None
    committed: int | None
    position: int | None
    """The offset of the next record that `poll` will give."""
    end: int | None
    is_fetched: bool
    """Whether its broker has been asked for records since the document before."""


class Statistics(NamedTuple):
    client: str
    consumer: bool
    totals: Totals
    gauges: dict[Spec, float]
    partitions: dict[Partition, Offsets]


def parse(document: str | bytes, before: Statistics | None) -> Statistics:
    """Raise on any fault in the document, so that nothing of it is used."""
    root = json.loads(document)
    consumer = {"consumer": True, "producer": False}[root["type"]]
    brokers, topics = root["brokers"], root["topics"]
    request, way = ("Fetch", "rx") if consumer else ("Produce", "tx")
    totals = Totals(
        _number(root["ts"]),
        _number(root[f"{way}msgs"]),
        _number(root[f"{way}msg_bytes"]),
        {name: _number(broker.get("req", {}).get(request, 0)) for name, broker in brokers.items()},
    )
    gauges = {
        catalog.REQUESTS_IN_FLIGHT: sum(
            _number(broker["waitresp_cnt"]) for broker in brokers.values()
        ),
        catalog.REQUEST_LATENCY: _mean(broker["rtt"] for broker in brokers.values()) / 1000,
        catalog.BATCH_SIZE: _mean(topic["batchsize"] for topic in topics.values()),
    }
    made = dict(totals.requests)
    if before is not None and before.client == root["name"]:
        earlier = before.totals
        made = {name: n - earlier.requests.get(name, 0) for name, n in totals.requests.items()}
        requests = sum(count for count in made.values() if count > 0)
        records, size = totals.records - earlier.records, totals.size - earlier.size
        gauges[catalog.RECORDS_PER_REQUEST] = _ratio(records, requests)
        gauges[catalog.RECORD_SIZE] = _ratio(size, records)
        if consumer:
            seconds = (totals.microseconds - earlier.microseconds) / 1e6
            gauges[catalog.FETCH_RATE] = _ratio(requests, seconds)
            gauges[catalog.FETCH_SIZE] = _ratio(size, requests)
            fetched_from = (brokers[name]["rtt"] for name, count in made.items() if count > 0)
            gauges[catalog.FETCH_LATENCY] = _mean(fetched_from) / 1000
    fetched = {brokers[name].get("nodeid") for name, count in made.items() if count > 0}
    partitions = {
        (name, int(number)): _offsets(partition, partition.get("broker") in fetched)
        for name, topic in topics.items()
        for number, partition in topic["partitions"].items()
        if consumer and int(number) >= 0 and partition["desired"]
    }
    measured = {spec: value for spec, value in gauges.items() if not math.isnan(value)}
    return Statistics(root["name"], consumer, totals, measured, partitions)


def _offsets(partition: Mapping[str, Any], is_fetched: bool) -> Offsets:
    def known(name: str) -> int | None:
        return int(value) if _number(value := partition.get(name, -1)) >= 0 else None

    following, committed = known("app_offset"), known("committed_offset")
    # With nothing in the queue, the fetcher's position is the consumer's, even after a seek.
    is_drained = known("fetchq_cnt") == 0 and partition.get("fetch_state") == "active"
    position = known("next_offset") if is_drained else following
    # librdkafka's own lags count from commits, but they show which end the isolation level has.
    end, highest = known("ls_offset"), known("hi_offset")
    stored, stored_lag = known("stored_offset"), known("consumer_lag_stored")
    reads_uncommitted = stored is not None and stored_lag and stored + stored_lag == highest
    if end is None or reads_uncommitted or (position or 0) > end:
        end = highest
    return Offsets(following - 1 if following else None, committed, position, end, is_fetched)


def _mean(windows: Iterable[Mapping[str, Any]]) -> float:
    pairs = [(_number(window["sum"]), _number(window["cnt"])) for window in windows]
    return _ratio(sum(total for total, _ in pairs), sum(count for _, count in pairs))


def _ratio(amount: float, per: float) -> float:
    return amount / per if per > 0 and amount >= 0 else math.nan


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise TypeError(f"found {type(value).__name__} in place of a number")
    return value  # type: ignore[no-any-return]
