"""The released examples that need no Flink."""

import os
import signal
import sys
from contextlib import closing

import pytest

from tests.integrations import test_postgres_cdc
from tests.released.programs import EXAMPLES
from tests.support.helpers import eventually, free_port, process, run_python, scrape, total

dsn = test_postgres_cdc.dsn


def records_in(*ports):
    return sum(total(scrape(port), "inlong_numRecordsIn_total") for port in ports)


def test_multiprocess_connector(tmp_path):
    orders, ports = tmp_path / "orders.jsonl", [free_port() for _ in range(3)]
    orders.write_text('{"amount": 1}\n' * 100 + "{\n")
    script, listed = EXAMPLES / "multiprocess_connector.py", ",".join(map(str, ports))
    with process(sys.executable, script, orders, "--ports", listed, start_new_session=True) as run:
        try:
            eventually(lambda: records_in(*ports) == 100, timeout=30)
        finally:
            os.killpg(run.pid, signal.SIGTERM)


def test_kafka_consumer(tmp_path):
    kafka = pytest.importorskip("confluent_kafka")
    producer = kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics(timeout=10).brokers.values()
    for _ in range(100):
        producer.produce("orders", b'{"amount": 1}')
    assert producer.flush(10) == 0
    # It has no flag for its port, and another process may hold any of its range.
    script, port = tmp_path / "consumer.py", free_port()
    script.write_text((EXAMPLES / "kafka_consumer.py").read_text().replace("9249-9260", str(port)))
    with process(sys.executable, script, f"{broker.host}:{broker.port}", "orders"):
        eventually(lambda: records_in(port) == 100, timeout=60)
        eventually(lambda: total(scrape(port), "inlong_numCompletedSnapshots_total") > 0)


def test_paimon_sink(tmp_path):
    pytest.importorskip("pypaimon")
    report = run_python(EXAMPLES / "paimon_sink.py", tmp_path).stderr
    assert "nodeId.lake.database.shop.table.orders.numRecordsOut: 3000\n" in report


def test_postgres_cdc(dsn, tmp_path):
    script, port = EXAMPLES / "postgres_cdc.py", free_port()
    with closing(pytest.importorskip("psycopg2").connect(dsn)) as connection:
        connection.autocommit = True
        run = connection.cursor().execute
        run("CREATE TABLE orders (id int PRIMARY KEY)")
        run("INSERT INTO orders SELECT generate_series(1, 100)")
        with process(sys.executable, script, dsn, tmp_path / "checkpoint.json", "--port", port):
            eventually(lambda: records_in(port) == 100)
            run("DELETE FROM orders WHERE id <= 30")
            eventually(lambda: records_in(port) == 130)
