"""What was released and needs Flink. See tests/released/README.md."""

import shutil
import sys

import pytest

pytest.importorskip("pyflink")
from pyflink.version import __version__ as flink_version

from inlong_metrics import flink
from tests.flink import jobs
from tests.released import MINUTE, RELEASE
from tests.released import job as released
from tests.released.programs import EXAMPLES, page_programs, run_page
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually, free_port, process, run_python, scrape, total

WRITER = "1.20" if flink_version.startswith("1.") else "2.3"
UPGRADE = [] if WRITER == "1.20" else [("1.20", "uids", True), ("1.20", "no-uids", False)]
# The savepoints are of 100 records, and the restored job reads 100 more.
TOTALS = {
    "in": {"numRecordsIn": 200, "numRecordsInForMeter": 100, "numBytesIn": 600},
    "cdc": {
        "numRecordsIn": 200,
        "numBytesIn": 2000,
        "numDeleteDMLRecords": 100,
        "country_tens": 20,
    },
    "wire": {"numRecordsOut": 200, "numBytesOut": 600},
    "parsed": {"numRecordsIn": 200, "numBytesIn": 1400},
    "lake": {"numRecordsOut": 200, "numBytesOut": 4000, "database_schema_table_numRecordsOut": 200},
    "out": {"numRecordsOut": 200, "numRecordsOutForMeter": 100, "numBytesOut": 10_000},
}
AUDITED_BYTES = {"in": 300, "cdc": 1000, "wire": 300, "parsed": 700, "lake": 2000, "out": 5000}


@pytest.mark.parametrize(
    ("writer", "ids", "enabled"),
    [(WRITER, "uids", False), (WRITER, "no-uids", False), (WRITER, "no-uids", True), *UPGRADE],
)
def test_a_savepoint_restores_whole(writer, ids, enabled, tmp_path):
    savepoint, output = tmp_path / "savepoint", tmp_path / "output"
    shutil.copytree(RELEASE / "savepoints" / f"flink-{writer}" / ids, savepoint)
    values = jobs.settings("process") | {
        "execution.state-recovery.path": savepoint.as_uri(),
        # Flink would otherwise report a table's non-ASCII name as underscores.
        "metrics.reporter.prom.filterLabelValueCharacters": "false",
    }
    env = jobs.environment(values)
    with AuditServer() as audit:
        if enabled:
            flink.enable(env)
        released.build(env, ids == "uids", audit.address, output)
        with jobs.running(values, env.execute_async) as job:
            job.wait_until_running()
            eventually(lambda: len(released.results(output)) >= 100, timeout=60)
            rows = released.results(output)
            assert sorted(row["number"] for row in rows) == [*range(50, 100), *range(550, 600)]
            last = {row["number"] % 5: (row["count"], row["sum"]) for row in rows}
            assert last == {key: (40, 11_900 + 40 * key) for key in range(5)}

            for node, totals in TOTALS.items():
                for name, expected in totals.items():
                    job.shows(name, expected, node)
            job.shows("database_table_numRecordsIn", 160, "cdc", table="orders")
            job.shows("database_table_numRecordsIn", 40, "cdc", table="订单")

            def audited():
                # Only the savepoint has counts of this minute.
                for node, audit_id in released.AUDIT_IDS.items():
                    row = [audit.totals(audit_id, column)[MINUTE] for column in (0, 1)]
                    assert row == [100, AUDITED_BYTES[node]], node

            eventually(audited)


@pytest.mark.parametrize(
    ("name", "printed"), [("README 1", ["42"]), ("pyflink", ["1700000000000", "DeserializeError"])]
)
def test_python_blocks_run(tmp_path, name, printed):
    output = run_page(page_programs(needing_flink=True)[name], tmp_path).stdout
    assert [text for text in printed if text not in output] == []


def test_flink_json_lines(tmp_path):
    orders, port = tmp_path / "orders.jsonl", free_port()
    orders.write_text('{"amount": 1}\n' * 100 + "{\n")
    script = EXAMPLES / "flink_json_lines.py"
    with process(sys.executable, script, orders, tmp_path / "out", "--follow", "--port", port):

        def counts():
            text = scrape(port)
            names = {"numRecordsIn": "in", "dirtyRecordsOut": "in", "numRecordsOut": "out"}
            return [total(text, jobs.PREFIX + name, nodeId=node) for name, node in names.items()]

        eventually(lambda: counts() == [100, 1, 100], timeout=90, pause=0.2)


def test_flink_sql_udf():
    table = run_python(EXAMPLES / "flink_sql_udf.py", timeout=120).stdout
    cells = [line.split("|")[2].strip() for line in table.splitlines() if line.startswith("| +I")]
    assert sorted(cells) == ["42", "<NULL>"]
