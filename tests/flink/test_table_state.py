"""Measured tables through failovers and savepoints."""

import json

import pytest

pytest.importorskip("pyflink")
from pyflink.table.udf import udf

from inlong_metrics import flink
from tests.flink import jobs, sql
from tests.flink.jobs import labels
from tests.flink.sql import create, files, insert
from tests.support.helpers import eventually

ROLLING = {f"sink.rolling-policy.{name}-interval": "100 ms" for name in ("rollover", "check")}
CHECKPOINTS = {"execution.checkpointing.interval": "200 ms"}


def test_metrics_go_on_and_off_for_a_job_without_uids(tmp_path):
    """The source's position and the running count are in the same savepoints as our state."""
    (tmp_path / "in").mkdir()
    restore, rounds = {}, []

    def run(enabled, labelled, expected=None, **more):
        values = jobs.settings("process", 1) | CHECKPOINTS | restore | more
        tables = sql.table_environment(values, enabled)
        options = {"source.monitor-interval": "100 ms", **(labels("in") if labelled else {})}
        create(tables, "lines", "id BIGINT", files(tmp_path / "in", **options))
        options = files(tmp_path / "out", **ROLLING, **(labels("out") if labelled else {}))
        create(tables, "counts", "id BIGINT, seen BIGINT", options)
        counting = "counts SELECT id, COUNT(*) OVER (ORDER BY PROCTIME()) FROM lines"
        rounds.append(first := 100 * len(rounds))
        jobs.feed(tmp_path, range(first, first + 100))
        with jobs.running(values, lambda: insert(tables, counting).get_job_client()) as job:
            eventually(lambda: len(jobs.lines_in(tmp_path / "out")) >= first + 100, timeout=60)
            job.shows("numRecordsIn", [expected] if expected else [])
            job.shows("numRecordsOut", [expected] if expected else [], "out")
            restore["execution.savepoint.path"] = job.savepoint(tmp_path / "savepoints")
        rows = [json.loads(line) for line in jobs.lines_in(tmp_path / "out")]
        assert sorted((row["id"], row["seen"]) for row in rows) == [
            (number, number + 1) for number in range(first + 100)
        ]

    run(enabled=False, labelled=False)
    run(enabled=True, labelled=True, expected=100)
    run(enabled=True, labelled=False)
    run(enabled=True, labelled=True, expected=200)
    run(enabled=False, labelled=False, **{"execution.savepoint.ignore-unclaimed-state": "true"})


def test_a_file_that_is_parsed_ahead_of_the_barrier_counts_once(tmp_path):
    lines = [
        "{bad" + "x" * (n % 5) if n % 10 in (3, 4) or n > 199_990 else jobs.record(n)
        for n in range(200_000)
    ]
    jobs.write_lines(tmp_path / "in" / "lines", lines)
    values = jobs.settings("process", 1) | jobs.ON_REQUEST | CHECKPOINTS
    values |= {"execution.checkpointing.timeout": "1 min", "python.fn-execution.bundle.size": 1000}
    tables = sql.table_environment(values)
    # Only once, because Flink itself reads lines again after a second restore within one file.
    (marker := tmp_path / "crash").touch()

    @udf(result_type="BIGINT")
    def crashing(number):
        return 1 // 0 if number == 150_000 and jobs.once(marker) else number

    tables.create_temporary_function("crashing", crashing)
    options = labels("in", **{"dirty.ignore": "true"})
    create(tables, "lines", "id BIGINT", files(tmp_path / "in", **options))
    create(tables, "`out`", "id BIGINT", files(tmp_path / "out", **labels("out")))
    totals = flink.totals(insert(tables, "`out` SELECT crashing(id) FROM lines"))

    good = [line for line in lines if line.endswith("}")]
    bad = [line for line in lines if not line.endswith("}")]
    assert not marker.exists()
    assert totals["numRecordsInForMeter"] < len(good)  # The last attempt began within the file.
    names = ("numRecordsIn", "numDeserializeSuccess", "numRecordsOut")
    assert {totals[name] for name in names} == {len(good), len(jobs.lines_in(tmp_path / "out"))}
    assert totals["numBytesIn"] == sum(map(len, good))
    names = ("numDeserializeError", "dirtyRecordsOut", "dirtyBytesOut")
    assert [totals[name] for name in names] == [len(bad), len(bad), sum(map(len, bad))]
