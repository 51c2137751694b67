import io
import json
import os
import pty
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import CdcExactlyMetric, MetricOption, MetricState, SinkExactlyMetric
from inlong_metrics._cli.sources import logs
from inlong_metrics.reporters import PrometheusReporter
from inlong_metrics.reporters._log import format_report
from tests.cli.reports import OPERATOR, java_report
from tests.support.helpers import NODE, child_environment, free_port, option, process, run_python

LOG = (
    "starting: 5\n" + java_report(5) + "2025-03-01 10:00:05,000 WARN x: 3\n" + java_report(105, 10)
)
METRICS = {
    "numRecordsIn": 105, "numRecordsInForMeter": 105, "currentFetchEventTimeLag": 0,
    "numRecordsInPerSecond": 2e7, "deserializeTime_count": 1, "deserializeTime_min": 2,
    "deserializeTime_max": 2, "deserializeTime_mean": 2, "deserializeTime_p99": 2,
}  # fmt: skip


def rows(command, *sources):
    status, output, errors = command("top", "--json", *sources)
    assert (status, errors) == (0, "")
    return json.loads(output)


def each_line(change):
    return lambda text: "".join(
        change(number, line) for number, line in enumerate(text.splitlines(True))
    )


SHAPES = {
    "plain": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "kubectl": each_line(lambda n, line: f"2025-03-01T10:00:{n:02}.{7**n % 10**9}Z {line}"),
    "cri": each_line(lambda n, line: f"2025-03-01T10:00:00.{n}+01:00 stdout F {line}"),
    "compose": each_line(lambda n, line: f"\x1b[36mtaskmanager-1  |\x1b[0m {line}"),
    "docker": each_line(lambda n, line: json.dumps({"log": line, "stream": "stdout"}) + "\n"),
    "log4j json": lambda text: json.dumps({"message": text}) + "\n",
    "other lines inside": lambda text: text.replace(
        "-- Meters", "INFO Task: 7\n\tat a.b(C.java:1)\n-- Meters"
    ),
    "cut off": lambda text: text + java_report(98765, 20).partition("765")[0],
    "cut at the start": lambda text: java_report(1)[200:] + text,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_logs_as_they_really_come(command, tmp_path, registry, shape):
    (tmp_path / "java").write_bytes(SHAPES[shape](LOG).encode())
    assert rows(command, tmp_path / "java") == [{"labels": NODE, "subtask": 1, "metrics": METRICS}]

    SinkExactlyMetric(MetricOption.parse("zone=7&组=a b: c -> d"), registry).invoke(3, 1)
    (tmp_path / "ours").write_bytes(SHAPES[shape](format_report(registry.read())).encode())
    ours = rows(command, tmp_path / "ours")[-1]
    assert (ours["labels"], ours["metrics"]["numRecordsOut"]) == (
        {"zone": "7", "组": "a b: c -> d"},
        3,
    )


@pytest.mark.parametrize(
    "operator",
    [
        "host.taskmanager.tm.job.Source: a[1] -> Calc(select=[x.0.y]) -> Sink: b.1",
        "taskmanager.taskmanager.tm.2024.Source: t.1",
        "a.example.com.taskmanager.container_01.my job v1.2.Source: orders.1",
        "custom.job.op.1",
    ],
)
def test_awkward_names(command, tmp_path, operator):
    text = java_report(105, old_layout=True).replace(OPERATOR, operator).replace("Id.g.", "Id.g.1.")
    (tmp_path / "log").write_text(text)
    assert rows(command, tmp_path / "log") == [
        {"labels": {**NODE, "groupId": "g.1"}, "subtask": 1, "metrics": METRICS}
    ]


def test_a_lone_report_that_is_cut_off_gives_its_whole_lines(command, tmp_path):
    (tmp_path / "log").write_text(java_report(105).rpartition("105")[0] + "1")
    assert rows(command, tmp_path / "log")[0]["metrics"] == {"numRecordsIn": 105}


@given(st.integers(1, 300))
def test_where_chunks_end_makes_no_difference(size):
    data = (LOG + java_report(7, 20)[:300] + LOG).encode()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert list(logs._reports(chunks, "")) == list(logs._reports([data], ""))


def test_a_large_log_takes_little_memory_and_keeps_each_task_manager():
    other = java_report(9).replace("40123", "40999").replace("orders.1", "orders.0")
    stream = io.BytesIO((other + (java_report(5) + "filler\n" * 1000) * 5000).encode())
    tracemalloc.start()
    try:
        readings = logs.read_log(iter(lambda: stream.read(2**20), b""), "", "")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * 2**20
    assert {subject.subtask for reading in readings for subject in reading.metrics} == {0, 1}


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_our_endpoint_in_either_naming(command, registry, naming):
    cdc = CdcExactlyMetric(
        option(), registry.add_group("subtask", 2), MetricState({(): {"numRecordsIn": 100}})
    )
    cdc.table("db", "t").output_metrics(5, 50)
    cdc.begin_stream()
    cdc.record_deserialize_delay(8)
    SinkExactlyMetric(option('o."ut', "DIRTY"), registry).invoke_dirty(1, 1)
    with PrometheusReporter(registry, 0, naming=naming) as reporter:
        found = rows(command, f"http://127.0.0.1:{reporter.port}")
    assert [(row["labels"], row["subtask"]) for row in found] == [
        (NODE, 2),
        ({**NODE, "nodeId": 'o."ut'}, 0),
    ]
    assert {"numRecordsIn": 105, "numBytesIn": 50, "isStreamReading": 1}.items() <= found[0][
        "metrics"
    ].items()
    assert found[0]["metrics"]["deserializeTime_p99"] == pytest.approx(8, rel=0.01)


def test_processes_with_equal_labels_get_a_row_each(command, registry):
    SinkExactlyMetric(option(), registry)
    with PrometheusReporter(registry, 0) as first, PrometheusReporter(registry, 0) as second:
        found = rows(command, f":{first.port}", f"127.0.0.1:{second.port}/metrics")
    assert [row["subtask"] for row in found] == [0, 1]


@pytest.mark.parametrize("columns", [80, 160])
def test_the_table_fits_and_keeps_text_as_text(columns):
    log = LOG.replace("nodeId.n", "nodeId.[red]\x1b[2J")
    output = run_python(
        "-m", "inlong_metrics", "top", "-", input=log, env={"COLUMNS": str(columns)}
    ).stdout
    assert max(map(len, output.splitlines())) <= columns
    assert output.splitlines()[-1].split()[:4] == [r"g/s/[red]\x1b[2J", "1", "10", "105"]
    assert ("fetch" in output) == (columns == 160)


def test_live_on_a_terminal_with_progress_and_a_lost_endpoint(registry, tmp_path):
    (tmp_path / "log").write_text(LOG)
    sink, (screen, terminal) = SinkExactlyMetric(option("live"), registry), pty.openpty()

    def shows(text):
        seen = b""
        while text.encode() not in seen:
            seen += os.read(screen, 65536)

    with PrometheusReporter(registry, 0) as reporter:
        top = [
            sys.executable,
            "-m",
            "inlong_metrics",
            "top",
            tmp_path / "log",
            f":{reporter.port}",
            "--interval",
            0.1,
        ]
        with process(
            *top,
            stdout=terminal,
            stderr=terminal,
            env=child_environment(TERM="xterm", COLUMNS="200"),
        ):
            os.close(terminal)
            shows("━")
            shows("g/s/live")
            sink.invoke(4321, 0)
            shows("4,321")
            reporter.close()
            shows("cannot be reached")
    os.close(screen)


def test_keys_scroll_and_quit_on_a_small_ascii_terminal(registry):
    for number in range(40):
        SinkExactlyMetric(option(f"订{number:02}"), registry).wrap_serialize(str)(1)
    screen, terminal = pty.openpty()
    with PrometheusReporter(registry, 0) as reporter:
        env = child_environment(TERM="xterm", COLUMNS="100", LINES="15", PYTHONIOENCODING="ascii")
        top = [sys.executable, "-m", "inlong_metrics", "top", f":{reporter.port}"]
        with process(*top, stdin=terminal, stdout=terminal, env=env) as running:
            for key, text in (
                (b"", b"Rows 1 to 10 of 40"),
                (b"\x1b[B", b"Rows 2 to"),
                (b"    ", b"8ba239"),
            ):
                os.write(screen, key)
                seen = b""
                while text not in seen:
                    seen += os.read(screen, 65536)
            os.write(screen, b"q")
            assert running.wait(20) == 0
    os.close(screen)
    os.close(terminal)


def test_a_sinks_time_is_that_of_its_writes(command, registry, clock):
    sink = SinkExactlyMetric(option(), registry)
    sink.wrap_write(lambda _: clock.advance(2))(sink.wrap_serialize(str)(1))
    with PrometheusReporter(registry, 0) as reporter:
        assert " 2.0s " in command("top", f":{reporter.port}")[1]


@pytest.mark.parametrize("name", ["top", "doctor", "reconcile"])
def test_unusable_input_gets_one_line(command, tmp_path, registry, name):
    (tmp_path / "other").write_bytes(bytes(range(256)))
    with PrometheusReporter(registry, 0) as empty:
        for source, cause in [
            (tmp_path / "missing", "No such file"),
            (tmp_path, "Is a directory"),
            (tmp_path / "other", "found no 'Starting metrics report'"),
            (
                f"http://me:hunter2@127.0.0.1:{free_port()}",
                "cannot be reached (Connection refused)",
            ),
            (f":{empty.port}", "found n"),
        ]:
            status, output, errors = command(name, source, "--interval", 0.01)
            assert (status, output, errors.count("\n")) == (2, "", 1)
            assert cause in errors
            assert "hunter2" not in errors
