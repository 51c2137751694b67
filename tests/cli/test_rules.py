"""`promtool test rules`, on series scraped every 15 s."""

import json
import subprocess

import pytest
import yaml

from tests.support.helpers import program

FLINK = "flink_taskmanager_job_task_operator_"
NODE = {"groupId": "g", "streamId": "s", "nodeId": "n"}
N = 200  # Scrapes: 50 minutes.

HEALTHY = {
    "numRecordsIn": f"0+1500x{N}",
    "numDeserializeError": f"3+0x{N}",
    "dirtyRecordsOut": f"0+1x{N}",
    "numSnapshotError": f"1+0x{N}",
    "numSnapshotAborted": f"0+0x{N}",
    "numSnapshotComplete": f"0+1x{N}",
    "currentFetchEventTimeLag": f"50+0x{N}",
    "currentEmitEventTimeLag": f"60+0x{N}",
    "sourceIdleTime": f"5+0x{N}",
    "pendingRecords": f"20+0x{N}",
    "pendingCheckpoints": f"1+0x{N}",
    "snapshotToCheckpointTimeLag": f"300+0x{N}",
    "numRestarts": f"4+0x{N}",
    "startTimestampMs": f"1000+0x{N}",
}
GROWING = dict.fromkeys(["currentFetchEventTimeLag", "currentEmitEventTimeLag"], f"0+5000x{N}")
OLD = dict.fromkeys(GROWING, f"900000+0x{N}")
# Its last scrape is 43 minutes before the alerts are looked at.
ENDS = dict.fromkeys(["startTimestampMs", "numSnapshotError"], "1+0x20 stale")
TARGET = {"job": "j", "instance": "b"}
CASES = [
    ("", {}),
    ("Backpressure", {**GROWING, "sourceIdleTime": "0 2000 4000 " * (N // 3)}),
    ("", OLD),
    ("SlowFetch", {**OLD, "pendingRecords": f"90000+0x{N}"}),
    ("", {**OLD, "pendingRecords": f"90000-400x{N}"}),
    ("Hung", {"oldestCallAge": f"0+15000x{N}"}),
    ("CheckpointsStopped", {"checkpointOverdueTime": f"0+15000x{N}"}),
    ("", {"numSnapshotAborted": "0+0x175 1+0x25"}),
    ("", {**OLD, "pendingRecords": f"0+0x{N}"}),
    ("SlowProcessing", {"currentEmitEventTimeLag": f"30000+0x{N}"}),
    ("Skew", {"sourceIdleTime": f"0+15000x{N}", "pendingRecords": f"0+0x{N}"}),
    ("Skew Stalled", {"sourceIdleTime": f"0+15000x{N}"}),
    ("FallingBehind", {"pendingRecords": f"0+100x{N}"}),
    ("CheckpointsPileUp", {"pendingCheckpoints": f"0+1x{N}"}),
    ("CheckpointsFail", {"numSnapshotAborted": f"0+1x{N}"}),
    ("CheckpointsSlow", {"snapshotToCheckpointTimeLag": "300+0x120 40000+0x80"}),
    ("Errors", {"numDeserializeError": f"0+100x{N}"}),
    ("Dirty", {"dirtyRecordsOut": f"0+100x{N}"}),
    ("StuckSink", {"unwrittenTime": f"5000000+15000x{N}"}),
    ("", {"unwrittenTime": f"0+15000x{N}"}),
    ("", {"numRestarts": "4+0x170 5+0x30", "startTimestampMs": "1000+0x170 2000+0x30"}),
    # Crash loops: the error count never moves, and most scrapes find no series at all.
    (
        "Restarts",
        {"numRestarts": "4+0x160 " + " ".join(f"stale _ _ {5 + 4 * n}" for n in range(10))},
    ),
    ("Restarts", {"startTimestampMs": "1000+0x160 2000+1000x40"}),
]


def node_series(naming, subtask, values, **more):
    labels = {**NODE, "job_name": "j", "subtask_index": subtask, **more}
    inside = ",".join(f'{key}="{value}"' for key, value in labels.items())
    for name, points in values.items():
        if naming == "flink":
            names = [
                f"{FLINK}groupId_streamId_nodeId_{name}{suffix}" for suffix in ("", "ForMeter")
            ]
        elif name.startswith(("num", "dirty")) and name not in ("numRestarts", "numSubtasks"):
            names = [f"inlong_{name}_total", f"inlong_{name}_exact"]
        else:
            names = [f"inlong_{name}"]
        yield from ({"series": f"{full}{{{inside}}}", "values": points} for full in names)


def up(points):
    return {"series": 'up{job="j",instance="b"}', "values": points}


def stream(naming, sinks_checkpoint, written, **more):
    """Ten records were read, as of checkpoint 7."""
    source = {
        "lastCheckpointId": 7,
        "checkpointedRecordsIn": 10,
        "checkpointedSum": 17,
        "isReconciled": 1,
    }
    sink = {
        "lastCheckpointId": sinks_checkpoint,
        "checkpointedRecordsOut": written,
        "checkpointedSum": sinks_checkpoint + written,
    }
    for node, values in (("in", source), ("out", sink | more)):
        values |= {"checkpointedFiltered": 0, "checkpointedDirty": 0, "startTimestampMs": 1}
        yield from node_series(
            naming, 0, {name: f"{n}+0x{N}" for name, n in values.items()}, nodeId=node
        )


def expects(series, expression, samples, time="48m"):
    wanted = [{"labels": labels, "value": value} for labels, value in samples]
    check = {"expr": expression, "eval_time": time, "exp_samples": wanted}
    return {"interval": "15s", "input_series": list(series), "promql_expr_test": [check]}


def fires(alerts, series):
    names = [(f'{{alertname="InLong{name}"}}', 1) for name in alerts.split()]
    return expects(series, 'group by (alertname) (ALERTS{alertstate="firing"})', names)


def run_promtool(command, folder, naming, tests):
    status, rules, _ = command("rules", "--naming", naming)
    (folder / "rules.yml").write_text(rules)
    document = {"rule_files": ["rules.yml"], "evaluation_interval": "2m", "tests": tests}
    (folder / "tests.yml").write_text(json.dumps(document))
    done = subprocess.run(
        [program("promtool"), "test", "rules", "tests.yml"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert (status, done.returncode) == (0, 0), done.stdout + done.stderr
    return yaml.safe_load(rules)


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_each_fault_raises_its_alert_and_no_other(command, tmp_path, naming):
    def healthy(subtask):
        return list(node_series(naming, subtask, HEALTHY))

    cases = [
        (alerts, [*healthy(0), *node_series(naming, 1, HEALTHY | changes)])
        for alerts, changes in CASES
    ]

    def flink_own(name, points, labels='job_name="j"'):
        return [{"series": f"flink_{name}{{{labels}}}", "values": points}]

    growing = list(node_series(naming, 0, HEALTHY | GROWING))
    cases += [
        (
            "Backpressure",
            growing + flink_own("taskmanager_job_task_backPressuredTimeMsPerSecond", f"900+0x{N}"),
        ),
        ("Restarts", flink_own("jobmanager_job_numRestarts", "0+0x170 1+1x30")),
        ("CheckpointsFail", flink_own("jobmanager_job_numberOfFailedCheckpoints", f"0+1x{N}")),
        ("Unreachable", node_series(naming, 0, ENDS)),
        ("", node_series(naming, 0, ENDS | {"isBounded": "1+0x20 stale"})),
        ("", [*node_series(naming, 1, ENDS, **TARGET), *healthy(0), up("1+0x200")]),
        ("", [*node_series(naming, 1, ENDS, **TARGET), *healthy(0), up("1+0x20 stale")]),
        (
            "Unreachable",
            [*node_series(naming, 1, ENDS, **TARGET), *healthy(0), up("1+0x20 0+0x180")],
        ),
        ("RecordsLost", stream(naming, 7, 9)),
        ("", stream(naming, 7, 10)),
        ("", stream(naming, 6, 9)),
        ("", stream(naming, 7, 9, checkpointedSum=17)),
        ("", stream(naming, 7, 9, numSubtasks=2)),
        ("", stream(naming, 7, 9, isReconciled=0)),
    ]
    if naming == "flink":
        source = flink_own(
            "taskmanager_job_task_operator_numRecordsIn",
            f"0+1x{N}",
            'job_name="j",operator_name="Source:_a"',
        )
        cases += [("NoMetrics", source), ("", source + healthy(0))]
    rules = run_promtool(command, tmp_path, naming, [fires(*case) for case in cases])
    tested = {f"InLong{name}" for alerts, _ in cases for name in alerts.split()}
    assert {rule["alert"] for rule in rules["groups"][1]["rules"]} == tested


@pytest.mark.parametrize("naming", ["inlong", "flink"])
def test_a_failover_gives_no_spike_and_no_double_count(command, tmp_path, naming):
    total, fresh = ("inlong_numRecordsIn_exact", "inlong_numRecordsIn_total")
    if naming == "flink":
        total = f"{FLINK}groupId_streamId_nodeId_numRecordsIn"
        fresh = f"{total}ForMeter"
    labels = 'groupId="g",streamId="s",nodeId="n",subtask_index="0"'
    # 100 records a second. The second attempt appears while the first is still being scraped.
    series = [
        {"series": f'{total}{{{labels},instance="a"}}', "values": "1000000+1500x40 stale"},
        {"series": f'{fresh}{{{labels},instance="a"}}', "values": "0+1500x40 stale"},
        {"series": f'{total}{{{labels},instance="b"}}', "values": "_x40 1060000+1500x40"},
        {"series": f'{fresh}{{{labels},instance="b"}}', "values": "_x40 0+1500x40"},
    ]
    steps = "max_over_time(inlong_node:numRecordsIn:sum[20m]) - inlong_node:numRecordsIn:sum"
    peak = "max_over_time(inlong_node:numRecordsIn:rate5m[20m])"
    tests = [
        expects(series, "sum(inlong_node:numRecordsIn:sum)", [("{}", 1_060_000)], "10m"),
        expects(series, f"sum({steps})", [("{}", 0)], "19m"),
        expects(series, f"sum({peak} >= 100 < bool 105)", [("{}", 1)], "19m"),
    ]
    run_promtool(command, tmp_path, naming, tests)


def test_whole_labels_give_their_keys(command):
    assert command("rules", "--labels", "groupId=g&streamId=s") == command(
        "rules", "--labels", "groupId, streamId"
    )
    assert command("rules", "--labels", "groupId=g,streamId=s")[0] == 2
