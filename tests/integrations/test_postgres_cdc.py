import sys

import pytest

from tests.support.helpers import ROOT, eventually, free_port, process, scrape, total
from tests.support.postgres import postgres

psycopg2 = pytest.importorskip("psycopg2")
ODD = 'a.b&"订单"'


@pytest.fixture
def dsn():
    with postgres() as url:
        yield url


def test_counts_equal_the_rows_changed_through_kills(dsn, tmp_path):
    connection = psycopg2.connect(dsn)
    connection.autocommit = True
    run, port = connection.cursor().execute, free_port()
    odd = psycopg2.extensions.quote_ident(ODD, connection)
    run(
        f"CREATE TABLE orders (id serial PRIMARY KEY, n int); CREATE TABLE {odd} (id serial PRIMARY KEY)"
    )
    run("INSERT INTO orders (n) SELECT generate_series(1, 500)")
    run(f"INSERT INTO {odd} SELECT generate_series(1, 70)")
    run("CREATE TABLE keyless (n int); CREATE TABLE child () INHERITS (keyless)")
    run("INSERT INTO child VALUES (1); CREATE ROLE reader LOGIN REPLICATION")
    run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
    dsn = dsn.replace("user=test", "user=reader")

    def reader(checkpoint_seconds):
        script = ROOT / "examples" / "postgres_cdc.py"
        flags = ["--port", port, "--checkpoint-seconds", checkpoint_seconds]
        return process(sys.executable, script, dsn, tmp_path / "checkpoint.json", *flags)

    def count(name, table="orders"):
        return total(scrape(port), f"inlong_database_schema_table_num{name}_exact", table=table)

    def node(name):
        return total(scrape(port), f"inlong_{name}")

    try:
        with reader(0.05) as running:
            eventually(lambda: node("isStreamReading") == 1)
            assert (node("numTablesSnapshotted"), node("numTablesRemaining")) == (4, 0)
            for _ in range(300):
                run("INSERT INTO orders (n) VALUES (0), (0)")
            running.kill()
        run("UPDATE orders SET n = -1 WHERE id <= 200")
        with reader(3600) as running:
            eventually(lambda: count("UpdateDMLRecords") == 200)
            running.kill()
        run(f"DELETE FROM orders WHERE id <= 30; DELETE FROM {odd} WHERE id <= 5")
        run("UPDATE keyless SET n = 2")
        with reader(0.05) as running:
            eventually(lambda: count("UpdateDMLRecords", "child") == 1)
            eventually(lambda: count("DeleteDMLRecords", ODD) == 5)
            kinds = ("Snapshot", "InsertDML", "UpdateDML", "DeleteDML")
            assert [count(f"{kind}Records") for kind in kinds] == [500, 600, 200, 30]
            assert (count("RecordsIn"), count("RecordsIn", ODD)) == (1330, 75)
            assert (node("numRecordsIn_exact"), node("numRestarts")) == (1407, 2)
            assert node("lastCheckpointSize") > 0
            assert 0 <= node("currentFetchEventTimeLag") <= node("currentEmitEventTimeLag") < 60_000
            running.terminate()
            assert running.wait(20) == 0
        left = connection.cursor()
        left.execute(
            "SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication"
        )
        assert left.fetchall() == []
    finally:
        connection.close()
