import json

import pytest

from inlong_metrics import MetricRegistry, SourceExactlyMetric
from inlong_metrics.reporters import PrometheusReporter
from inlong_metrics.reporters._log import format_report
from tests.cli.pipeline import Subtask
from tests.cli.reports import NODE, OPERATOR, java_report
from tests.support.helpers import free_port, option, repeating, scrape

SHORT = ["--set", "unwritten=1 min", "--set", "checkpoint_slow=1s"]


def examine(command, *sources):
    status, output, _ = command("doctor", "--json", *sources)
    document = json.loads(output)
    assert ["healthy", "faulty", None, "unknown"][status] == document["verdict"]
    assert (status == 1) == bool(document["findings"])
    return [
        {(item["code"], item["subtask"]) for item in document[part]}
        for part in ("findings", "notes")
    ]


def logs(folder, *behaviours):
    for number, behaviour in enumerate(behaviours):
        (folder / f"{number}.log").write_text(Subtask(number, **behaviour).run(90))
    return sorted(folder.glob("*.log"))


@pytest.mark.parametrize(
    ("behaviour", "faults", "notes"),
    [
        ({}, "", ""),
        ({"blocked_seconds": 4}, "backpressure falling_behind", ""),
        ({"fetch_seconds": 0.5, "batch": 2}, "slow_fetch falling_behind", ""),
        (
            {"fetch_seconds": 0.5, "batch": 2, "knows_backlog": False},
            "slow_fetch",
            "",
        ),
        (
            {"parse_seconds": 0.09, "batch": 500, "backlog": 500, "arrivals": 0.1, "age": 0},
            "slow_processing",
            None,
        ),
        ({"age": 3600}, "", "old_data"),
        ({"arrive_until": 20}, "", "quiet"),
        ({"arrive_until": 20, "knows_backlog": False}, "", "too_little_evidence"),
        (
            {"age": 3600, "knows_fetch_time": False, "knows_backlog": False},
            "",
            "",
        ),
        ({"batch": 0, "backlog": 50, "arrivals": 0}, "stalled", "too_little_evidence"),
        ({"completion_delay": lambda n: 0 if n < 9 else 1000}, "checkpoints_pile_up", ""),
        ({"completion_delay": lambda n: n / 4}, "checkpoints_slow", ""),
        ({"snapshot_fails": True}, "checkpoints_fail stuck_sink", ""),
        ({"crashes_at": [40]}, "", "restarted"),
        ({"crashes_at": [20, 40]}, "restarts", ""),
        ({"backlog": 10**5, "age": 3600, "batch": 100}, "", "catching_up"),
        ({"bad_every": 20}, "errors dirty", ""),
        ({"bad_every": 500}, "", ""),
        ({"flushes": False}, "stuck_sink", ""),
    ],
)
def test_each_condition_is_named(command, tmp_path, behaviour, faults, notes):
    seconds = 45 if notes is None else 90
    (tmp_path / "log").write_text(Subtask(0, **behaviour).run(seconds))
    found = [{code for code, _ in part} for part in examine(command, tmp_path / "log", *SHORT)]
    assert found[0] == set(faults.split())
    assert notes is None or found[1] == set(notes.split())


def test_skew(command, tmp_path):
    assert examine(command, *logs(tmp_path, {}, {"arrive_until": 5}, {}))[0] == {("skew", 1)}


def test_the_worst_subtask_decides(command, tmp_path):
    files = logs(tmp_path, {"arrivals": 100}, {"arrivals": 100}, {"arrivals": 1, "bad_every": 10})
    assert examine(command, *files)[0] == {("errors", 2), ("dirty", 2)}
    status, output, _ = command("doctor", *files)
    assert status == 1
    assert (
        "FAULT: the dirty ratio is up (g/s/in, subtask 2)\n  Evidence: 7 of 77 records: 9.1%.\n  Try: "
        in output
    )


def test_java_connectors_and_flinks_own_operators(command, tmp_path):
    sink, bare = OPERATOR.replace("Source: orders", "Sink: out"), OPERATOR.replace("orders", "bare")
    counters = [
        f"{sink}.numRecordsIn: 50",
        f"{sink}.groupId.g.streamId.s.nodeId.out.numRecordsOut: 0",
        f"{sink}.groupId.g.streamId.s.nodeId.out.numRecordsOutForMeter: 0",
        f"{OPERATOR}.numRecordsIn: 0",
        f"{bare}.numRecordsIn: 0",
        f"{OPERATOR.replace('orders', 'orders -> Map')}.numRecordsIn: 0",
    ]
    (tmp_path / "log").write_text(java_report(7, counters=counters))
    findings = json.loads(command("doctor", "--json", tmp_path / "log")[1])
    assert [(f["code"], f["labels"].get("nodeId")) for f in findings["findings"]] == [
        ("stuck_sink", "out"),
        ("no_metrics", None),
    ]
    assert "Source: bare" in findings["findings"][1]["evidence"]
    assert [note["code"] for note in findings["notes"]] == ["too_little_evidence"]


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_takes_readings_of_a_live_endpoint(command, naming):
    registry = MetricRegistry()
    source = SourceExactlyMetric(option(), registry)
    source.set_pending(lambda: source.group.counter("arrived").count)
    with PrometheusReporter(registry, 0, naming=naming) as reporter:
        arguments = (f"127.0.0.1:{reporter.port}", "--interval", 0.05)
        assert examine(command, *arguments)[0] == set()
        with repeating(lambda: source.group.counter("arrived").inc()):
            assert examine(command, *arguments)[0] == {("falling_behind", 0)}


def test_no_fault_is_claimed_only_on_evidence(command, tmp_path):
    registry = MetricRegistry()
    parse = SourceExactlyMetric(option(), registry).wrap_deserialize(int)
    with PrometheusReporter(registry, 0) as reporter:
        doctor = ("doctor", f":{reporter.port}", "--interval", 0.05)
        status, output, _ = command(*doctor)
        assert (status, output.splitlines()[-1][:8]) == (3, "Unknown:")
        with repeating(lambda: parse("1")):
            assert command(*doctor)[:2] == (0, "No fault found.\n")
            assert examine(command, f":{free_port()}", *doctor[1:])[0] == {("unreachable", None)}
            (tmp_path / "page").write_text(scrape(reporter.port))
    assert command("doctor", tmp_path / "page")[0] == 3
    (tmp_path / "page").write_text('flink_jobmanager_job_numRestarts{job_name="j"} 0\n')
    status, output, _ = command("doctor", tmp_path / "page")
    assert (status, "There is no InLong node" in output) == (3, True)


@pytest.mark.parametrize("restores", [False, True])
def test_a_new_run_counts_from_zero_unless_it_restores(
    command, registry, clock, tmp_path, restores
):
    log, state = [], None
    for _ in range(4):
        bounded = option(**{"inlong.metric.bounded": "true"})
        with SourceExactlyMetric(bounded, registry, state) as source:
            if state is None:
                source.output_metrics(5, 50)
            clock.advance(2)
            log.append(format_report(registry.read()))
            state = source.state() if restores else None
    (tmp_path / "log").write_text("".join(log))
    notes = examine(command, tmp_path / "log")[1]
    assert (("too_little_evidence", None) in notes) == restores


def test_flinks_backpressure_is_named_when_the_lag_grows(command, tmp_path):
    task = OPERATOR.replace("orders", "orders -> Map")
    (tmp_path / "log").write_text(
        "".join(
            java_report(
                second,
                second,
                [
                    f"{NODE}.currentEmitEventTimeLag: {900 * second}",
                    f"{task}.backPressuredTimeMsPerSecond: 969",
                ],
            )
            for second in (10, 20, 30)
        )
    )
    assert examine(command, tmp_path / "log")[0] == {("backpressure", 1)}
    assert "969 ms/s" in command("doctor", tmp_path / "log")[1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hang=1s", "one of hung, lag"),
        ("hung=30", "give a unit"),
        ("bad_share=5", "such as 0.05 or 5%"),
        ("backlog", "above zero"),
    ],
)
def test_a_bad_threshold_says_what_is_expected(command, setting, message):
    status, _, errors = command("rules", "--set", setting)
    assert (status, message in errors) == (2, True)
