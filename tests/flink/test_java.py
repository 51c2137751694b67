"""The Java end of the companion's protocol, in a JVM but with no cluster."""

import math
from contextlib import closing
from functools import partial

import pytest

pytest.importorskip("pyflink")
from py4j.protocol import Py4JJavaError
from pyflink.java_gateway import get_gateway

from inlong_metrics import MetricConfigError, MetricState, SourceExactlyMetric, __version__
from inlong_metrics.flink import _java
from inlong_metrics.flink._changes import Changes
from inlong_metrics.flink._connection import Connection, Message
from inlong_metrics.flink._session import Session
from tests.support.helpers import eventually, free_port, option, scrape, series, total

PREFIX = "flink_test_"


@pytest.fixture
def listener():
    with closing(_java.library().new("Connection$Listener", __version__)) as listening:
        yield listening


def connect(listener):
    """Return both ends of a new connection."""
    python = Connection.to_host(listener.address(), stage="uid")
    return python, listener.acceptAll()[0]


def java_message(kind, **fields):
    message = _java.library().new("Message", kind)
    for name, value in fields.items():
        getattr(message, "with")(name, value)
    return message


def states(message):
    return message.getClass().getField("states").get(message)


def test_events_reach_a_session_and_state_comes_back(listener, registry):
    session = Session(registry)
    session.add_stage(SourceExactlyMetric(option(), registry))
    session.connect(listener.address())
    java, _ = listener.acceptAll()
    settings = {"checkpointTimeout": 1, "reporters": get_gateway().jvm.java.util.HashMap()}
    opening = java_message("open", attempt=0, checkpointing=True, snapshotErrors=None, **settings)
    states(opening).add(MetricState({(("订\n单", None),): {"hits": 2**70}}).to_json())
    java.expect(java.request(opening, 5000), "done")
    saved = states(java.request(java_message("snapshot", id=2**40), 5000))
    assert MetricState.from_json(saved[0]).totals[(("订\n单", None),)] == {"hits": 2**70}
    with pytest.raises(Py4JJavaError, match="'rewind' is not known"):
        java.expect(java.request(java_message("rewind"), 5000), "done")
    java.close()
    eventually(lambda: registry.closed)


def test_a_worker_of_another_release_is_refused():
    with closing(_java.library().new("Connection$Listener", "9.9")) as listener:
        python = Connection.to_host(listener.address())
        with closing(python), pytest.raises(Py4JJavaError) as raised:
            listener.acceptAll()
    assert f"built with inlong-metrics 9.9, but its Python worker has {__version__}" in str(
        raised.value
    )


def test_a_function_that_does_not_answer_is_named(listener):
    python, java = connect(listener)
    with (
        closing(python),
        pytest.raises(Py4JJavaError, match="uid: its Python function did not answer"),
    ):
        java.request(java_message("complete", id=1), 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"operatorChain"', '"renamed"', "it has no StreamTask.renamed"),
        ('"checkInvokeStartBundle"', '"renamed"', r"no BeamPythonFunctionRunner.renamed\(\)"),
        (".getAllOperators()", ".renamed()", "renamed"),
    ],
)
def test_a_flink_that_lacks_a_member_is_refused_by_version(request, old, new, message):
    jvm = get_gateway().jvm
    thread = jvm.Thread.currentThread()
    # Earlier jobs have put the unchanged classes into this thread's loader.
    request.addfinalizer(partial(thread.setContextClassLoader, thread.getContextClassLoader()))
    thread.setContextClassLoader(jvm.ClassLoader.getSystemClassLoader())
    sources = {name: text.replace(old, new) for name, text in _java.sources().items()}
    with pytest.raises(
        MetricConfigError, match=rf"^Flink \d+\.\d+\.\d+ is not supported.*{message}"
    ):
        _java.Library(sources)


class Mirrored:
    """A mirror whose metrics go to Flink's own registry and Prometheus reporter."""

    def __init__(self, listener):
        jvm = get_gateway().jvm
        flink, self.port = jvm.org.apache.flink, free_port()
        metrics, config = flink.runtime.metrics, flink.metrics.MetricConfig()
        config.setProperty("port", str(self.port))
        reporter = flink.metrics.prometheus.PrometheusReporterFactory().createMetricReporter(config)
        if flink.runtime.util.EnvironmentInformation.getVersion().startswith("1."):
            setups = metrics.ReporterSetup
        else:
            setups = metrics.ReporterSetupBuilder.METRIC_SETUP_BUILDER
        settings = metrics.MetricRegistryConfiguration.fromConfiguration(
            flink.configuration.Configuration(), 2**20
        )
        reporters = jvm.java.util.Collections.singletonList(
            setups.forReporter("p", config, reporter)
        )
        self.registry = metrics.MetricRegistryImpl(settings, reporters)
        self.group = metrics.groups.GenericMetricGroup(self.registry, None, "test")
        self.python, java = connect(listener)
        self.changes = Changes(filtered=True)
        self.task = jvm.java.util.concurrent.CompletableFuture()
        self.mirror = _java.library().new("Mirror", java, self.group, self.task)
        self.mirror.start("test")

    def shows(self, registry, expected):
        self.python.send(Message("values", {"changes": self.changes.since_last(registry.read())}))

        def check():
            page = scrape(self.port)
            for name, (labels, value) in expected.items():
                found = [sample.value for sample in series(page, PREFIX + name, **labels)]
                assert found == pytest.approx([] if value is None else [value], nan_ok=True), name

        eventually(check, timeout=5)

    def close(self):
        self.mirror.close()
        self.python.close()
        self.registry.closeAsync().get()


@pytest.fixture
def mirrored(listener):
    with closing(Mirrored(listener)) as mirror:
        yield mirror


def test_every_kind_is_mirrored(mirrored, registry, clock):
    registry.counter("c").inc(2**62)
    registry.meter("m").mark(120)
    registry.histogram("h").update(12)
    for name, value in {"huge": 10**30, "ratio": 0.25, "flag": True, "far": -math.inf}.items():
        registry.gauge(name).set(value)
    clock.advance(5)
    values = {
        "c": 2**62,
        "m": 2,
        "h_count": 1,
        "huge": 1e30,
        "ratio": 0.25,
        "flag": 1,
        "far": -math.inf,
    }
    mirrored.shows(
        registry,
        {name: ({}, value) for name, value in values.items()} | {"h": ({"quantile": "0.99"}, 12)},
    )
    registry.gauge("ratio", lambda: None)
    mirrored.shows(registry, {"ratio": ({}, math.nan)})


def test_tables_that_the_label_filter_would_merge_stay_apart(mirrored, registry):
    for count, name in enumerate(["order-items", "order_items", "订单", "用户"], 1):
        registry.add_group("table", name).counter("rows").inc(count)
        mirrored.shows(registry, {})
        eventually(
            lambda n=count: total(scrape(mirrored.port), PREFIX + "table_rows") == n * (n + 1) / 2
        )
    mirrored.shows(registry, {"table_rows": ({"table": "order_items"}, 2)})


def test_a_restored_counter_becomes_a_gauge(mirrored, registry):
    source = SourceExactlyMetric(option(), registry, MetricState({(): {"depth": 3}}))
    mirrored.shows(registry, {"groupId_streamId_nodeId_depth": ({}, 3)})
    source.group.gauge("depth").set(0.5)
    mirrored.shows(registry, {"groupId_streamId_nodeId_depth": ({}, 0.5)})


@pytest.mark.parametrize("closed", [0, 1])
def test_groups_with_one_key_close_on_their_own_and_leave_nothing(mirrored, registry, closed):
    groups = [registry.add_group("cache"), registry.add_group("cache", "users")]
    expected = {"cache_size": ({}, 1), "cache_hits": ({"cache": "users"}, 1)}
    groups[0].counter("size").inc()
    groups[1].counter("hits").inc()
    mirrored.shows(registry, expected)
    for index in (closed, 1 - closed):
        groups[index].close()
        expected[list(expected)[index]] = ({}, None)
        mirrored.shows(registry, expected)
    field = mirrored.group.getClass().getSuperclass().getDeclaredField("groups")
    field.setAccessible(True)
    eventually(lambda: field.get(mirrored.group).isEmpty())


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (
            Message(
                "values", {"changes": [{"path": [], "name": "c", "kind": "counter", "value": "x"}]}
            ),
            "ClassCast",
        ),
        (Message("values", {"changes": []}, version="9.9"), "Install the same version"),
        (Message("failed", {"reason": "a traceback"}), "a traceback"),
    ],
)
def test_a_mirror_that_cannot_go_on_says_so(mirrored, message, reason):
    mirrored.python.send(message)
    eventually(mirrored.task.isDone)
    assert reason in mirrored.task.get().getCause().toString()
