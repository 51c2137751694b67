"""What every reporter must do."""

import base64
import logging
import re
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from inlong_metrics import MetricRegistry, SourceExactlyMetric, reporters
from tests.support import helpers
from tests.support.helpers import eventually, free_port, option
from tests.support.receivers import GrpcReceiver, HttpReceiver, attributes

INTERVAL = 0.03


def prometheus_value(text, name, node):
    found = helpers.series(text, f"inlong_{name}_total", nodeId=node)
    return found[0].value if found else None


class Log:
    def __init__(self, stack):
        self.texts = []
        self.logger = logging.Logger("contract")
        self.logger.addHandler(
            SimpleNamespace(level=0, handle=lambda r: self.texts.append(r.getMessage()))
        )

    def make(self, registry, **more):
        return reporters.LogReporter(registry, logger=self.logger, **{"interval": INTERVAL, **more})

    def value(self, name, node="n"):
        found = re.findall(rf"nodeId\.{node}\.{name}: (\d+)", "".join(self.texts))
        return int(found[-1]) if found else None


class Own:
    def __init__(self, stack):
        self.samples = []

    def make(self, registry, **more):
        return reporters.ScheduledReporter(registry, self, **{"interval": INTERVAL, **more})

    def report(self, reading):
        self.samples += reading.samples

    def value(self, name, node="n"):
        found = [s for s in self.samples if (s.spec.name, s.scope.path[-1][1]) == (name, node)]
        return found[-1].value if found else None


class Prometheus:
    def __init__(self, stack):
        pass

    def make(self, registry, **more):
        self.reporter = reporters.PrometheusReporter(registry, port=0, **more)
        return self.reporter

    def value(self, name, node="n"):
        return prometheus_value(helpers.scrape(self.reporter.port), name, node)


class Pushgateway:
    def __init__(self, stack, port=0):
        self.receiver = stack.enter_context(HttpReceiver(port))

    def make(self, registry, url=None, **more):
        more = {"interval": INTERVAL, **more}
        return reporters.PushgatewayReporter(registry, url or self.receiver.url, **more)

    def value(self, name, node="n"):
        bodies = self.receiver.bodies
        return prometheus_value(bodies[-1].decode(), name, node) if bodies else None


class Otlp:
    kind, temporality = HttpReceiver, "cumulative"

    def __init__(self, stack, port=0):
        self.receiver = stack.enter_context(self.kind(port))

    def make(self, registry, url=None, **more):
        more = {"interval": INTERVAL, "temporality": self.temporality, **more}
        return reporters.OtlpReporter(
            registry, url or self.receiver.endpoint, protocol=self.kind.protocol, **more
        )

    def value(self, name, node="n"):
        points = self.receiver.points(f"inlong.{name}")
        values = [point.as_int for point in points if attributes(point)["nodeId"] == node]
        return (sum(values) if self.temporality == "delta" else values[-1]) if values else None


class OtlpDelta(Otlp):
    temporality = "delta"


class Grpc(Otlp):
    kind = GrpcReceiver


class GrpcDelta(Grpc):
    temporality = "delta"


REMOTE = [Pushgateway, Otlp, OtlpDelta, Grpc, GrpcDelta]
PUSH = [Log, Own, *REMOTE]
ALL = [Prometheus, *PUSH]


def among(kinds):
    return pytest.mark.parametrize("backend", kinds, indirect=True)


@pytest.fixture
def backend(request):
    with ExitStack() as stack:
        yield request.param(stack)


@pytest.fixture
def source(registry):
    return SourceExactlyMetric(option(), registry)


def shows(backend, count, node="n"):
    eventually(lambda: backend.value("numRecordsIn", node) == count)


def reporter_threads():
    return [t for t in threading.enumerate() if re.match("inlong-metrics-(?!clock|audit)", t.name)]


@among(ALL)
def test_reports_metrics_added_at_any_time_and_survives_a_bad_gauge(backend, registry, source):
    source.output_metrics(3, 1)
    source.group.gauge("broken", lambda: 1 / 0)
    with backend.make(registry) as reporter:
        shows(backend, 3)
        source.output_metrics(2, 1)
        SourceExactlyMetric(option("late"), registry).output_metrics(7, 1)
        shows(backend, 5)
        shows(backend, 7, "late")
        eventually(lambda: reporter.last_report_ms > 0)
        health = {
            s.spec.name: s.value
            for s in registry.read().samples
            if s.scope.path[0][0] == "reporter"
        }
        assert health["reporterFailures"] == reporter.failures == 0
        assert health["reporterLastReportTime"] > 0


@among(ALL)
def test_start_and_close_may_be_repeated_and_leave_nothing(backend, registry, source):
    before = set(reporter_threads())
    reporter = backend.make(registry)
    reporter.close()
    for count in (1, 2):
        source.output_metrics(1, 1)
        reporter.start().start()
        shows(backend, count)
        reporter.close()
        reporter.close()
    source.close()
    eventually(lambda: set(reporter_threads()) <= before)
    assert (registry.read().samples, registry.branch.tree._subscriptions) == ((), ())


@among(ALL)
def test_keep_filters(backend, registry, source):
    with backend.make(registry, keep=lambda sample: sample.spec.name == "numRecordsIn"):
        shows(backend, 0)
        assert backend.value("numBytesIn") is None


@among(PUSH)
def test_close_sends_the_last_values_of_open_and_closed_nodes(backend, registry, source):
    with backend.make(registry, interval=3600):
        source.output_metrics(4, 1)
        with SourceExactlyMetric(option("brief"), registry) as brief:
            brief.output_metrics(9, 1)
    assert (backend.value("numRecordsIn"), backend.value("numRecordsIn", "brief")) == (4, 9)


@among(REMOTE)
@pytest.mark.parametrize("status", [429, 503])
def test_totals_are_right_once_a_refusing_receiver_is_back(
    backend, registry, source, caplog, status
):
    with backend.make(registry, timeout=0.5) as reporter:
        source.output_metrics(1, 1)
        shows(backend, 1)
        backend.receiver.retry_delay, backend.receiver.status = 0, status
        source.output_metrics(2, 1)
        with SourceExactlyMetric(option("brief"), registry) as brief:
            brief.output_metrics(9, 1)
        eventually(lambda: reporter.failures >= 3)
        source.output_metrics(4, 1)
        backend.receiver.status = 200
        shows(backend, 7)
    assert (backend.value("numRecordsIn"), backend.value("numRecordsIn", "brief")) == (7, 9)
    assert len(caplog.records) == 1


@among(REMOTE)
def test_close_tries_again_within_its_timeout(backend, registry, source, caplog):
    with backend.make(registry, interval=3600):
        source.output_metrics(4, 1)
        backend.receiver.next_statuses += [503, 503]
    assert (backend.value("numRecordsIn"), caplog.text) == (4, "")


@among(REMOTE)
def test_what_close_cannot_deliver_is_logged_with_its_amount(backend, registry, source, caplog):
    with backend.make(registry, timeout=0.3):
        source.output_metrics(4, 0)
        shows(backend, 4)
        backend.receiver.status = 503
        source.output_metrics(3, 0)
    assert "they are lost. Counted since its last whole delivery: numRecordsIn +3." in caplog.text


@pytest.mark.parametrize("kind", REMOTE)
def test_totals_are_right_once_a_receiver_that_was_down_is_up(kind, registry, source):
    port = free_port()
    with ExitStack() as stack:
        reporter = kind(stack).make(registry, f"http://127.0.0.1:{port}", timeout=0.5)
        with reporter:
            source.output_metrics(5, 1)
            eventually(lambda: reporter.failures >= 2)
            shows(kind(stack, port), 5)


@among(REMOTE)
def test_a_stalled_receiver_holds_up_neither_recording_nor_close(backend, registry, source):
    backend.receiver.stalled = True
    entered = threading.Event()
    source.group.gauge("entered", entered.set)
    reporter = backend.make(registry, timeout=20).start()
    assert entered.wait(10)
    for _ in range(20_000):
        source.output_metrics(1, 1)
    start = time.monotonic()
    reporter.close(timeout=0.2)
    assert time.monotonic() - start < 2
    assert reporter.failures == 1


@among(REMOTE)
def test_a_receiver_slower_than_the_timeout_loses_nothing(backend, registry, source):
    backend.receiver.stalled = True
    with backend.make(registry, timeout=0.3) as reporter:
        source.output_metrics(5, 1)
        eventually(lambda: reporter.failures)
        backend.receiver.stalled = False
        shows(backend, 5)


@among(REMOTE)
def test_credentials_arrive_but_never_reach_a_log(backend, registry, caplog):
    caplog.set_level(logging.DEBUG)
    receiver = backend.receiver
    with backend.make(
        registry, receiver.url.replace("//", "//me:hunter%402@"), timeout=0.5
    ) as reporter:
        eventually(lambda: bool(receiver.headers))
        receiver.status = 401
        eventually(lambda: reporter.failures)
    with backend.make(
        registry, f"http://me:hunter2@127.0.0.1:{free_port()}/?key=hunter2", timeout=0.5
    ) as down:
        eventually(lambda: down.failures)
    token = base64.b64encode(b"me:hunter@2").decode()
    assert receiver.headers[0]["authorization"] == f"Basic {token}"
    assert "failed" in caplog.text
    assert "hunter" not in caplog.text
    assert token not in caplog.text


def test_memory_for_closed_groups_is_bounded_while_a_reporter_fails(clock, caplog):
    registry = MetricRegistry(max_series=50, clock=clock)
    with reporters.ScheduledReporter(registry, SimpleNamespace(report=lambda _: 1 / 0), 3600):
        for number in range(1000):
            group = registry.add_group("k", number)
            group.counter("c").inc()
            group.close()
        assert registry.branch.tree._subscriptions[0].kept == 100
    assert "far behind" in caplog.text


def test_reports_never_overlap_and_no_series_repeats_in_one(registry):
    busy, readings = threading.Lock(), []
    reporting, all_closed = threading.Event(), threading.Event()

    def report(reading):
        assert busy.acquire(blocking=False)
        readings.append(reading)
        reporting.set()
        all_closed.wait(20)
        busy.release()

    with reporters.ScheduledReporter(registry, SimpleNamespace(report=report), 0.001) as reporter:
        assert reporting.wait(20)
        for _ in range(100):
            with SourceExactlyMetric(option(), registry) as source:
                source.output_metrics(1, 1)
        all_closed.set()
    finals = 0
    for reading in readings:
        records = [sample for sample in reading.samples if sample.spec.name == "numRecordsIn"]
        assert len(records) <= 1
        finals += sum(sample.value for sample in records if sample.scope in reading.closed)
    assert (finals, reporter.failures) == (100, 0)
