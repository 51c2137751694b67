"""The example job, from its command line and on a standalone cluster."""

import json
import sys

import pytest

pytest.importorskip("pyflink")
from tests.flink import jobs
from tests.flink.standalone import standalone
from tests.support.helpers import (
    ROOT,
    eventually,
    free_port,
    process,
    run_python,
)
from tests.support.prometheus import prometheus

EXAMPLE = ROOT / "examples" / "flink_json_lines.py"
LINES = [json.dumps({"id": number, "city": "北京"}, ensure_ascii=False) for number in range(5000)]
SIZE = sum(len(line.encode()) for line in LINES)


@pytest.fixture
def orders(tmp_path):
    path = tmp_path / "orders.jsonl"
    path.write_text("\n".join([*LINES, "{broken"]) + "\n")
    return path


def test_prometheus_finds_the_files_lines_and_bytes_under_inlongs_names(tmp_path, orders):
    port = free_port()
    command = [sys.executable, EXAMPLE, orders, tmp_path / "out", "--follow", "--port", port]
    with prometheus(tmp_path, port) as server, process(*command):

        def total(name, node="in"):
            return server.value(f'sum({jobs.PREFIX}{name}{{groupId="shop",nodeId="{node}"}})')

        eventually(lambda: total("numRecordsOut", "out") == 5000, timeout=90)
        eventually(lambda: total("dirtyRecordsOut") == 1)
        eventually(lambda: (total("numRecordsIn"), total("numBytesIn")) == (5000, SIZE))
        eventually(lambda: total("numSnapshotComplete") > 0)
        assert server.value(f"count({jobs.PREFIX}numRecordsIn > 0)") == 2


def test_the_sql_example(tmp_path, orders):
    done = run_python(
        ROOT / "examples" / "flink_sql.py",
        orders,
        tmp_path / "it's out",
        "--port",
        free_port(),
        timeout=120,
    )
    assert "5000 read, 1 skipped, 5000 written" in done.stdout
    assert len(jobs.lines_in(tmp_path / "it's out")) == 5000


def test_a_standalone_cluster(flink_home, tmp_path, orders):
    with standalone(flink_home, tmp_path) as cluster:
        for mode in ("process", "thread"):
            flags = [f"-Dpython.execution-mode={mode}"]
            with cluster.running(flags, EXAMPLE, orders, tmp_path / mode, "--follow") as job:
                job.shows("numRecordsIn", 5000)
                job.shows("numBytesIn", SIZE)
                eventually(lambda job=job: min(job.by_subtask("numCompletedSnapshots")) > 0)
            job.shows("numRecordsIn", [])
