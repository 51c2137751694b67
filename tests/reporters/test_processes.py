import json

import pytest

from tests.support.audit_server import AuditServer
from tests.support.helpers import run_script
from tests.support.receivers import GrpcReceiver, HttpReceiver


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_last_values_are_exported_at_exit(kind):
    with kind() as receiver:
        done = run_script(f"""
            from inlong_metrics import MetricRegistry
            from inlong_metrics.reporters import OtlpReporter
            registry = MetricRegistry()
            OtlpReporter(registry, "{receiver.endpoint}", protocol="{kind.protocol}").start()
            registry.counter("c").inc(4)
        """)
        assert ([point.as_int for point in receiver.points("inlong.c")], done.stderr) == ([4], "")


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_a_forked_child_neither_hangs_nor_repeats_the_parents_counts(kind):
    with kind() as receiver, AuditServer() as audit:
        run_script(f"""
            import os, sys, threading
            from inlong_metrics import *
            from inlong_metrics.reporters import OtlpReporter
            registry = MetricRegistry()
            keys = {{"inlong.metric.labels": "groupId=g&streamId=s", "metrics.audit.proxy.hosts": "{audit.address}"}}
            source = SourceExactlyMetric(MetricOption.from_options(keys), registry)
            decode = source.wrap_deserialize(len)
            reporter = OtlpReporter(registry, "{receiver.endpoint}", 3600, protocol="{kind.protocol}", temporality="delta").start()
            for _ in range(1000):
                decode(b"x")

            held, forked = threading.Event(), threading.Event()

            def hold_locks():
                with registry.branch.tree._lock, source.node.audit._lock:
                    held.set()
                    forked.wait()

            threading.Thread(target=hold_locks).start()
            held.wait()
            for restarts_reporter in (False, True):
                if not os.fork():
                    if restarts_reporter:
                        reporter.start()
                        decode(b"x")
                    registry.add_group("new").counter("c").inc()
                    source.commit_audit()
                    source.close()
                    sys.exit()
                assert os.wait()[1] == 0
            forked.set()
            source.commit_audit()
            source.close()
        """)
        assert sorted(point.as_int for point in receiver.points("inlong.numRecordsIn")) == [1, 1000]
        assert audit.count() == 1001


def test_a_forked_child_does_not_keep_the_parents_port():
    run_script("""
        import os, socket, urllib.request
        from inlong_metrics import MetricRegistry
        from inlong_metrics.reporters import PrometheusReporter
        reporter = PrometheusReporter(MetricRegistry(), port=0).start()
        ready, done = os.pipe(), os.pipe()
        if not os.fork():
            os.close(done[1])
            os.write(ready[1], b"x")
            os.read(done[0], 1)
            os._exit(0)
        os.read(ready[0], 1)
        assert urllib.request.urlopen(f"http://127.0.0.1:{reporter.port}/metrics").read()
        reporter.close()
        socket.create_server(("127.0.0.1", reporter.port)).close()
    """)


def test_importing_loads_no_backend_and_starts_no_thread():
    done = run_script("""
        import json, sys, threading
        import inlong_metrics, inlong_metrics.reporters
        print(json.dumps([threading.active_count(), *sys.modules]))
    """)
    threads, *modules = json.loads(done.stdout)
    backends = {"prometheus_client", "opentelemetry", "pyflink", "yaml", "rich", "psutil", "grpc"}
    assert (threads, backends.intersection(modules)) == (1, set())
    assert "google.protobuf" not in modules


AUDITED = """from inlong_metrics import *
keys = {"inlong.metric.labels": "groupId=g&streamId=s", "metrics.audit.proxy.hosts": "127.0.0.1:1"}
SourceExactlyMetric(MetricOption.from_options(keys), MetricRegistry())"""


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("pyflink", "from inlong_metrics import flink", "flink"),
        ("opentelemetry.proto", "from inlong_metrics.reporters import OtlpReporter", "otlp"),
        ("google.protobuf", AUDITED, "audit"),
        ("psutil", "from inlong_metrics.integrations.process import ProcessMetrics", "process"),
    ],
)
def test_a_missing_extra_is_named(missing, use, extra):
    done = run_script(f"import sys; sys.modules[{missing!r}] = None; {use}", check=False)
    assert f"inlong-metrics[{extra}]" in done.stderr.splitlines()[-1]


def test_released_audit_counts_are_delivered_at_exit():
    with AuditServer() as audit:
        run_script(f"""
            from inlong_metrics import *
            keys = {{"inlong.metric.labels": "groupId=g&streamId=s", "metrics.audit.proxy.hosts": "{audit.address}"}}
            source = SourceExactlyMetric(MetricOption.from_options(keys), MetricRegistry())
            for _ in range(300):
                source.output_metrics(1, 1)
                source.commit_audit()
        """)
        assert audit.count() == 300
