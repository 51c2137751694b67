"""flink.local_environment, each time in a JVM that has not been shown any reporter."""

import socket

import pytest

pytest.importorskip("pyflink")
from inlong_metrics import MetricConfigError, flink
from tests.support.helpers import free_port, run_script


def test_one_call_gives_a_page_even_after_the_jvm_has_started():
    done = run_script(
        """
        import sys
        from pyflink.datastream import StreamExecutionEnvironment
        from inlong_metrics import flink
        from tests.flink import jobs, sql
        from tests.support.helpers import eventually, scrape, total

        plain = jobs.environment(jobs.settings("process"))
        flink.deserialize(jobs.lines_of(plain, [1]), str, jobs.labels("in"))
        plain.execute()

        from pyflink.table import StreamTableEnvironment

        env = flink.local_environment(int(sys.argv[1]))
        tables = StreamTableEnvironment.create(env)
        flink.enable(tables)
        endless = {"connector": "datagen", "rows-per-second": 10}
        sql.create(tables, "ticks", "id INT", endless | jobs.labels("订-单"))
        ticks = tables.to_data_stream(tables.from_path("ticks"))
        flink.deserialize(ticks, str, jobs.labels("in"), size=lambda _: 10, rows=lambda _: 2)
        job = env.execute_async()

        def counted():
            page = scrape(sys.argv[1])
            assert total(page, jobs.PREFIX + "numRecordsIn", nodeId="订-单") > 0
            rows, size = (total(page, f"{jobs.PREFIX}num{n}In", nodeId="in") for n in ("Records", "Bytes"))
            assert size == 5 * rows > 0

        try:
            eventually(counted, timeout=60)
        finally:
            job.cancel().result()
        """,
        free_port(),
        timeout=120,
    )
    assert done.stderr.count("so that reporter will not start") == 1


def test_a_port_that_is_taken_is_an_error():
    with (
        socket.create_server(("127.0.0.1", port := free_port())),
        pytest.raises(MetricConfigError, match=f"{port} cannot be used"),
    ):
        flink.local_environment(port)
