"""A Flink SQL job that copies orders from JSON Lines files, with InLong's metrics on both tables.

    python examples/flink_sql.py orders/ out/ --follow

Each line is like {"id": 1, "amount": 9.5}, and any other is skipped and counted. With --follow the
job waits for more files, and Flink's Prometheus reporter serves http://localhost:9249/metrics.
"""

import argparse
import os
import sys
from pathlib import Path

import pyflink
from pyflink.common import Configuration
from pyflink.table import TableEnvironment

from inlong_metrics import flink


def quoted(path):
    return "'" + str(Path(path).absolute()).replace("'", "''") + "'"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--follow", action="store_true", help="keep running when the input is read")
    parser.add_argument("--port", default="9249", help="of Flink's Prometheus reporter")
    arguments = parser.parse_args()

    plugin = next(Path(pyflink.__file__).parent.glob("plugins/metrics-prometheus/*.jar"))
    os.environ["HADOOP_CLASSPATH"] = str(plugin)
    config = Configuration()
    config.set_string(
        "metrics.reporter.prom.factory.class",
        "org.apache.flink.metrics.prometheus.PrometheusReporterFactory",
    )
    config.set_string("metrics.reporter.prom.port", arguments.port)
    config.set_string("python.executable", sys.executable)
    config.set_string("execution.checkpointing.interval", "1 s")
    t_env = TableEnvironment.create(config)
    flink.enable(t_env)

    follow = "'source.monitor-interval' = '1 s'," if arguments.follow else ""
    t_env.execute_sql(f"""
        CREATE TABLE orders (id BIGINT, amount DOUBLE) WITH (
            'connector' = 'filesystem', 'path' = {quoted(arguments.input)}, {follow}
            'format' = 'json', 'dirty.ignore' = 'true',
            'inlong.metric.labels' = 'groupId=shop&streamId=orders&nodeId=in')""")
    t_env.execute_sql(f"""
        CREATE TABLE cents (id BIGINT, cents BIGINT) WITH (
            'connector' = 'filesystem', 'path' = {quoted(arguments.output)}, 'format' = 'json',
            'inlong.metric.labels' = 'groupId=shop&streamId=orders&nodeId=out')""")
    result = t_env.execute_sql(
        "INSERT INTO cents SELECT id, CAST(ROUND(amount * 100) AS BIGINT) FROM orders"
    )
    totals = flink.totals(result, streamId="orders")
    print(
        "{numRecordsIn} read, {dirtyRecordsOut} skipped, {numRecordsOut} written".format(**totals)
    )


if __name__ == "__main__":
    main()
