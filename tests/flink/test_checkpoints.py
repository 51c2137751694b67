import json

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Types

from inlong_metrics import flink
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually


@pytest.fixture(params=["process", "thread", "separate worker"])
def mode(request, monkeypatch):
    """On the mini-cluster, process mode's worker is a thread of the client unless told not to be."""
    if request.param == "separate worker":
        monkeypatch.setenv("_python_worker_execution_mode", "process")
    return "thread" if request.param == "thread" else "process"


def test_exact_through_an_expired_checkpoint_a_crash_and_a_failed_snapshot(mode, tmp_path):
    values = jobs.settings(mode, **jobs.ON_REQUEST)
    env = jobs.environment(values)
    with AuditServer() as audit:
        audited = {"metrics.audit.proxy.hosts": audit.address}
        lines = jobs.watched_lines(env, tmp_path)
        rows = flink.deserialize(
            lines, json.loads, labels("in", **audited), event_time=jobs.event_time
        )
        rows = flink.instrument(
            rows, jobs.Troublemaker(tmp_path, labels("own")), labels("own"), role="sink"
        )
        flink.serialize(
            rows,
            json.dumps,
            labels("out", **audited),
            output_type=Types.STRING(),
            event_time=jobs.event_time,
        )

        with jobs.running(values, env.execute_async) as job:
            assert job.checkpoint()
            idle = job.get("/checkpoints")["counts"]
            job.shows("numCompletedSnapshots", [idle["completed"]] * 2)
            job.shows("numRecordsIn", [0, 0])

            jobs.feed(tmp_path, range(20_000))
            job.shows("numRecordsIn", 20_000)
            (tmp_path / "stall").touch()
            assert not job.checkpoint()
            (tmp_path / "go on").touch()
            job.shows("numSnapshotAborted", [1, 1])
            assert job.get("/checkpoints")["counts"]["failed"] == idle["failed"] + 1
            assert audit.count() == 0
            assert job.checkpoint()
            eventually(lambda: audit.count() == 20_000)

            (tmp_path / "crash").touch()
            jobs.feed(tmp_path, range(20_000, 40_000))
            job.shows("numRestarts", [1, 1])
            job.shows("numRecordsIn", 40_000)
            (tmp_path / "fail").touch()
            assert not job.checkpoint()
            job.shows("numRestarts", [2, 2])
            job.shows("numSnapshotError", 1, "own")
            eventually(lambda: "the flush failed" in json.dumps(job.get("/exceptions")))

            job.shows("numRecordsIn", 40_000)
            assert job.checkpoint()
            counts = job.get("/checkpoints")["counts"]
            completed = counts["completed"]
            assert completed >= idle["completed"] + 2
            job.shows("numCompletedSnapshots", [completed] * 2)
            job.shows("numSnapshotComplete", [completed] * 2, "out")
            job.shows("numSnapshotCreate", [completed + 1] * 2)
            job.shows("pendingCheckpoints", [0, 0])
            assert all(0 < lag < 3000 for lag in job.by_subtask("snapshotToCheckpointTimeLag"))
            size = sum(len(jobs.record(number)) for number in range(40_000))
            job.shows("numRecordsIn", 40_000)
            job.shows("numRecordsInForMeter", 20_000)
            job.shows("numBytesIn", size)
            job.shows("numBytesOut", size, "out")
            job.shows("numRecordsOut", 40_000, "own")
            minutes = {jobs.FIRST_MINUTE + 60_000 * minute: 8000 for minute in range(5)}
            eventually(lambda: audit.totals(7) == audit.totals(8) == minutes)


def resume(folder, mode, parallelism, savepoint, stage):
    restore = {"execution.state-recovery.path": savepoint} if savepoint else {}
    values = jobs.settings(mode, parallelism, **restore)
    env = jobs.environment(values)
    stage(jobs.watched_lines(env, folder)).map(lambda row: row)
    return jobs.running(values, env.execute_async)


def test_rescaling_from_two_to_three_to_one(mode, tmp_path):
    def stage(lines):
        return flink.deserialize(lines, json.loads, labels("in"))

    with resume(tmp_path, mode, 2, None, stage) as job:
        jobs.feed(tmp_path, range(20_000))
        job.shows("numRecordsIn", 20_000)
        savepoint = job.savepoint(tmp_path)
    with resume(tmp_path, mode, 3, savepoint, stage) as job:
        eventually(lambda: sorted(job.by_subtask("numRecordsIn")) == [0, 10_000, 10_000], 60)
        job.shows("numCompletedSnapshots", [1, 1, 1])
        jobs.feed(tmp_path, range(20_000, 40_000))
        job.shows("numRecordsIn", 40_000)
        savepoint = job.savepoint(tmp_path)
    with resume(tmp_path, mode, 1, savepoint, stage) as job:
        job.shows("numRecordsIn", [40_000])
        job.shows("numRecordsInForMeter", [0])
        job.shows("numCompletedSnapshots", [2])


def test_a_savepoint_restores_as_metrics_are_added_relabelled_and_switched_off(tmp_path):
    def stage(options):
        return lambda lines: flink.deserialize(lines, json.loads, options, uid="orders")

    with resume(tmp_path, "process", 2, None, lambda lines: lines.map(json.loads)) as job:
        savepoint = job.savepoint(tmp_path)
    with resume(tmp_path, "process", 2, savepoint, stage(labels("in"))) as job:
        jobs.feed(tmp_path, range(100))
        job.shows("numRecordsIn", 100)
        savepoint = job.savepoint(tmp_path)
    with resume(tmp_path, "process", 1, savepoint, stage({})) as job:
        savepoint = job.savepoint(tmp_path)
    with resume(tmp_path, "process", 2, savepoint, stage(labels("renamed", group="other"))) as job:
        job.shows("numRecordsIn", 100, "renamed", groupId="other")
