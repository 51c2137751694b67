"""Every incident is named and no healthy pipeline raises anything, on a real Prometheus."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from inlong_metrics import MetricRegistry, SinkExactlyMetric
from inlong_metrics.reporters import OtlpReporter
from tests.support.helpers import eventually, free_port, option, process
from tests.support.judges import alerting, alerts, doctor, findings
from tests.support.prometheus import pushgateway

# What has to be named, and then what else is true of it.
INCIDENTS = {
    "write_hangs": "hung checkpoints_stopped stuck_sink",
    "parser_hangs": "hung checkpoints_stopped stuck_sink",
    "awaited_write_hangs": "hung stuck_sink",
    "checkpoints_stop": "checkpoints_stopped",
    "a_checkpoint_is_stuck": "checkpoints_stopped",
    "every_second_batch_fails": "errors",
    "records_vanish": "records_lost",
    "the_lag_grows": "falling_behind",
    "the_format_changes": "dirty errors",
    "the_sink_never_flushes": "stuck_sink",
    "reading_stalls": "stalled",
    "it_crashes_in_a_loop": "restarts",
    "it_dies": "unreachable",
    "one_of_two_workers_dies": "unreachable",
    "a_job_that_pushes_dies": "unreachable",
}
HEALTHY_AND_SERVING = [
    "steady",
    "a_long_window",
    "a_rare_filter",
    "rolling_files",
    "an_idle_night",
    "a_backfill",
    "a_source_for_each_file",
    "a_rescale",
]
HEALTHY = [*HEALTHY_AND_SERVING, "a_bounded_job", "a_bounded_job_that_pushes"]
NAMED = {(name, codes.split()[0]) for name, codes in INCIDENTS.items()}
TRUE = {(name, code) for name, codes in INCIDENTS.items() for code in codes.split()}


def test_the_fleet(tmp_path):
    ports = {name: [free_port(), free_port()] for name in [*INCIDENTS, *HEALTHY]}
    with ExitStack() as stack:
        gateway = stack.enter_context(pushgateway())
        targets = [gateway, *(port for pair in ports.values() for port in pair)]
        server = stack.enter_context(alerting(tmp_path, *targets))
        eventually(lambda: server.query("up"))
        for name, pair in ports.items():
            stack.enter_context(
                process(sys.executable, "-m", "tests.cli.fleet", name, *pair, gateway)
            )
        the_night_is_over = time.monotonic() + 22

        def all_are_named():
            assert NAMED - alerts(server) == set()
            assert time.monotonic() > the_night_is_over

        eventually(all_are_named, 70, pause=1)
        assert alerts(server, ever=True) - TRUE == set()
        from_server = findings(doctor(server.url))
        assert (NAMED - from_server, from_server - TRUE) == (set(), set())

        serving = [name for name, code in NAMED if code != "unreachable"] + HEALTHY_AND_SERVING
        with ThreadPoolExecutor(10) as pool:
            reports = dict(
                zip(
                    serving,
                    pool.map(doctor, [f":{ports[name][0]}" for name in serving]),
                    strict=True,
                )
            )
        # A reading that falls between two files finds no source, and `doctor` says so.
        if reports[name := "a_source_for_each_file"]["verdict"] == "unknown":
            reports[name] = doctor(f":{ports[name][0]}")
    direct = set().union(*map(findings, reports.values()))
    assert ({pair for pair in NAMED - direct if pair[1] != "unreachable"}, direct - TRUE) == (
        set(),
        set(),
    )
    assert {name: reports[name]["verdict"] for name in HEALTHY_AND_SERVING} == dict.fromkeys(
        HEALTHY_AND_SERVING, "healthy"
    )
    assert re.search(r"written: (4\d|5\d)\.\d%", str(reports["every_second_batch_fails"]))


def test_alerts_fire_for_metrics_that_came_through_otlp(tmp_path):
    registry = MetricRegistry()
    sink = SinkExactlyMetric(option(), registry)
    with alerting(tmp_path, version_3=True) as server:
        with OtlpReporter(registry, f"{server.url}/api/v1/otlp/v1/metrics", 0.3):
            sink.wrap_write(lambda _: eventually(lambda: alerts(server) == {("s", "hung")}))(b"x")
        eventually(lambda: ("s", "unreachable") in alerts(server))
