"""The example of a buffered sink, with a real PostgreSQL."""

import json
import time
from contextlib import closing

import pytest

pytest.importorskip("pyflink")
pytest.importorskip("psycopg2")
import psycopg2

from examples import flink_postgres_upsert as example
from inlong_metrics import flink
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually, free_port, run_python
from tests.support.postgres import postgres


class Watched(example.Upsert):
    """Notes when it opens, flushes and closes, and crashes when told to."""

    def __init__(self, url, options, folder):
        super().__init__(url, options)
        self.folder = folder

    def note(self, step):
        with open(self.folder / "steps", "a") as steps:
            steps.write(f"{step}\n")

    def open(self, context):
        self.note("open")
        super().open(context)

    def map(self, order):
        if order["id"] == 4000 and jobs.once(self.folder / "crash"):
            raise RuntimeError("crash")
        super().map(order)

    def snapshot_state(self, checkpoint_id):
        self.note("flush")
        super().snapshot_state(checkpoint_id)
        self.note("flushed")

    def close(self):
        self.note("close")


@pytest.fixture
def url():
    with postgres() as address:
        example.create_table(address)
        yield address


def stored(url):
    with closing(psycopg2.connect(url)) as database, database.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM orders")
        return cursor.fetchone()[0]


def test_table_count_and_audit_agree_through_a_crash_a_stalled_flush_and_a_rescale(
    mode, url, tmp_path
):
    def start(parallelism, **more):
        intolerant = {"execution.checkpointing.tolerable-failed-checkpoints": 0}
        values = jobs.settings(mode, parallelism, **jobs.ON_REQUEST | intolerant | more)
        env = jobs.environment(values)
        flink.enable(env)
        options = labels("out", **{"metrics.audit.proxy.hosts": audit.address})
        orders = jobs.watched_lines(env, tmp_path).map(json.loads)
        orders.map(Watched(url, options, tmp_path))
        return jobs.running(values, env.execute_async)

    def all_agree_on(rows):
        def check():
            assert job.checkpoint()
            assert stored(url) == rows

        eventually(check, timeout=60)
        assert job.checkpoint()
        job.shows("numRecordsOut", rows, "out")
        eventually(lambda: audit.count(8) == rows)

    with AuditServer() as audit:
        with start(1) as job:
            jobs.feed(tmp_path, range(2500))
            all_agree_on(2500)
            (tmp_path / "crash").touch()
            jobs.feed(tmp_path, range(2500, 5000))
            job.shows("numRestarts", [1], "out")
            all_agree_on(5000)

            jobs.feed(tmp_path, range(5000, 6500))
            job.shows("numRecordsOut", 6000, "out")
            steps = tmp_path / "steps"
            with closing(psycopg2.connect(url)) as database, database.cursor() as cursor:
                cursor.execute("LOCK orders")
                steps.write_text("")
                assert not job.checkpoint()
                eventually(lambda: job.get()["state"] == "RESTARTING")
                time.sleep(1)  # Ten times the delay of a restart, which must not come.
                assert steps.read_text().split() == ["flush"]
            job.shows("numRestarts", [2], "out")
            job.shows("numSnapshotError", [1], "out")
            assert steps.read_text().split()[:2] == ["flush", "flushed"]
            all_agree_on(6500)
            savepoint = job.savepoint(tmp_path)
        with start(2, **{"execution.state-recovery.path": savepoint}) as job:
            jobs.feed(tmp_path, range(6500, 9000))
            all_agree_on(9000)


def test_the_example_from_its_command_line(url, tmp_path):
    jobs.write_lines(tmp_path / "orders", [*map(jobs.record, [*range(2500), 7]), "{"])
    done = run_python(
        example.__file__, tmp_path / "orders", url, "--port", free_port(), timeout=120
    )
    assert ("2501 read, 2501 written" in done.stdout, stored(url)) == (True, 2500)
