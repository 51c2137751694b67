"""A bad gauge costs only its own series."""

import threading

import pytest

from inlong_metrics._core import callbacks
from inlong_metrics.reporters import LogReporter
from tests.support.helpers import eventually, in_threads


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(callbacks, "PATIENCE_SECONDS", 0.2)
    event = threading.Event()
    yield event
    event.set()
    eventually(lambda: not callbacks._blocked)


def values(registry):
    return {sample.spec.name: sample.value for sample in registry.read().samples}


def gauge_threads():
    return sum(thread.name == "inlong-metrics-gauges" for thread in threading.enumerate())


def test_one_that_blocks_is_left_out_until_it_returns(registry, gate, caplog):
    registry.gauge("before", lambda: 1)
    registry.gauge("stuck", lambda: gate.wait() and 2)
    registry.gauge("after", lambda: 3)
    registry.counter("c").inc(4)
    for _ in range(200):
        assert values(registry) == {"before": 1, "after": 3, "c": 4}
    eventually(lambda: gauge_threads() == 1)
    assert caplog.messages == [
        "Gauge 'stuck' is left out: Blocked('its function has not returned in 0.2 s')"
    ]
    gate.set()
    eventually(lambda: values(registry)["stuck"] == 2)


def test_threads_stay_bounded_when_many_block_under_many_readers(registry, gate):
    for number in range(500):
        registry.add_group("table", number).gauge("stuck", lambda: gate.wait())
    registry.gauge("sound", lambda: 1)
    seen = []
    in_threads(8, lambda: seen.append(values(registry)))
    assert seen == [{"sound": 1}] * 8
    assert gauge_threads() <= 64


def test_one_that_panics_is_left_out(registry):
    class Panic(BaseException):
        pass

    def panic():
        raise Panic

    registry.gauge("native", panic)
    registry.counter("c").inc()
    assert values(registry) == {"c": 1}


def test_one_that_takes_the_lock_of_whoever_closes_it_does_not_deadlock(registry, gate, caplog):
    lock, group = threading.Lock(), registry.add_group("pool")

    def size():
        with lock:
            return 1

    group.gauge("size", size)
    group.counter("taken").inc(5)
    with lock, LogReporter(registry):
        group.close()
    assert "pool.taken: 5" in caplog.text
